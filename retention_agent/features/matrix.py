"""The arrays that selectors and models work on."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from retention_agent.features.sparse import SparseRows

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

MAX_MAGNITUDE = 2.0**60
"""Values are clipped to this, infinities too. Its square still fits in float32."""


@dataclass(frozen=True)
class Feature:
    """Describes one column of a `Matrix`."""

    name: str
    kind: Literal["number", "category", "time"]
    levels: int = 0
    """For a category, the codes run from 0 to `levels - 1`."""
    forgettable: bool = True
    """False for a column that a selector may read but never forget."""
    digest: str = ""
    """A hash of the exact values that the encoder was fitted on, which float32 and category codes lose."""


@dataclass(frozen=True)
class RowExtras:
    """What is known of a matrix's rows beside its values. Only linear models and `balanced` use it."""

    sparse: SparseRows | None = None
    """Text, ids, large categories and vectors."""
    files: Ints | None = None
    other_targets: tuple[Labels, ...] = ()

    def rows(self, which: Ints | Mask | slice) -> RowExtras:
        return RowExtras(
            self.sparse and self.sparse.rows(which),
            None if self.files is None else self.files[which],
            tuple(labels.rows(which) for labels in self.other_targets),
        )

    def without(self, names: Collection[str]) -> RowExtras:
        return replace(self, sparse=self.sparse and self.sparse.without(names))


@dataclass(frozen=True)
class Matrix:
    """One column for each usable column of a table: unscaled, with NaN for a missing value."""

    values: Floats
    features: tuple[Feature, ...]
    extras: RowExtras = RowExtras()

    @classmethod
    def of(cls, numbers: NDArray[Any]) -> Matrix:
        """Build a matrix from a 2-D array of numbers, with columns called `x0`, `x1` and so on."""
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(numbers, np.float32)
            # One pass shows whether anything needs clipping, as a NaN does too. It makes `pca` twice as fast.
            if not np.vdot(values, values) < MAX_MAGNITUDE**2:
                values = np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        return cls(values, tuple(Feature(f"x{i}", "number") for i in range(values.shape[1])))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def forgettable(self) -> Mask:
        """Which columns a selector may forget."""
        return np.array([feature.forgettable for feature in self.features], bool)

    def rows(self, which: Ints | Mask | slice) -> Matrix:
        if isinstance(which, slice):
            return Matrix(self.values[which], self.features, self.extras.rows(which))
        positions = np.flatnonzero(which) if which.dtype == bool else which
        return Matrix(self.values.take(positions, axis=0), self.features, self.extras.rows(positions))

    def columns(self, which: Ints | Mask) -> Matrix:
        index = np.arange(len(self.features))[which]
        if np.array_equal(index, np.arange(len(self.features))):
            return self
        features = tuple(self.features[i] for i in index)
        dropped = {feature.name for feature in self.features} - {feature.name for feature in features}
        return Matrix(self.values.take(index, axis=1), features, self.extras.without(dropped))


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
        """Which rows have a label."""
        return ~np.isnan(self.values) if self.regression else self.values >= 0

    def rows(self, which: Ints | Mask | slice) -> Labels:
        return Labels(self.values[which], self.classes)

    def binned(self, bins: int, like: Labels | None = None) -> Labels:
        """Turn a numeric target into `bins` classes, cut at the quantiles of `like`, or else at its own.

        Class labels are returned unchanged.
        """
        if not self.regression:
            return self
        like = like or self
        known = like.values[like.known]
        edges = np.quantile(known, np.arange(1, bins) / bins) if len(known) else []
        return Labels(np.where(self.known, np.searchsorted(edges, self.values), -1), bins)


def labelled_rows(x: Matrix, y: Labels) -> tuple[Matrix, Labels]:
    """The rows that have a label. Nothing is copied if all do."""
    known = y.known
    return (x, y) if known.all() else (x.rows(known), y.rows(known))


def canonical_bits(values: Floats) -> Ints:
    """The float64 bit patterns of the values, for hashing: the same for 0 and -0, and for every NaN."""
    return np.where(np.isnan(values), np.nan, values.astype(float) + 0.0).view(np.uint64)


def slices(count: int, size: int) -> Iterator[slice]:
    """Cover `count` positions with consecutive slices of at most `size`."""
    return (slice(start, start + size) for start in range(0, count, size))


def subsample(count: int, max_count: int, seed: int = 0) -> Ints:
    """Up to `max_count` of the positions below `count`, drawn uniformly and sorted."""
    if count <= max_count:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, max_count, replace=False))
