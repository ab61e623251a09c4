"""The cells of a block of rows, and what a format must say about its syntax to find and edit them."""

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
from retention_agent.formats.text.cell_classes import SHAPES, classify
from retention_agent.formats.text.jit import run
from retention_agent.formats.text.records import RecordBlock
from retention_agent.policy.model import CsvOptions

MAX_CELLS = 2_000_000
"""In one batch: short rows under a wide header would otherwise need far more memory than their text."""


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

    def classify(self, names: Sequence[str]) -> "Shapes":
        return Shapes.of(self.block.data, self.spans, [self.slots[name] for name in names])


@dataclass(frozen=True)
class Shapes:
    """What `shapes.classify` finds, for each of some columns."""

    shapes: Ints
    values: NDArray[np.float64]
    counts: Ints

    @classmethod
    def of(cls, data: bytes, spans: Ints, slots: Sequence[int]) -> "Shapes":
        size = len(slots), len(spans)
        found = cls(np.empty(size, np.uint8), np.empty(size), np.zeros((len(slots), SHAPES), np.int64))
        places = np.array(slots, np.int64)
        run(classify, 6 * found.shapes.size, data, spans, places, found.shapes, found.values, found.counts)
        return found


@dataclass(frozen=True)
class Edits:
    """Ascending spans of a block to remove. Where `filled`, the syntax's `blank` takes their place."""

    spans: Ints
    filled: Mask


class Syntax(Protocol):
    blank: bytes

    def sniff(self, path: Path, name: str, options: CsvOptions) -> Layout:
        """The dialect, and the columns as far as the start of the file names them."""

    def cells(self, block: RecordBlock, layout: Layout, slots: int, outer: bool = False) -> Iterator[Cells]:
        """At least the first `slots` columns. `outer` spans hold all that belongs to a cell."""

    def check(self, cells: Cells, layout: Layout) -> None:
        """Raise a fault for a row that the layout has no room for."""

    def shapes(self, cells: Cells, names: Sequence[str]) -> Shapes:
        """As `Cells.classify`, with what the syntax itself says about types."""

    def text(self, cells: Cells, name: str, valid: Mask | None = None) -> pa.StringArray:
        """A column's text, without quotes and escapes: of the `valid` rows, or all that are not NULL."""

    def edits(
        self, block: RecordBlock, layout: Layout, columns: Sequence[str], drop: bool
    ) -> Iterator[Edits]:
        """How to blank or drop columns in every row."""


def batches(block: RecordBlock, slots: int) -> Iterator[tuple[RecordBlock, Ints, Ints]]:
    """The block in portions, each with empty spans and tags to fill in."""
    step = max(1, MAX_CELLS // max(slots, 1))
    for start in range(0, len(block), step):
        rows = block.rows(start, start + step)
        yield rows, np.zeros((len(rows), slots, 2), np.int32), np.zeros((len(rows), slots), np.uint8)


def chosen(cells: Cells, columns: Sequence[str]) -> Mask:
    """Which slots hold these columns."""
    return np.isin(np.arange(cells.tags.shape[1]), [cells.slots.get(name, -1) for name in columns])


def _members(cells: Cells, slots: Mask) -> tuple[Ints, Ints, Ints]:
    """The cells that are present in these slots, in file order: the row, slot and span of each."""
    places = np.flatnonzero((cells.tags != 0) & slots)
    spans = cells.spans.reshape(-1, 2).take(places, axis=0)
    if (spans[1:, 0] < spans[:-1, 0]).any():
        order = np.argsort(spans[:, 0], kind="stable")
        places, spans = places[order], spans.take(order, axis=0)
    rows = places // len(slots)
    return rows, places - rows * len(slots), spans


def cut_out(cells: Cells, columns: Sequence[str], drop: bool) -> tuple[Ints, Ints]:
    """The rows and spans of these columns' cells.

    With `drop`, a span has the separator before it or, if nothing stays before it, the one after it.
    """
    wanted = chosen(cells, columns)
    rows, slots, spans = _members(cells, wanted | drop)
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
