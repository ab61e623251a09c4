"""Merging mapped parts into a CSV or JSON Lines file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
from blake3 import blake3
from numpy.typing import NDArray
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Ints, from_bytes, from_numpy, joined_bytes
from retention_agent.formats.base import READ_BACK_MISMATCH, Layout, MappedPart
from retention_agent.formats.mapped.aligned_streams import RowStream, aligned_batches, locate, orphan_masks
from retention_agent.formats.mapped.column_order import fold_names
from retention_agent.formats.mapped.record_converter import AFTER_TAKE, RecordConverter
from retention_agent.formats.mapped.record_editor import CellFields, RecordEditor
from retention_agent.formats.mapped.text_plan import TextMergePlan, line_end, plan_text
from retention_agent.formats.row_batches import Batch, sort_ids, with_row_ids
from retention_agent.formats.text.merge import split_at_missing_line_ends
from retention_agent.formats.text.parts import RECORD, RecordChunk
from retention_agent.formats.text.records import dialect_of, open_records
from retention_agent.formats.text.streams import create_text

_FINAL_ORDER = 0
"""The number that stands for the result's field order."""


class _RecordAssembler:
    """Builds the output's records from what the streams have in one range of ids.

    A record keeps its own field order, known by a number, for as long as it is unchanged. So takes of cells
    are undone one after another, each by a comparison of bytes.
    """

    def __init__(self, plan: TextMergePlan, streams: Sequence[RecordConverter], keep_orphans: bool) -> None:
        self._editor, self._keep_orphans = RecordEditor(plan), keep_orphans
        self._json, self._orders = plan.layout.format == "jsonl", [fold_names(plan.layout.names)]
        self._order = {number: self._number(stream.names) for number, stream in enumerate(streams)}
        self._order[-1] = self._number(fold_names(plan.hot_names))
        self._cell_fields, self._order_after_take = {}, {}
        for number, stream in enumerate(streams):
            if stream.part.mapped.kind == "cells":
                self._cell_fields[number] = archived = CellFields.of(stream)
                dropped = archived.typed if stream.part.metadata and stream.part.metadata.drop else ()
                self._order_after_take[number] = self._number(
                    tuple(n for n in archived.names if n not in dropped)
                )

    def _number(self, names: tuple[str, ...]) -> int:
        if self._json:
            return _FINAL_ORDER
        if names not in self._orders:
            self._orders.append(names)
        return self._orders.index(names)

    def assemble(self, batches: dict[int, Batch]) -> RecordChunk | None:
        rows = {number: batch for number, batch in batches.items() if number not in self._cell_fields}
        cells = {number: batch for number, batch in batches.items() if number in self._cell_fields}
        if self._keep_orphans:
            masks = orphan_masks([ids for ids, _ in rows.values()], [ids for ids, _ in cells.values()])
            for (number, (ids, table)), new in zip(list(cells.items()), masks, strict=True):
                rows[number] = ids[new], table.filter(from_numpy(new))
                cells[number] = ids[~new], table.filter(from_numpy(~new))
        ids, indices = sort_ids([ids for ids, _ in rows.values()])
        if not len(ids):
            return None
        records = pa.concat_arrays([chunk for _, table in rows.values() for chunk in table[RECORD].chunks])
        records = records.take(from_numpy(indices)) if len(rows) > 1 else records
        sizes = [len(own) for own, _ in rows.values()]
        orders = np.repeat([self._order[number] for number in rows], sizes)[indices]
        if not cells and (orders == _FINAL_ORDER).all():
            return RecordChunk(ids, records)
        texts = _objects(records)
        for number, (wanted, table) in cells.items():
            present, positions = locate(ids, wanted)
            self._fill(texts, orders, positions, table.filter(from_numpy(present)), number)
        for row in np.flatnonzero(orders != _FINAL_ORDER).tolist():
            texts[row] = self._editor.arrange(texts[row], self._orders[orders[row]])
        return RecordChunk(ids, from_bytes(texts.tolist()))

    def _fill(
        self, texts: NDArray[np.object_], orders: Ints, rows: Ints, cells: pa.Table, number: int
    ) -> None:
        """Put the cells of stream `number` into these rows."""
        old = _objects(cells[RECORD])
        if AFTER_TAKE in cells.column_names:
            same = (orders[rows] == self._order_after_take[number]) & (
                texts[rows] == _objects(cells[AFTER_TAKE])
            )
            texts[rows[same]], orders[rows[same]] = old[same], self._order[number]
            rows, old = rows[~same], old[~same]
        for row, record in zip(rows.tolist(), old, strict=True):
            texts[row] = self._editor.fill(
                texts[row], self._orders[orders[row]], record, self._cell_fields[number]
            )
        orders[rows] = _FINAL_ORDER


def _objects(records: pa.Array | pa.ChunkedArray) -> NDArray[np.object_]:
    return np.fromiter(records.to_pylist(), object, len(records))


def merge_text(hot: Path | None, layout: Layout, ids: BitMap, parts: Sequence[MappedPart], out: Path) -> None:
    """Write the merged file in the hot file's dialect, and check it by reading it back."""
    plan = plan_text(hot, layout, parts)
    records = [RecordConverter.of(part, plan) for part in plan.parts]
    streams = [RowStream(one.read, one.part.mapped.ids) for one in records]
    assembler, dialect = _RecordAssembler(plan, records, keep_orphans=hot is None), dialect_of(plan.layout)
    written, rows = blake3(), 0

    def runs(stack: ExitStack) -> Iterator[tuple[bytes | memoryview, bool]]:
        """The text in runs, and whether each ends in a line that lacks its end."""
        nonlocal rows
        reader = stack.enter_context(open_records(hot, layout)) if hot else None
        tables = (pa.table({RECORD: block.records}) for block in (reader.blocks() if reader else ()))
        yield plan.preamble, bool(dialect.header or dialect.skip_rows) and not line_end(plan.preamble)
        for found in aligned_batches(with_row_ids(tables, ids), streams, out.parent):
            if chunk := assembler.assemble(found):
                rows += len(chunk)
                yield from split_at_missing_line_ends(chunk)
        yield from ((data, False) for data in (reader.rest() if reader else ()))

    try:
        with ExitStack() as stack, create_text(out, dialect, hot or Path(os.devnull)) as write:
            line_is_open = False
            for data, lacks_end in runs(stack):
                if len(data):
                    for text in (plan.newline, data) if line_is_open else (data,):
                        write(text)
                        written.update(text)
                    line_is_open = lacks_end
    except UnicodeError:
        raise FileError(f"{dialect.encoding} can't hold all its archived text; save it as UTF-8") from None
    _verify(out, plan.layout, rows, written)


def _verify(path: Path, layout: Layout, rows: int, written: blake3) -> None:
    found = blake3()
    with open_records(path, layout) as reader:
        found.update(reader.preamble)
        for block in reader.blocks():
            found.update(joined_bytes(block.records))
            rows -= len(block)
        for data in reader.rest():
            found.update(data)
    if rows or found.digest() != written.digest():
        raise FileError(READ_BACK_MISMATCH)
