"""Matrices to complete, comparable coordinates, for methods that measure distances or fit lines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retention_agent.features.matrix import LIMIT, Floats, Ints, Mask, Matrix, subsample

_FARTHEST = 1000.0
"""In standard deviations. A value beyond it is still the most extreme, but can't swamp a sum."""
_SAMPLE_VALUES = 10_000_000
_BLOCK_VALUES = 200_000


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
        most = _SAMPLE_VALUES // max(1, len(x.features))
        sample = x.values if len(x) <= most else x.values[subsample(len(x), most)]
        mean, spread, gaps = _moments(sample)
        embeddings = {
            int(i): _embedding(x.values[:, i], x.features[i].levels, width, int(i))
            for i in np.flatnonzero(is_category)
        }
        return cls(
            numbers, mean[numbers], spread[numbers], scale, numbers[gaps[numbers] & flag_missing], embeddings
        )

    @cached_property
    def source(self) -> Ints:
        """The matrix column that each coordinate comes from."""
        embedded = [np.full(table.shape[1], i) for i, table in self.embeddings.items()]
        return np.concatenate([self.numbers, self.flagged, *embedded])

    @property
    def width(self) -> int:
        return len(self.source)

    @property
    def _step(self) -> int:
        return max(1024, _BLOCK_VALUES // max(1, self.width))

    def per_column(self, values: Floats) -> Floats:
        """Sum one value for each coordinate into one for each matrix column."""
        return np.bincount(self.source, values, len(self.numbers) + len(self.embeddings)).astype(float)

    def transform(self, x: Matrix) -> Floats:
        """C-ordered float32, all finite."""
        out = np.empty((len(x), self.width), np.float32)
        step = self._step
        for start in range(0, len(x), step):
            self._fill(x.values[start : start + step], out[start : start + step])
        return out

    def blocks(self, x: Matrix) -> Iterator[tuple[slice, Floats]]:
        """`transform`, a few megabytes at a time, each with the rows that it covers."""
        step = self._step
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            yield rows, self.transform(x.rows(rows))

    def _fill(self, values: Floats, out: Floats) -> None:
        end = len(self.numbers)
        part = out[:, :end]
        numbers = values[:, self.numbers] if self.embeddings else values
        if self.scale:
            with np.errstate(over="ignore"):
                np.divide(np.subtract(numbers, self.mean, out=part), self.spread, out=part)
        else:
            part[:] = numbers
        bound = _FARTHEST if self.scale else LIMIT
        if not -bound < part.min(initial=0) <= part.max(initial=0) < bound:  # a NaN fails this too
            self._mend(part)
        out[:, end : end + len(self.flagged)] = np.isnan(values[:, self.flagged])
        end += len(self.flagged)
        for i, table in self.embeddings.items():
            out[:, end : end + table.shape[1]] = table[_codes(values[:, i], len(table) - 1)]
            end += table.shape[1]

    def _mend(self, part: Floats) -> None:
        if self.scale:
            np.clip(part, -_FARTHEST, _FARTHEST, out=part)
        else:
            np.copyto(part, self.mean + np.sign(part) * _FARTHEST * self.spread, where=np.abs(part) >= LIMIT)
        np.copyto(part, np.float32(0) if self.scale else self.mean, where=np.isnan(part))


def category_width(x: Matrix, most: int, memory: int) -> int:
    """Up to `most` coordinates for each category, as far as their covariance matrix fits in `memory`."""
    categories = sum(feature.kind == "category" for feature in x.features)
    room = np.sqrt(memory / 8) - (len(x.features) - categories)
    return int(np.clip(room / max(1, categories), 1, most))


def _moments(values: Floats) -> tuple[Floats, Floats, Mask]:
    """Mean, standard deviation, and whether any value is missing. Sentinels such as 1e30 don't count."""
    total, squares = np.zeros((2, values.shape[1]))
    if not len(values):
        return total.astype(np.float32), np.ones(len(total), np.float32), np.zeros(len(total), bool)
    low, middle, high = _range(values)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(values), 2048):
            deviations = values[start : start + 2048] - middle
            total += np.ones(len(deviations), np.float32) @ deviations
            squares += np.einsum("ij,ij->j", deviations, deviations)
        mean = middle + total / len(values)
        spread = np.sqrt(np.maximum(squares / len(values) - (total / len(values)) ** 2, 0))
    # Only a column with a gap or a wild value needs a closer look.
    reach = np.where(high > low, np.minimum(_FARTHEST * (high - low), LIMIT / 2), LIMIT / 2)
    for i in np.flatnonzero(~(np.sqrt(squares) < reach)):
        ordinary = _ordinary(values[:, i]).astype(float)
        mean[i], spread[i] = (ordinary.mean(), ordinary.std()) if len(ordinary) else (0, 1)
    spread = spread.astype(np.float32)
    return mean.astype(np.float32), np.where(spread > 0, spread, 1), np.isnan(squares)


def _range(values: Floats) -> tuple[Floats, Floats, Floats]:
    """About the 1st, 50th and 99th percentiles, of each column if there are several."""
    some = np.sort(values[:: 1 + len(values) // 400], axis=0)
    tail = min(1 + len(some) // 100, (len(some) - 1) // 2)
    return some[tail], some[len(some) // 2], some[-1 - tail]


def _ordinary(column: Floats) -> Floats:
    column = column[np.abs(column) < LIMIT]
    if not len(column):
        return column
    low, _, high = _range(column)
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
