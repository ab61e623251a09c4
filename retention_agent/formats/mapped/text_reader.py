"""Reading a text part's columns both as typed values and as the text that was written."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.formats.arrays import from_numpy, gather_strings, to_mask
from retention_agent.formats.base import Column, Layout, MappedPart
from retention_agent.formats.idmap import Ids
from retention_agent.formats.rowset import isin
from retention_agent.formats.text import delimited, json_lines, scan
from retention_agent.formats.text.cells import Cells, Syntax
from retention_agent.formats.text.parts import RecordChunk, parse_part_records, read_chunks
from retention_agent.formats.text.values import read_block

SYNTAX: dict[str, Syntax] = {"csv": delimited.FORMAT.syntax, "jsonl": json_lines.FORMAT.syntax}


def mapped_chunks(part: MappedPart) -> Iterator[RecordChunk]:
    """The records of a part that its id map covers, under the part's own ids."""
    chunks = (chunk.where(isin(chunk.ids, part.ids.source)) for chunk in read_chunks(part.path))
    return filter(None, chunks)


def read_columns(
    part: MappedPart, layout: Layout, names: Sequence[str]
) -> Iterator[tuple[Ids, list[tuple[pa.Array, pa.Array]]]]:
    """Batches of the part's ids, with the typed values and the text of each of these columns.

    Text keeps its padding. In a column of nested or mixed JSON values, it is the JSON as written.
    """
    syntax, columns = SYNTAX[layout.format], {column.name: column for column in layout.columns}
    for chunk in mapped_chunks(part):
        ids, block = chunk.ids, parse_part_records(chunk.records, layout)
        for cells in syntax.cells(block, layout, len(columns), outer=layout.format == "csv"):
            table = pa.Table.from_batches(read_block(syntax, layout, names, cells.block))
            values = [column.combine_chunks() for column in table.columns]
            texts = [_text(cells, layout, columns[n], v) for n, v in zip(names, values, strict=True)]
            yield ids[: len(table)], list(zip(values, texts, strict=True))
            ids = ids[len(table) :]


def _text(cells: Cells, layout: Layout, column: Column, values: pa.Array) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.string())
    (spans, tags), valid = cells.column(column.name), to_mask(values.is_valid())
    quoted = tags & scan.QUOTED != 0
    if layout.format == "jsonl":
        if column.kind != "other":
            return SYNTAX["jsonl"].text(cells, column.name, valid)
        return gather_strings(cells.block.data, spans + np.outer(quoted, [-1, 1]).astype(np.int32), valid)
    text = gather_strings(cells.block.data, spans, valid)
    if quoted.any():
        inner = pc.utf8_slice_codeunits(pc.utf8_trim(text, " \t"), 1, -1)
        text = pc.if_else(from_numpy(quoted), pc.replace_substring(inner, '""', '"'), text)
    return text if column.kind == "text" else pc.utf8_trim(text, " \t")
