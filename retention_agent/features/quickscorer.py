"""LightGBM's trees as bit masks, which predict many rows several times faster than walking them does.

After QuickScorer (Lucchese et al. 2015). A tree's leaves are the bits of a word, from left to right.
Every split that a row fails clears the leaves to its left, and the row ends in the first leaf left.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Ints, Mask

_MAX_LEAVES = 64
_LANES = 8
_ALL = np.uint64(2**64 - 1)
_DE_BRUIJN = np.uint64(0x03F79D71B4CB0A89)
"""Times a word with one bit set, its top six bits differ for every such word."""
_NAN_GOES_LEFT, _KNOWS_NAN = 2, 8
_KEYS = (
    "split_feature",
    "threshold",
    "decision_type",
    "left_child",
    "right_child",
    "leaf_value",
    "num_leaves",
)


class QuickScorer(NamedTuple):
    columns: Ints
    """Those that some split looks at."""
    thresholds: Floats
    """Column after column: its sorted thresholds, then two spare places, for higher values and for NaN."""
    starts: Ints
    """Where each column's places start, and where the last one's end."""
    ends: Ints
    """Where each tree's splits end in the next three."""
    fails_from: Ints
    nan_fails_at: Ints
    """The place of the column's NaN if that fails the split, else -1."""
    masks: Ints
    values: Floats
    """By tree and hashed leaf."""

    @classmethod
    def parse(cls, model: str) -> QuickScorer:
        """From the text of a model of numeric splits."""
        feature, threshold, kind, left, right, value, leaves = (
            np.array(" ".join(re.findall(rf"\n{key}=(.*)", model)).split(), float) for key in _KEYS
        )
        columns, column = np.unique(feature.astype(int), return_inverse=True)
        cuts = [np.unique(threshold[column == number]) for number in range(len(columns))]
        starts = np.cumsum([0, *(len(own) + 2 for own in cuts)])
        fails_from = starts[column] + 1
        for number, own in enumerate(cuts):
            fails_from[column == number] += np.searchsorted(own, threshold[column == number])
        # A split that met no NaN in training takes one for zero.
        kind = kind.astype(int)
        nan_left: Mask = np.where(kind & _KNOWS_NAN, kind & _NAN_GOES_LEFT > 0, threshold >= 0)
        ends = np.cumsum(leaves.astype(int) - 1)
        return cls(
            columns,
            np.concatenate([[], *(np.append(own, [np.inf, np.inf]) for own in cuts)]),
            starts,
            ends,
            fails_from,
            np.where(nan_left, -1, starts[column + 1] - 1),
            *_lay_out(ends, left.astype(int), right.astype(int), value),
        )

    def predict(self, outputs: int, rows: Floats) -> Floats:
        """Sums of shape (rows, outputs). The trees take turns among the outputs."""
        return _sum_trees(self, _places(rows, self.columns, self.thresholds, self.starts), outputs)


@kernel
def _hashed(bit: np.uint64) -> np.uint64:
    return (bit * _DE_BRUIJN) >> np.uint64(58)


@kernel
def _lay_out(ends: Ints, left: Ints, right: Ints, leaf_values: Floats) -> tuple[Ints, Floats]:
    """A child below zero is a leaf. Any other comes after its parent."""
    masks, values = np.empty(len(left), np.uint64), np.zeros((len(ends), _MAX_LEAVES))
    sizes, firsts, one = np.empty(_MAX_LEAVES, np.uint64), np.zeros(_MAX_LEAVES, np.uint64), np.uint64(1)
    for tree in range(len(ends)):
        start = ends[tree - 1] if tree else 0
        values[tree, _hashed(one)] = leaf_values[start + tree]
        for node in range(ends[tree] - start - 1, -1, -1):
            below, above = left[start + node], right[start + node]
            sizes[node] = (one if below < 0 else sizes[below]) + (one if above < 0 else sizes[above])
        for node in range(ends[tree] - start):
            below, above = left[start + node], right[start + node]
            width = one if below < 0 else sizes[below]
            masks[start + node] = ~(((one << width) - one) << firsts[node])
            for child, first in ((below, firsts[node]), (above, firsts[node] + width)):
                if child < 0:
                    values[tree, _hashed(one << first)] = leaf_values[start + tree + ~child]
                else:
                    firsts[child] = first
    return masks, values


@kernel
def _places(rows: Floats, columns: Ints, thresholds: Floats, starts: Ints) -> Ints:
    """For each value, the place of the first threshold that is no less, by a search without branches."""
    places = np.empty((len(rows), len(columns)), np.uint32)
    for number in range(len(columns)):
        for row in range(len(rows)):
            value, at = rows[row, columns[number]], np.uint64(starts[number])
            span = np.uint64(starts[number + 1] - starts[number] - 1)
            while span > 1:
                half = span >> np.uint64(1)
                at += half * np.uint64(thresholds[at + half - np.uint64(1)] < value)
                span -= half
            places[row, number] = starts[number + 1] - 1 if np.isnan(value) else at
    return places


@kernel
def _fill(forest: QuickScorer, trees: Ints, table: Ints) -> None:
    """By place and tree: the leaves that a value there can still reach."""
    table[:] = _ALL
    for lane, tree in enumerate(trees):
        for split in range(forest.ends[tree - 1] if tree else 0, forest.ends[tree]):
            table[forest.fails_from[split], lane] &= forest.masks[split]
            if forest.nan_fails_at[split] >= 0:
                table[forest.nan_fails_at[split], lane] &= forest.masks[split]
    for number in range(len(forest.columns)):
        for place in range(forest.starts[number] + 1, forest.starts[number + 1] - 1):
            for lane in range(_LANES):
                table[place, lane] &= table[place - 1, lane]


@kernel
def _sum_trees(forest: QuickScorer, places: Ints, outputs: int) -> Floats:
    sums = np.zeros((len(places), outputs))
    table, values = np.empty((len(forest.thresholds), _LANES), np.uint64), np.empty((_LANES, _MAX_LEAVES))
    for output in range(outputs):
        own = np.arange(output, len(forest.ends), outputs)
        for start in range(0, len(own), _LANES):
            trees = own[start : start + _LANES]
            _fill(forest, trees, table)
            values[: len(trees)], values[len(trees) :] = forest.values[trees], 0
            for row in range(len(places)):
                # Named words stay in registers, as an array's would not.
                a = b = c = d = e = f = g = h = _ALL
                for number in range(places.shape[1]):
                    at = places[row, number]
                    a, b, c, d = a & table[at, 0], b & table[at, 1], c & table[at, 2], d & table[at, 3]
                    e, f, g, h = e & table[at, 4], f & table[at, 5], g & table[at, 6], h & table[at, 7]
                total = 0.0
                for lane, reach in enumerate((a, b, c, d, e, f, g, h)):
                    total += values[lane, _hashed(reach & (~reach + np.uint64(1)))]
                sums[row, output] += total
    return sums
