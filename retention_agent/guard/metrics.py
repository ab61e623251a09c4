"""Metrics as functions of sums over rows, so that one resampling scheme serves them all."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.policy.model import Metric

_BLOCKS = 1000


@dataclass(frozen=True)
class Truth:
    """The labels of the measured rows."""

    y: Labels
    weights: Floats
    """Below 1 for a rare class, of which the reserve holds more than its share."""
    keys: Ints
    """Rows with the same key are not independent: twins, one group, or one row in repeated folds."""

    def __len__(self) -> int:
        return len(self.weights)

    def rows(self, which: Mask) -> Truth:
        return Truth(self.y.rows(which), self.weights[which], self.keys[which])

    @cached_property
    def units(self) -> Ints:
        """The independent units, numbered from 0."""
        return np.unique(self.keys, return_inverse=True)[1]

    @cached_property
    def blocks(self) -> Ints:
        """Units dealt into few enough blocks to resample quickly."""
        return self.units % _BLOCKS

    def total(self, values: Floats | Mask, classes: Ints | None = None) -> Floats:
        """Weighted sums, of shape (blocks, 1), or (blocks, classes) when each row names a class."""
        count, width = int(self.blocks.max()) + 1, 1 if classes is None else self.y.classes
        cells = self.blocks if classes is None else self.blocks * width + classes
        return np.bincount(cells, self.weights * values, count * width).astype(float).reshape(count, width)

    def mean_and_error(self, values: Floats) -> tuple[float, float]:
        """A weighted mean and its standard error."""
        mean = np.average(values, weights=self.weights)
        deviations = np.bincount(self.units, self.weights * (values - mean))
        return float(mean), float(np.sqrt((deviations**2).sum()) / self.weights.sum())


def score(metric: Metric, truth: Truth, guess: Floats) -> float:
    return float(from_sums(metric, block_sums(metric, truth, guess).sum(axis=1)))


def block_sums(metric: Metric, truth: Truth, guess: Floats) -> Floats:
    """Shape (terms, blocks, classes or 1)."""
    y, ones = truth.y.values, np.ones(len(truth))
    if metric == "r2":
        centred = y - y.mean()
        return np.stack([truth.total(term) for term in ((y - guess) ** 2, centred**2, centred, ones)])
    if metric == "auc":
        return _placement_sums(truth, guess)
    said = guess.argmax(axis=1)
    if metric == "accuracy":
        return np.stack([truth.total(said == y), truth.total(ones)])
    return np.stack([truth.total(said == y, y), truth.total(ones, y), truth.total(ones, said)])


def from_sums(metric: Metric, sums: Floats) -> Floats:
    """The metric from sums of shape (terms, ..., classes or 1). Absent classes don't count."""
    if metric == "r2":
        errors, squares, centred, count = sums[..., 0]
        spread = squares - _ratio(centred**2, count)
        return np.where(spread > 0, 1 - _ratio(errors, spread), 0.0)
    if metric == "accuracy":
        return _ratio(sums[0], sums[1])[..., 0]
    present = sums[1] > 0
    if metric == "auc":
        each: Floats = _ratio(sums[0], sums[1]) + _ratio(sums[2], sums[3])
    else:
        each = class_f1(sums) if metric == "f1_macro" else _ratio(sums[0], sums[1])
    return _ratio((each * present).sum(axis=-1), present.sum(axis=-1))


def class_f1(sums: Floats) -> Floats:
    """From the sums of `f1_macro`."""
    return _ratio(2 * sums[0], sums[1] + sums[2])


def squared_errors(y: Labels, guess: Floats) -> Floats:
    """For classes, each row's Brier score."""
    if y.regression:
        return (y.values - guess) ** 2
    return (guess**2).sum(axis=1) - 2 * guess[np.arange(len(guess)), y.values] + 1


def log_losses(y: Labels, guess: Floats) -> Floats:
    return -np.log(np.maximum(guess[np.arange(len(guess)), y.values], 1e-6))


def confusion(truth: Truth, guess: Floats) -> Ints:
    """Row counts; true classes down, predicted ones across."""
    size = truth.y.classes
    return np.bincount(truth.y.values * size + guess.argmax(axis=1), minlength=size**2).reshape(size, size)


def _ratio(above: Floats, below: Floats) -> Floats:
    return above / np.where(below > 0, below, 1)


def _placement_sums(truth: Truth, guess: Floats) -> Floats:
    """Each class against the rest, by DeLong's placements: to first order, AUC is a sum over rows."""
    columns = []
    for code in range(truth.y.classes):
        inside = truth.y.values == code
        ranks = np.unique(guess[:, code], return_inverse=True)[1]
        beats, beaten = (_share_below(ranks, truth.weights * side) for side in (~inside, inside))
        area = _ratio(truth.weights @ (beats * inside), truth.weights @ inside)
        terms = (beats * inside, inside, (1 - beaten - area) * ~inside, ~inside)
        columns.append(np.stack([truth.total(term) for term in terms]))
    return np.concatenate(columns, axis=2)


def _share_below(ranks: Ints, weights: Floats) -> Floats:
    at = np.bincount(ranks, weights)
    return _ratio(at.cumsum() - at / 2, at.sum())[ranks]
