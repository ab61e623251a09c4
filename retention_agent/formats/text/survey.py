"""One pass that checks every row and judges every column."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from retention_agent.formats.arrays import Ints, slices
from retention_agent.formats.base import ROW_ID, FileInfo, Layout, name_digest
from retention_agent.formats.text.cell_classes import MISSING
from retention_agent.formats.text.cells import Cells, Shapes, Syntax
from retention_agent.formats.text.records import BadRecordError, RecordBlock, dialect_of, reading
from retention_agent.formats.text.scan import NESTED
from retention_agent.formats.text.type_inference import TypeInferrer
from retention_agent.policy.model import CsvOptions
from retention_agent.runtime.prefetch import ordered_flat_map


def _check_text(block: RecordBlock, layout: Layout) -> None:
    try:
        slices(block.data, block.offsets[[0, -1]]).cast(pa.string())
    except pa.ArrowInvalid:
        text = block.data[: block.offsets[-1]].decode(errors="surrogateescape")
        at = next(i for i, character in enumerate(text) if "\udc80" <= character <= "\udcff")
        reason = f"is not {dialect_of(layout).encoding} text; set source.csv.encoding"
        raise BadRecordError(block.position + len(text[:at].encode()), reason) from None


class Surveyor:
    def __init__(self, syntax: Syntax, layout: Layout, known: bool) -> None:
        self._syntax, self._layout = syntax, layout
        self._judges = {
            c.name: TypeInferrer(c.name, c if known else None, layout.format == "csv") for c in layout.columns
        }
        self._rows = self._short_rows = 0
        self._cut_short = False

    def _look(self, block: RecordBlock) -> Iterator[tuple[Cells, list[str], Shapes]]:
        """The part of the work that needs no order, and so runs on any thread."""
        _check_text(block, self._layout)
        # One slot more than a row may fill shows the rows that are too wide.
        slots = max(dialect_of(self._layout).width + 1, len(self._judges))
        for cells in self._syntax.cells(block, self._layout, slots):
            self._syntax.check(cells, self._layout)
            names = [name for name in cells.slots if name not in self._judges or self._judges[name].readings]
            yield cells, names, self._syntax.shapes(cells, names)

    def _text(self, cells: Cells, name: str, shapes: Ints) -> pa.StringArray:
        return self._syntax.text(cells, name, shapes > MISSING).drop_null()

    def _see(self, cells: Cells, names: list[str], found: Shapes) -> None:
        shapes, counts = found.shapes, found.counts
        for index, name in enumerate(names):
            if (judge := self._judges.get(name)) is None:
                judge = self._judges[name] = TypeInferrer(name, self._layout.hinted(name), False)
            if judge.readings:
                judge.see(
                    self._rows, shapes[index], counts[index], partial(self._text, cells, name, shapes[index])
                )
        if self._layout.format == "jsonl":
            for name, slot in cells.slots.items():
                self._judges[name].nested |= bool(cells.seen[slot] & NESTED)
        else:
            short = cells.tags[:, len(cells.slots) - 1] == 0
            self._short_rows += int(short.sum())
            ending = cells.block.data[cells.block.offsets[-1] - 1]
            self._cut_short = bool(short[-1]) and ending not in b"\r\n"
        self._rows += len(cells.block)

    def survey(self, path: Path, options: CsvOptions) -> FileInfo:
        with reading(path, self._layout) as reader:
            for batch in ordered_flat_map(self._look, reader.blocks()):
                self._see(*batch)
        ordered = {{".": "point", ",": "comma", None: ""}[options.decimal], options.date_order or ""}
        shown = set().union(*(judge.evidence for judge in self._judges.values()))
        usual = dialect_of(self._layout).delimiter != ";"
        verdicts = [judge.verdict(self._rows, ordered, shown, usual) for judge in self._judges.values()]
        if places := {hint.name: place for place, hint in enumerate(self._layout.hints)}:
            # Columns keep their order, whichever rows are left.
            verdicts.sort(key=lambda verdict: places.get(name_digest(verdict.column.name), len(places)))
        unwritable = None
        if self._cut_short and self._short_rows == 1:
            unwritable = "its last line is incomplete: it may still be being written"
        elif ROW_ID in self._judges:
            unwritable = f"it has a column called {ROW_ID}, the name that archive parts use for row ids"
        return FileInfo(
            replace(self._layout, columns=tuple(verdict.column for verdict in verdicts), hints=()),
            self._rows,
            tuple(sorted({row for verdict in verdicts for row in verdict.witnesses})),
            {v.column.name: (v.times.least, v.times.greatest) for v in verdicts if v.times},
            unwritable,
        )
