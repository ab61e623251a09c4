"""The cells of a block of rows, and the interface of a syntax that finds and edits them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from retention_agent.formats.arrays import Ints, Mask
from retention_agent.formats.base import Layout
from retention_agent.formats.text.cell_classes import CLASS_COUNT, classify
from retention_agent.formats.text.jit import run_kernel
from retention_agent.formats.text.records import RecordBlock
from retention_agent.policy.model import CsvOptions

MAX_CELLS = 2_000_000
"""The most cells in a batch: short rows under a wide header need far more memory than their text."""


@dataclass(frozen=True)
class Cells:
    block: RecordBlock
    slots: dict[str, int]
    """Each column's place in `spans` and `tags`. A column that no row here has may be left out."""
    spans: Ints
    """By row and slot: the start and end in the block's data."""
    tags: Ints

    @cached_property
    def seen(self) -> Ints:
        """By slot: all the tags of its cells, combined."""
        return np.bitwise_or.reduce(np.ascontiguousarray(self.tags.T), axis=1)

    def column(self, name: str) -> tuple[Ints, Ints]:
        """The spans and tags of one column."""
        return self.spans[:, self.slots[name]], self.tags[:, self.slots[name]]

    def classify(self, names: Sequence[str]) -> "CellClasses":
        return CellClasses.of(self.block.data, self.spans, [self.slots[name] for name in names])


@dataclass(frozen=True)
class CellClasses:
    """The output of `cell_classes.classify` for some columns. Each array is indexed by column first."""

    codes: Ints
    values: NDArray[np.float64]
    counts: Ints

    @classmethod
    def of(cls, data: bytes, spans: Ints, slots: Sequence[int]) -> "CellClasses":
        codes, values = np.empty((len(slots), len(spans)), np.uint8), np.empty((len(slots), len(spans)))
        counts = np.zeros((len(slots), CLASS_COUNT), np.int64)
        run_kernel(classify, 6 * codes.size, data, spans, np.array(slots, np.int64), codes, values, counts)
        return cls(codes, values, counts)


@dataclass(frozen=True)
class Edits:
    """Ascending spans of a block to remove. Where `filled`, the syntax's `blank` takes their place."""

    spans: Ints
    filled: Mask


class Syntax(Protocol):
    blank: bytes

    def sniff(self, path: Path, name: str, options: CsvOptions) -> Layout:
        """Detect the dialect, and the columns as far as the start of the file names them."""

    def cells(self, block: RecordBlock, layout: Layout, slots: int, outer: bool = False) -> Iterator[Cells]:
        """Find the cells of at least the first `slots` columns. `outer` spans include quotes or keys."""

    def check(self, cells: Cells, layout: Layout) -> None:
        """Raise `BadRecordError` for a row with more fields than the layout has room for."""

    def cell_classes(self, cells: Cells, names: Sequence[str]) -> CellClasses:
        """Classify the cells of these columns, taking in what the syntax itself says about types."""

    def text(self, cells: Cells, name: str, valid: Mask | None = None) -> pa.StringArray:
        """A column's text, without quotes and escapes: of the `valid` rows, or all that are not NULL."""

    def edits(
        self, block: RecordBlock, layout: Layout, columns: Sequence[str], drop: bool
    ) -> Iterator[Edits]:
        """The edits that blank or drop these columns in every row."""


def cell_batches(block: RecordBlock, slots: int) -> Iterator[tuple[RecordBlock, Ints, Ints]]:
    """The block in portions, each with empty spans and tags to fill in."""
    step = max(1, MAX_CELLS // max(slots, 1))
    for start in range(0, len(block), step):
        rows = block.rows(start, start + step)
        yield rows, np.zeros((len(rows), slots, 2), np.int32), np.zeros((len(rows), slots), np.uint8)


def slot_mask(cells: Cells, columns: Sequence[str]) -> Mask:
    """Which slots hold these columns."""
    return np.isin(np.arange(cells.tags.shape[1]), [cells.slots.get(name, -1) for name in columns])


def _present_cells(cells: Cells, slots: Mask) -> tuple[Ints, Ints, Ints]:
    """The cells that are present in these slots, in file order: the row, slot and span of each."""
    positions = np.flatnonzero((cells.tags != 0) & slots)
    spans = cells.spans.reshape(-1, 2).take(positions, axis=0)
    if (spans[1:, 0] < spans[:-1, 0]).any():
        order = np.argsort(spans[:, 0], kind="stable")
        positions, spans = positions[order], spans.take(order, axis=0)
    rows = positions // len(slots)
    return rows, positions - rows * len(slots), spans


def spans_to_remove(cells: Cells, columns: Sequence[str], drop: bool) -> tuple[Ints, Ints]:
    """The rows and spans of these columns' cells.

    With `drop`, a span has the separator before it or, if nothing stays before it, the one after it.
    """
    wanted = slot_mask(cells, columns)
    rows, slots, spans = _present_cells(cells, wanted | drop)
    if not drop:
        return rows, spans
    taken = np.flatnonzero(wanted[slots])
    row = rows[taken]
    # Nothing stays before a cell when it is as far into its row's cells as into its row's taken cells.
    leading = taken - np.searchsorted(rows, row) == np.arange(len(row)) - np.searchsorted(row, row)
    after = np.minimum(taken + 1, len(rows) - 1)
    followed = (after > taken) & (rows[after] == row)
    starts = np.where(leading, spans[taken, 0], spans[taken - 1, 1])
    return row, np.column_stack([starts, np.where(leading & followed, spans[after, 0], spans[taken, 1])])
