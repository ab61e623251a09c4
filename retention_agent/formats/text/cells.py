"""The cells of a block of rows, and what a format must say about its syntax to find and edit them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from retention_agent.formats.base import Layout
from retention_agent.formats.text.arrays import Ints, Mask
from retention_agent.formats.text.jit import run
from retention_agent.formats.text.records import Block
from retention_agent.formats.text.shapes import SHAPES, classify
from retention_agent.policy.model import CsvOptions

MOST_CELLS = 2_000_000
"""In one batch: short rows under a wide header would otherwise need far more memory than their text."""


@dataclass(frozen=True)
class Cells:
    block: Block
    slots: dict[str, int]
    """Each column's place in `spans` and `tags`. A column that no row here has may be left out."""
    spans: Ints
    """By row and slot: the start and end in the block's data."""
    tags: Ints

    @cached_property
    def seen(self) -> Ints:
        """By slot: all the tags of its cells, combined."""
        return np.bitwise_or.reduce(self.tags, axis=0)

    def classify(self, names: Sequence[str]) -> tuple[Ints, Ints]:
        """By column: the shape of each row's cell, and the count of each shape."""
        slots = np.array([self.slots[name] for name in names], np.int64)
        shapes = np.empty((len(slots), len(self.block)), np.uint8)
        counts = np.zeros((len(slots), SHAPES), np.int64)
        run(classify, 8 * shapes.size, self.block.data, self.spans, slots, shapes, counts)
        return shapes, counts


@dataclass(frozen=True)
class Edits:
    """Ascending spans of a block to remove. Where `filled`, the syntax's `blank` takes their place."""

    spans: Ints
    filled: Mask


class Syntax(Protocol):
    blank: bytes

    def sniff(self, path: Path, name: str, options: CsvOptions) -> Layout:
        """The dialect, and the columns as far as the start of the file names them."""

    def cells(self, block: Block, layout: Layout, slots: int, outer: bool = False) -> Iterator[Cells]:
        """At least the first `slots` columns. `outer` spans hold all that belongs to a cell."""

    def check(self, cells: Cells, layout: Layout) -> None:
        """Raise a fault for a row that the layout has no room for."""

    def shapes(self, cells: Cells, names: Sequence[str]) -> tuple[Ints, Ints]:
        """As `Cells.classify`, with what the syntax itself says about types."""

    def text(self, cells: Cells, name: str, valid: Mask | None = None) -> pa.StringArray:
        """A column's text, without quotes and escapes: of the `valid` rows, or all that are not NULL."""

    def edits(self, block: Block, layout: Layout, columns: Sequence[str], drop: bool) -> Iterator[Edits]:
        """How to blank or drop columns in every row."""


def batches(block: Block, slots: int) -> Iterator[tuple[Block, Ints, Ints]]:
    """The block in portions, each with empty spans and tags to fill in."""
    step = max(1, MOST_CELLS // max(slots, 1))
    for start in range(0, len(block), step):
        rows = block.rows(start, start + step)
        yield rows, np.zeros((len(rows), slots, 2), np.int32), np.zeros((len(rows), slots), np.uint8)


def chosen(cells: Cells, columns: Sequence[str]) -> Mask:
    """Which slots hold these columns."""
    return np.isin(np.arange(cells.tags.shape[1]), [cells.slots.get(name, -1) for name in columns])


def members(cells: Cells, columns: Sequence[str]) -> tuple[Ints, Ints, Mask]:
    """Every cell that is present, in file order: its row, its span, and whether it is in `columns`."""
    rows, slots = np.nonzero(cells.tags)
    spans = cells.spans[rows, slots]
    order = np.argsort(spans[:, 0], kind="stable")
    return rows[order], spans[order], chosen(cells, columns)[slots[order]]


def with_separators(rows: Ints, spans: Ints, taken: Mask) -> Ints:
    """The taken members' spans, each with the separator before it or, at the row's start, after it."""
    kept_before: Ints = np.cumsum(~taken) - ~taken
    starts_row = np.append(True, rows[1:] != rows[:-1])[: len(rows)]
    follows_kept = kept_before > np.maximum.accumulate(np.where(starts_row, kept_before, 0))
    leads = ~follows_kept & ~np.roll(starts_row, -1)
    starts = np.where(follows_kept, np.roll(spans[:, 1], 1), spans[:, 0])
    ends = np.where(leads, np.roll(spans[:, 0], -1), spans[:, 1])
    return np.column_stack([starts, ends])[taken]
