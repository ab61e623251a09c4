"""Turns a matrix into complete, comparable coordinates, for methods that measure distances or fit lines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retention_agent.features.matrix import MAX_MAGNITUDE, Floats, Ints, Mask, Matrix, slices, subsample

_MAX_DEVIATIONS = 1000.0
"""Standardised values are clipped to this, so an outlier stays the most extreme but can't swamp a sum."""
_SAMPLE_VALUES = 10_000_000
_BLOCK_VALUES = 200_000


@dataclass(frozen=True)
class Dense:
    """Standardises numbers, imputes the mean for missing ones, and embeds categories as unit vectors.

    Two different categories are then as far apart as two random values of a number, on average.
    """

    numbers: Ints
    """The positions of the numeric columns. `mean` and `spread` (the standard deviation) are theirs."""
    mean: Floats
    spread: Floats
    scale: bool
    flagged: Ints
    """The numeric columns that get an extra coordinate, which is 1 where the value is missing."""
    embeddings: dict[int, Floats]
    """By position of a category column, a vector for each level and a last one for a missing value."""

    @classmethod
    def fit(cls, x: Matrix, scale: bool = True, width: int = 8, flag_missing: bool = False) -> Dense:
        """Fit on a matrix. A category takes at most `width` coordinates.

        `flag_missing` adds an indicator coordinate for each numeric column with missing values.
        """
        is_category = np.array([feature.kind == "category" for feature in x.features], bool)
        numbers = np.flatnonzero(~is_category)
        limit = _SAMPLE_VALUES // max(1, len(x.features))
        sample = x.values if len(x) <= limit else x.values[subsample(len(x), limit)]
        mean, spread, has_missing = _column_moments(sample)
        embeddings = {
            int(i): _embedding(x.values[:, i], x.features[i].levels, width, int(i))
            for i in np.flatnonzero(is_category)
        }
        flagged = numbers[has_missing[numbers] & flag_missing]
        return cls(numbers, mean[numbers], spread[numbers], scale, flagged, embeddings)

    @cached_property
    def source(self) -> Ints:
        """The matrix column that each coordinate comes from."""
        embedded = [np.full(table.shape[1], i) for i, table in self.embeddings.items()]
        return np.concatenate([self.numbers, self.flagged, *embedded])

    @property
    def width(self) -> int:
        return len(self.source)

    @property
    def _block_rows(self) -> int:
        return max(1024, _BLOCK_VALUES // max(1, self.width))

    def per_column(self, values: Floats) -> Floats:
        """Sum one value for each coordinate into one for each matrix column."""
        return np.bincount(self.source, values, len(self.numbers) + len(self.embeddings)).astype(float)

    def transform(self, x: Matrix) -> Floats:
        """The coordinates of the rows: C-ordered float32, all finite."""
        out = np.empty((len(x), self.width), np.float32)
        for rows in slices(len(x), self._block_rows):
            self._transform_into(x.values[rows], out[rows])
        return out

    def blocks(self, x: Matrix) -> Iterator[tuple[slice, Floats]]:
        """Yield each slice of rows with its coordinates, a few megabytes at a time."""
        for rows in slices(len(x), self._block_rows):
            yield rows, self.transform(x.rows(rows))

    def _transform_into(self, values: Floats, out: Floats) -> None:
        end = len(self.numbers)
        numeric = out[:, :end]
        numbers = values[:, self.numbers] if self.embeddings else values
        if self.scale:
            with np.errstate(over="ignore"):
                np.divide(np.subtract(numbers, self.mean, out=numeric), self.spread, out=numeric)
        else:
            numeric[:] = numbers
        bound = _MAX_DEVIATIONS if self.scale else MAX_MAGNITUDE
        if not -bound < numeric.min(initial=0) <= numeric.max(initial=0) < bound:  # a NaN fails this too
            self._clip_and_impute(numeric)
        out[:, end : end + len(self.flagged)] = np.isnan(values[:, self.flagged])
        end += len(self.flagged)
        for i, table in self.embeddings.items():
            out[:, end : end + table.shape[1]] = table[_codes(values[:, i], len(table) - 1)]
            end += table.shape[1]

    def _clip_and_impute(self, numeric: Floats) -> None:
        if self.scale:
            np.clip(numeric, -_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=numeric)
        else:
            farthest = self.mean + np.sign(numeric) * _MAX_DEVIATIONS * self.spread
            np.copyto(numeric, farthest, where=np.abs(numeric) >= MAX_MAGNITUDE)
        np.copyto(numeric, np.float32(0) if self.scale else self.mean, where=np.isnan(numeric))


def category_width(x: Matrix, limit: int, memory: int) -> int:
    """The coordinates to give each category, up to `limit`, so that the covariance fits in `memory`."""
    categories = sum(feature.kind == "category" for feature in x.features)
    room = np.sqrt(memory / 8) - (len(x.features) - categories)
    return int(np.clip(room / max(1, categories), 1, limit))


def _column_moments(values: Floats) -> tuple[Floats, Floats, Mask]:
    """Each column's mean, standard deviation, and whether it has missing values.

    Sentinels such as 1e30 are left out of the first two. Only columns that have one take the slow path, which
    makes `pca` twice as fast.
    """
    total, squares = np.zeros((2, values.shape[1]))
    if not len(values):
        return total.astype(np.float32), np.ones(len(total), np.float32), np.zeros(len(total), bool)
    low, median, high = _percentiles(values)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(values), 2048):
            deviations = values[start : start + 2048] - median
            total += np.ones(len(deviations), np.float32) @ deviations
            squares += np.einsum("ij,ij->j", deviations, deviations)
        mean = median + total / len(values)
        spread = np.sqrt(np.maximum(squares / len(values) - (total / len(values)) ** 2, 0))
    # Recompute the columns with a missing or an extreme value, without those values.
    bound = np.minimum(np.where(high > low, _MAX_DEVIATIONS * (high - low), np.inf), MAX_MAGNITUDE / 2)
    for i in np.flatnonzero(~(np.sqrt(squares) < bound)):
        inliers = _inliers(values[:, i]).astype(float)
        mean[i], spread[i] = (inliers.mean(), inliers.std()) if len(inliers) else (0, 1)
    spread = spread.astype(np.float32)
    return mean.astype(np.float32), np.where(spread > 0, spread, 1), np.isnan(squares)


def _percentiles(values: Floats) -> tuple[Floats, Floats, Floats]:
    """About the 1st, 50th and 99th percentiles, of each column if there are several."""
    sample = np.sort(values[:: 1 + len(values) // 400], axis=0)
    tail = min(1 + len(sample) // 100, (len(sample) - 1) // 2)
    return sample[tail], sample[len(sample) // 2], sample[-1 - tail]


def _inliers(column: Floats) -> Floats:
    """The values that are neither missing nor extremely far from the rest."""
    column = column[np.abs(column) < MAX_MAGNITUDE]
    if not len(column):
        return column
    low, _, high = _percentiles(column)
    bound = _MAX_DEVIATIONS * (high - low)
    return column[(column >= low - bound) & (column <= high + bound)] if bound else column


def _codes(column: Floats, levels: int) -> Ints:
    return np.nan_to_num(column, nan=levels).astype(np.intp)


def _embedding(column: Floats, levels: int, width: int, seed: int) -> Floats:
    """A centred vector for each level: one-hot for the commonest, and random unit vectors for any more."""
    counts = np.bincount(_codes(column, levels), minlength=levels + 1)
    common = np.argsort(-counts, kind="stable")[: max(1, min(width, np.count_nonzero(counts)))]
    table = np.random.default_rng(seed).normal(size=(levels + 1, len(common)))
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    table[counts == 0] = 0
    table[common] = np.eye(len(common))
    if len(common) == 2 == np.count_nonzero(counts):
        table = (table[:, :1] - table[:, 1:]) / np.sqrt(2)
    return (table - counts @ table / max(1, counts.sum())).astype(np.float32)
