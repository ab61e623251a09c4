"""The arrays that selectors and models work on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Literal["number", "category", "time"]
    levels: int = 0
    """For a category, the codes run from 0 to `levels - 1`."""
    forgettable: bool = True
    """False for a column that a selector may read but never forget."""


@dataclass(frozen=True)
class Matrix:
    """One column for each usable column of a table: unscaled, with NaN for a missing value."""

    values: Floats
    features: tuple[Feature, ...]

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, which: Ints | Mask | slice) -> Matrix:
        return Matrix(self.values[which], self.features)

    def columns(self, which: Ints | Mask) -> Matrix:
        index = np.arange(len(self.features))[which]
        return Matrix(self.values[:, index], tuple(self.features[i] for i in index))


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
