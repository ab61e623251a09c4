"""The arrays that selectors and models work on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

LIMIT = 2.0**60
"""Stands in for an infinity or anything larger, and can still be squared in float32."""


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Literal["number", "category", "time"]
    levels: int = 0
    """For a category, the codes run from 0 to `levels - 1`."""
    forgettable: bool = True
    """False for a column that a selector may read but never forget."""
    digest: str = ""
    """Of the exact values that the encoder was fitted on, which float32 and category codes don't show."""


@dataclass(frozen=True)
class Matrix:
    """One column for each usable column of a table: unscaled, with NaN for a missing value."""

    values: Floats
    features: tuple[Feature, ...]

    @classmethod
    def of(cls, numbers: NDArray[Any]) -> Matrix:
        """A 2-D array of numbers, with columns called `x0`, `x1` and so on."""
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(numbers, np.float32)
            # One quick pass, which a NaN fails too.
            if not np.vdot(values, values) < LIMIT**2:
                values = np.clip(values, -LIMIT, LIMIT)
        return cls(values, tuple(Feature(f"x{i}", "number") for i in range(values.shape[1])))

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, which: Ints | Mask | slice) -> Matrix:
        if isinstance(which, slice):
            return Matrix(self.values[which], self.features)
        positions = np.flatnonzero(which) if which.dtype == bool else which
        return Matrix(self.values.take(positions, axis=0), self.features)

    def columns(self, which: Ints | Mask) -> Matrix:
        index = np.arange(len(self.features))[which]
        if np.array_equal(index, np.arange(len(self.features))):
            return self
        return Matrix(self.values.take(index, axis=1), tuple(self.features[i] for i in index))


@dataclass(frozen=True)
class Labels:
    """The target: class codes with -1 for no label, or numbers with NaN for no label."""

    values: NDArray[Any]
    classes: int = 0
    """The number of classes; 0 for regression."""

    @property
    def regression(self) -> bool:
        return self.classes == 0

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.values) if self.regression else self.values >= 0

    def rows(self, which: Ints | Mask | slice) -> Labels:
        return Labels(self.values[which], self.classes)

    def binned(self, bins: int, like: Labels | None = None) -> Labels:
        """Numbers as classes that split `like`, or else these, evenly. Classes stay as they are."""
        if not self.regression:
            return self
        like = like or self
        known = like.values[like.known]
        edges = np.quantile(known, np.arange(1, bins) / bins) if len(known) else []
        return Labels(np.where(self.known, np.searchsorted(edges, self.values), -1), bins)


def subsample(count: int, most: int, seed: int = 0) -> Ints:
    """Up to `most` of `count` positions, drawn uniformly, in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))
