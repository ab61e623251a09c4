"""Matrices to complete, comparable coordinates, for methods that measure distances or fit lines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import LIMIT, Floats, Ints, Matrix, subsample

_FARTHEST = 1000.0
"""In standard deviations. A value beyond it is still the most extreme, but can't swamp a sum."""
_BLOCK_VALUES = 500_000


@dataclass(frozen=True)
class Dense:
    """Numbers are standardised, with the mean for a missing one. Categories become unit vectors.

    Two different categories are then as far apart as two random values of a number, on average.
    """

    numbers: Ints
    mean: Floats
    spread: Floats
    scale: bool
    flagged: Ints
    embeddings: dict[int, Floats]
    """For each category, a row for each level and a last one for a missing value."""

    @classmethod
    def fit(cls, x: Matrix, scale: bool = True, width: int = 8, flag_missing: bool = False) -> Dense:
        """A category takes at most `width` coordinates. `flag_missing` adds one for each number with gaps."""
        is_category = np.array([feature.kind == "category" for feature in x.features], bool)
        numbers = np.flatnonzero(~is_category)
        mean, spread, gaps = _moments(x.values, numbers)
        embeddings = {
            int(i): _embedding(x.values[:, i], x.features[i].levels, width, int(i))
            for i in np.flatnonzero(is_category)
        }
        return cls(numbers, mean, spread, scale, numbers[gaps & flag_missing], embeddings)

    @property
    def source(self) -> Ints:
        """The matrix column that each coordinate comes from."""
        embedded = [np.full(table.shape[1], i) for i, table in self.embeddings.items()]
        return np.concatenate([self.numbers, self.flagged, *embedded])

    @property
    def width(self) -> int:
        return len(self.source)

    def per_column(self, values: Floats) -> Floats:
        """Sum one value for each coordinate into one for each matrix column."""
        return np.bincount(self.source, values, len(self.numbers) + len(self.embeddings))

    def transform(self, x: Matrix) -> Floats:
        """C-ordered float32, all finite."""
        out = np.empty((len(x), self.width), np.float32)
        step = max(1, _BLOCK_VALUES // max(1, self.width))
        for start in range(0, len(x), step):
            self._fill(x.values[start : start + step], out[start : start + step])
        return out

    def blocks(self, x: Matrix) -> Iterator[tuple[slice, Floats]]:
        """`transform`, a few megabytes at a time, each with the rows that it covers."""
        step = max(1, _BLOCK_VALUES // max(1, self.width))
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            yield rows, self.transform(x.rows(rows))

    def _fill(self, values: Floats, out: Floats) -> None:
        end = len(self.numbers)
        part = out[:, :end]
        part[:] = values[:, self.numbers] if self.embeddings else values
        if self.scale:
            part -= self.mean
            with np.errstate(over="ignore"):
                part /= self.spread
            np.clip(part, -_FARTHEST, _FARTHEST, out=part)
        else:
            np.copyto(part, self.mean + np.sign(part) * _FARTHEST * self.spread, where=np.abs(part) >= LIMIT)
        np.copyto(part, np.float32(0) if self.scale else self.mean, where=np.isnan(part))
        out[:, end : end + len(self.flagged)] = np.isnan(values[:, self.flagged])
        end += len(self.flagged)
        for i, table in self.embeddings.items():
            out[:, end : end + table.shape[1]] = table[_codes(values[:, i], len(table) - 1)]
            end += table.shape[1]


def _moments(values: Floats, columns: Ints) -> tuple[Floats, Floats, np.ndarray]:
    """Mean, standard deviation, and whether any value is missing. Sentinels such as 1e30 don't count."""
    mean, spread = np.zeros(len(columns), np.float32), np.ones(len(columns), np.float32)
    gaps = np.zeros(len(columns), bool)
    rows = subsample(len(values), 200_000)
    sample = values if len(rows) == len(values) else values[rows]
    for start in range(0, len(columns), 16):
        block = np.ascontiguousarray(sample[:, columns[start : start + 16]].T)
        for position, column in enumerate(block, start):
            gaps[position] = np.isnan(column).any()
            column = _ordinary(column)
            if len(column):
                mean[position] = column.mean(dtype=np.float64)
                spread[position] = np.float32(column.std(dtype=np.float64)) or 1
    return mean, spread, gaps


def _ordinary(column: Floats) -> Floats:
    column = column[np.abs(column) < LIMIT]
    if len(column) < 3:
        return column
    some = np.sort(column[:: max(1, len(column) // 1000)])
    tail = max(1, len(some) // 100)
    low, high = some[tail], some[-1 - tail]
    reach = _FARTHEST * (high - low)
    return column[(column >= low - reach) & (column <= high + reach)] if reach else column


def _codes(column: Floats, levels: int) -> Ints:
    return np.nan_to_num(column, nan=levels).astype(np.intp)


def _embedding(column: Floats, levels: int, width: int, seed: int) -> Floats:
    """One-hot for the commonest levels, and for any more, random directions that are nearly as far apart."""
    counts = np.bincount(_codes(column, levels), minlength=levels + 1)
    common = np.argsort(-counts, kind="stable")[: max(1, min(width, np.count_nonzero(counts)))]
    table = np.random.default_rng(seed).normal(size=(levels + 1, len(common)))
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    table[counts == 0] = 0
    table[common] = np.eye(len(common))
    if len(common) == 2 == np.count_nonzero(counts):
        table = (table[:, :1] - table[:, 1:]) / np.sqrt(2)
    return (table - counts @ table / max(1, counts.sum())).astype(np.float32)
