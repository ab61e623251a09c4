"""CSV and TSV."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Mask, from_bytes, from_numpy, gather_strings, to_mask
from retention_agent.formats.base import Column, Layout
from retention_agent.formats.text import scan
from retention_agent.formats.text.cell_classes import NULL_WORDS
from retention_agent.formats.text.cells import (
    CellClasses,
    Cells,
    Edits,
    cell_batches,
    slot_mask,
    spans_to_remove,
)
from retention_agent.formats.text.encoding import detect_storage
from retention_agent.formats.text.format import TextFormat
from retention_agent.formats.text.jit import run_kernel
from retention_agent.formats.text.records import RecordBlock, dialect_of, open_records
from retention_agent.formats.text.sniff import sniff
from retention_agent.formats.text.streams import open_text
from retention_agent.policy.model import CsvOptions

_SNIFF_BYTES = 1 << 20
_NULLS = from_bytes([word.encode() for word in NULL_WORDS]).view(pa.string())


def _unique_names(names: Sequence[str]) -> list[str]:
    """The names made unique regardless of letter case, as SQL needs. An empty one becomes `columnN`."""
    taken: dict[str, str] = {}
    written = {name.lower() for name in names}
    for index, given in enumerate(names):
        base = name = given or f"column{index}"
        copy = 0
        while name.lower() in taken or (name != given and name.lower() in written):
            copy += 1
            name = f"{base}_{copy}"
        taken[name.lower()] = name
    return list(taken.values())


class Delimited:
    blank = b'""'

    def sniff(self, path: Path, name: str, options: CsvOptions) -> Layout:
        stored = detect_storage(path, name, options.encoding)
        with open_text(path, stored) as read:
            head = read(_SNIFF_BYTES)
            if read(1):
                head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
        text = head.decode("utf-8-sig", "replace")
        if "\0" in text[:4096].partition("\n")[0]:
            raise FileError(
                "line 1 is not text; if it is UTF-16 without a byte-order mark, set source.csv.encoding"
            )
        tabs = name.lower().endswith((".tsv", ".tsv.gz", ".tsv.zst"))
        dialect = sniff(text, tabs, options, stored)
        names = self._first_row(path, Layout("csv", (), replace(dialect, header=True)))
        if not dialect.header:
            names = [""] * max(len(names), dialect.width)
        columns = tuple(Column(name, "empty") for name in _unique_names(names))
        return Layout("csv", columns, replace(dialect, width=max(dialect.width, len(names))))

    def _first_row(self, path: Path, layout: Layout) -> list[str]:
        with open_records(path, layout) as reader:
            if not (row := reader.header):
                return []
            slots = row.data.count(dialect_of(layout).delimiter.encode(), 0, row.size) + 1
            cells = next(self.cells(row, layout, slots))
            spans_and_tags = zip(cells.spans[0].tolist(), cells.tags[0].tolist(), strict=True)
            fields = [
                (row.data[start:end], tag & scan.ESCAPED) for (start, end), tag in spans_and_tags if tag
            ]
            try:
                return [(text.replace(b'""', b'"') if escaped else text).decode() for text, escaped in fields]
            except UnicodeDecodeError:
                raise row.error_at(
                    0, f"is not {dialect_of(layout).encoding} text; set source.csv.encoding"
                ) from None

    def cells(self, block: RecordBlock, layout: Layout, slots: int, outer: bool = False) -> Iterator[Cells]:
        delimiter = ord(dialect_of(layout).delimiter)
        positions = dict(zip(layout.names, range(slots), strict=False))
        for rows, spans, tags in cell_batches(block, slots):
            ends = rows.offsets[1:]
            run_kernel(
                scan.delimited_cells, rows.size, rows.data, rows.firsts, ends, delimiter, outer, spans, tags
            )
            yield Cells(rows, positions, spans, tags)

    def check(self, cells: Cells, layout: Layout) -> None:
        width = dialect_of(layout).width
        wide = (cells.tags[:, width] != 0) | (cells.tags[:, len(layout.columns) :] & scan.FILLED).any(axis=1)
        if wide.any():
            raise cells.block.error_at(
                int(np.argmax(wide)),
                f"has more fields than the file's {len(layout.columns)} columns; mend it or, if the file was "
                "misread, set source.csv.delimiter or source.csv.skip_rows",
            )

    def cell_classes(self, cells: Cells, names: Sequence[str]) -> CellClasses:
        return cells.classify(names)

    def text(self, cells: Cells, name: str, valid: Mask | None = None) -> pa.StringArray:
        data, (spans, tags) = cells.block.data, cells.column(name)
        filled = tags & scan.FILLED != 0
        strings = gather_strings(data, spans, filled if valid is None else valid)
        if valid is None and (nulls := to_mask(pc.is_in(strings, _NULLS))).any():
            filled &= ~nulls
            strings = gather_strings(data, spans, filled)
        if (escaped := tags & scan.ESCAPED != 0).any():
            strings = pc.if_else(from_numpy(escaped), pc.replace_substring(strings, '""', '"'), strings)
        return strings

    def edits(
        self, block: RecordBlock, layout: Layout, columns: Sequence[str], drop: bool
    ) -> Iterator[Edits]:
        for cells in self.cells(block, layout, dialect_of(layout).width, outer=True):
            rows, spans = spans_to_remove(cells, columns, drop)
            # A row with nothing left would be an empty line. One pair of quotes keeps it a row.
            bare = ~np.any(cells.tags[:, ~slot_mask(cells, columns)] & (scan.FILLED | scan.QUOTED), axis=1)
            yield Edits(spans, bare[rows] & (np.diff(rows, prepend=-1) > 0))


FORMAT = TextFormat(Delimited())
