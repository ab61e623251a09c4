"""Merging mapped pieces into a CSV or JSON Lines file."""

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
from retention_agent.formats.arrays import Ints, from_bytes, from_numpy, joined
from retention_agent.formats.base import MISMATCH, Layout, MappedPart
from retention_agent.formats.mapped.columns import folded
from retention_agent.formats.mapped.cursors import RowStream, locate, orphans, steps
from retention_agent.formats.mapped.text_cells import Donor, Editor
from retention_agent.formats.mapped.text_plan import TextMergePlan, line_end, plan_text
from retention_agent.formats.mapped.text_streams import CUT, RecordConverter
from retention_agent.formats.row_batches import Batch, ascending, numbered
from retention_agent.formats.text.merge import split_at_missing_line_ends
from retention_agent.formats.text.parts import RECORD, RecordChunk
from retention_agent.formats.text.records import dialect_of, reading
from retention_agent.formats.text.streams import create_text

_PLANNED = 0
"""The number of the field order that the result has."""


class _Assembler:
    """Makes the output's records of what the streams have in one range of ids.

    A record keeps its own field order, known by a number, for as long as it is unchanged. So cuts are
    undone one after another, each by a comparison of bytes.
    """

    def __init__(self, plan: TextMergePlan, streams: Sequence[RecordConverter], keep_orphans: bool) -> None:
        self._editor, self._keep_orphans = Editor(plan), keep_orphans
        self._json, self._orders = plan.layout.format == "jsonl", [folded(plan.layout.names)]
        self._order = {number: self._number(stream.names) for number, stream in enumerate(streams)}
        self._order[-1] = self._number(folded(plan.hot_names))
        self._donors, self._order_after_cut = {}, {}
        for number, stream in enumerate(streams):
            if stream.part.piece.kind == "cells":
                self._donors[number] = donor = Donor.of(stream)
                dropped = donor.typed if stream.part.about and stream.part.about.drop else ()
                self._order_after_cut[number] = self._number(
                    tuple(n for n in donor.names if n not in dropped)
                )

    def _number(self, names: tuple[str, ...]) -> int:
        if self._json:
            return _PLANNED
        if names not in self._orders:
            self._orders.append(names)
        return self._orders.index(names)

    def assemble(self, found: dict[int, Batch]) -> RecordChunk | None:
        rows = {number: batch for number, batch in found.items() if number not in self._donors}
        cells = {number: batch for number, batch in found.items() if number in self._donors}
        if self._keep_orphans:
            masks = orphans([ids for ids, _ in rows.values()], [ids for ids, _ in cells.values()])
            for (number, (ids, table)), new in zip(list(cells.items()), masks, strict=True):
                rows[number] = ids[new], table.filter(from_numpy(new))
                cells[number] = ids[~new], table.filter(from_numpy(~new))
        ids, picks = ascending([ids for ids, _ in rows.values()])
        if not len(ids):
            return None
        records = pa.concat_arrays([chunk for _, table in rows.values() for chunk in table[RECORD].chunks])
        records = records.take(from_numpy(picks)) if len(rows) > 1 else records
        sizes = [len(own) for own, _ in rows.values()]
        orders = np.repeat([self._order[number] for number in rows], sizes)[picks]
        if not cells and (orders == _PLANNED).all():
            return RecordChunk(ids, records)
        texts = _objects(records)
        for number, (wanted, table) in cells.items():
            present, places = locate(ids, wanted)
            self._fill(texts, orders, places, table.filter(from_numpy(present)), number)
        for row in np.flatnonzero(orders != _PLANNED).tolist():
            texts[row] = self._editor.arrange(texts[row], self._orders[orders[row]])
        return RecordChunk(ids, from_bytes(texts.tolist()))

    def _fill(
        self, texts: NDArray[np.object_], orders: Ints, rows: Ints, cells: pa.Table, number: int
    ) -> None:
        """Put the cells of stream `number` into these rows."""
        old = _objects(cells[RECORD])
        if CUT in cells.column_names:
            same = (orders[rows] == self._order_after_cut[number]) & (texts[rows] == _objects(cells[CUT]))
            texts[rows[same]], orders[rows[same]] = old[same], self._order[number]
            rows, old = rows[~same], old[~same]
        for row, record in zip(rows.tolist(), old, strict=True):
            texts[row] = self._editor.fill(
                texts[row], self._orders[orders[row]], record, self._donors[number]
            )
        orders[rows] = _PLANNED


def _objects(records: pa.Array | pa.ChunkedArray) -> NDArray[np.object_]:
    return np.fromiter(records.to_pylist(), object, len(records))


def merge_text(
    hot: Path | None, layout: Layout, ids: BitMap, pieces: Sequence[MappedPart], out: Path
) -> None:
    plan = plan_text(hot, layout, pieces)
    records = [RecordConverter.of(part, plan) for part in plan.parts]
    streams = [RowStream(one.read, one.part.piece.ids) for one in records]
    assembler, dialect = _Assembler(plan, records, keep_orphans=hot is None), dialect_of(plan.layout)
    written, rows = blake3(), 0

    def runs(stack: ExitStack) -> Iterator[tuple[bytes | memoryview, bool]]:
        """The text in runs, and whether each ends in a line that lacks its end."""
        nonlocal rows
        reader = stack.enter_context(reading(hot, layout)) if hot else None
        tables = (pa.table({RECORD: block.records}) for block in (reader.blocks() if reader else ()))
        yield plan.preamble, bool(dialect.header or dialect.skip_rows) and not line_end(plan.preamble)
        for found in steps(numbered(tables, ids), streams, out.parent):
            if chunk := assembler.assemble(found):
                rows += len(chunk)
                yield from split_at_missing_line_ends(chunk)
        yield from ((data, False) for data in (reader.rest() if reader else ()))

    try:
        with ExitStack() as stack, create_text(out, dialect, hot or Path(os.devnull)) as write:
            unended = False
            for data, lacks_end in runs(stack):
                if len(data):
                    for text in (plan.newline, data) if unended else (data,):
                        write(text)
                        written.update(text)
                    unended = lacks_end
    except UnicodeError:
        raise FileError(f"{dialect.encoding} can't hold all its archived text; save it as UTF-8") from None
    _verify(out, plan.layout, rows, written)


def _verify(path: Path, layout: Layout, rows: int, written: blake3) -> None:
    found = blake3()
    with reading(path, layout) as reader:
        found.update(reader.preamble)
        for block in reader.blocks():
            found.update(joined(block.records))
            rows -= len(block)
        for data in reader.rest():
            found.update(data)
    if rows or found.digest() != written.digest():
        raise FileError(MISMATCH)
