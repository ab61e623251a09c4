"""One pass over a text file that checks every row and infers every column's type."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from retention_agent.formats.arrays import Ints, binary_slices
from retention_agent.formats.base import ROW_ID, FileInfo, Layout, name_digest
from retention_agent.formats.text.cell_classes import MISSING
from retention_agent.formats.text.cells import CellClasses, Cells, Syntax
from retention_agent.formats.text.records import BadRecordError, RecordBlock, dialect_of, open_records
from retention_agent.formats.text.scan import NESTED
from retention_agent.formats.text.type_inference import TypeInferrer
from retention_agent.policy.model import CsvOptions
from retention_agent.runtime.prefetch import ordered_flat_map


def _check_text(block: RecordBlock, layout: Layout) -> None:
    """Raise `BadRecordError` at the first byte that is not valid in the file's encoding."""
    try:
        binary_slices(block.data, block.offsets[[0, -1]]).cast(pa.string())
    except pa.ArrowInvalid:
        text = block.data[: block.offsets[-1]].decode(errors="surrogateescape")
        at = next(i for i, character in enumerate(text) if "\udc80" <= character <= "\udcff")
        reason = f"is not {dialect_of(layout).encoding} text; set source.csv.encoding"
        raise BadRecordError(block.position + len(text[:at].encode()), reason) from None


class Surveyor:
    def __init__(self, syntax: Syntax, layout: Layout, known: bool) -> None:
        self._syntax, self._layout = syntax, layout
        self._inferrers = {
            c.name: TypeInferrer(c.name, c if known else None, layout.format == "csv") for c in layout.columns
        }
        self._rows = self._short_rows = 0
        self._cut_short = False

    def _classify(self, block: RecordBlock) -> Iterator[tuple[Cells, list[str], CellClasses]]:
        """Find, check and classify a block's cells. This needs no order, and so runs on any thread."""
        _check_text(block, self._layout)
        # One slot more than a row may fill shows the rows that are too wide.
        slots = max(dialect_of(self._layout).width + 1, len(self._inferrers))
        for cells in self._syntax.cells(block, self._layout, slots):
            self._syntax.check(cells, self._layout)
            names = [n for n in cells.slots if n not in self._inferrers or self._inferrers[n].candidates]
            yield cells, names, self._syntax.cell_classes(cells, names)

    def _text(self, cells: Cells, name: str, codes: Ints) -> pa.StringArray:
        return self._syntax.text(cells, name, codes > MISSING).drop_null()

    def _observe(self, cells: Cells, names: list[str], classified: CellClasses) -> None:
        """Pass classified cells to their columns' inferrers. Batches must come in file order."""
        codes, counts = classified.codes, classified.counts
        for index, name in enumerate(names):
            if (inferrer := self._inferrers.get(name)) is None:
                inferrer = self._inferrers[name] = TypeInferrer(name, self._layout.hint_for(name), False)
            if inferrer.candidates:
                inferrer.observe(
                    self._rows, codes[index], counts[index], partial(self._text, cells, name, codes[index])
                )
        if self._layout.format == "jsonl":
            for name, slot in cells.slots.items():
                self._inferrers[name].nested |= bool(cells.seen[slot] & NESTED)
        else:
            short = cells.tags[:, len(cells.slots) - 1] == 0
            self._short_rows += int(short.sum())
            ending = cells.block.data[cells.block.offsets[-1] - 1]
            self._cut_short = bool(short[-1]) and ending not in b"\r\n"
        self._rows += len(cells.block)

    def survey(self, path: Path, options: CsvOptions) -> FileInfo:
        with open_records(path, self._layout) as reader:
            for batch in ordered_flat_map(self._classify, reader.blocks()):
                self._observe(*batch)
        configured = {{".": "point", ",": "comma", None: ""}[options.decimal], options.date_order or ""}
        proven = set().union(*(inferrer.proven_spellings for inferrer in self._inferrers.values()))
        assume_point = dialect_of(self._layout).delimiter != ";"
        results = [
            one.result(self._rows, configured, proven, assume_point) for one in self._inferrers.values()
        ]
        if positions := {hint.name: place for place, hint in enumerate(self._layout.hints)}:
            # Columns keep their order, whichever rows are left.
            results.sort(key=lambda result: positions.get(name_digest(result.column.name), len(positions)))
        unwritable = None
        if self._cut_short and self._short_rows == 1:
            unwritable = "its last line is incomplete: it may still be being written"
        elif ROW_ID in self._inferrers:
            unwritable = f"it has a column called {ROW_ID}, which the archive needs for row ids; rename it"
        return FileInfo(
            replace(self._layout, columns=tuple(result.column for result in results), hints=()),
            self._rows,
            tuple(sorted({row for result in results for row in result.witnesses})),
            {v.column.name: (v.times.least, v.times.greatest) for v in results if v.times},
            unwritable,
        )
