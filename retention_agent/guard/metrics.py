"""Metrics as functions of sums over rows, so that one resampling scheme serves them all."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.policy.model import Metric

_BLOCKS = 1000
_MIN_AUC_ROWS = 30
"""A class with fewer test rows would swamp the AUC with noise, so it is left out unless all are."""


@dataclass(frozen=True)
class HeldOutLabels:
    """The labels of the test or tuning rows, with their weights and which of them are independent."""

    y: Labels
    weights: Floats
    """Below 1 for a rare class, of which the reserve holds more than its share."""
    unit_hashes: Ints
    """Rows with the same hash are not independent: duplicates, one group, or one row in repeated folds."""

    def __len__(self) -> int:
        return len(self.weights)

    def rows(self, which: Mask) -> HeldOutLabels:
        return HeldOutLabels(self.y.rows(which), self.weights[which], self.unit_hashes[which])

    @cached_property
    def units(self) -> Ints:
        """Each row's independent unit, numbered from 0."""
        return np.unique(self.unit_hashes, return_inverse=True)[1]

    @cached_property
    def blocks(self) -> Ints:
        """Each row's block: units are grouped into few enough blocks to resample quickly."""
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


def metric_score(metric: Metric, labels: HeldOutLabels, predicted: Floats) -> float:
    return float(metric_from_sums(metric, block_sums(metric, labels, predicted).sum(axis=1)))


def block_sums(metric: Metric, labels: HeldOutLabels, predicted: Floats) -> Floats:
    """The sums from which a metric is computed, for each block. Shape: (terms, blocks, classes or 1)."""
    y, ones = labels.y.values, np.ones(len(labels))
    if metric == "r2":
        centred = y - y.mean()
        return np.stack([labels.total(term) for term in ((y - predicted) ** 2, centred**2, centred, ones)])
    if metric == "auc":
        return _placement_sums(labels, predicted)
    predicted_class = predicted.argmax(axis=1)
    if metric == "accuracy":
        return np.stack([labels.total(predicted_class == y), labels.total(ones)])
    return np.stack(
        [labels.total(predicted_class == y, y), labels.total(ones, y), labels.total(ones, predicted_class)]
    )


def metric_from_sums(metric: Metric, sums: Floats) -> Floats:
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
    """Each class's F1, from the sums of `f1_macro`."""
    return _ratio(2 * sums[0], sums[1] + sums[2])


def constant_prediction(y: Labels, weights: Floats | None = None) -> Floats:
    """The best prediction that ignores the inputs: the mean, or the class shares."""
    if y.regression:
        return np.array(np.average(y.values, weights=weights) if len(y.values) else 0.0)
    counts = np.bincount(y.values, weights, y.classes) + 1e-9
    return counts / counts.sum()


def squared_errors(y: Labels, predicted: Floats) -> Floats:
    """Each row's squared error, which for classes is its Brier score."""
    if y.regression:
        return (y.values - predicted) ** 2
    return (predicted**2).sum(axis=1) - 2 * predicted[np.arange(len(predicted)), y.values] + 1


def log_losses(y: Labels, predicted: Floats) -> Floats:
    return -np.log(np.maximum(predicted[np.arange(len(predicted)), y.values], 1e-6))


def confusion_matrix(labels: HeldOutLabels, predicted: Floats) -> Ints:
    """Row counts; true classes down, predicted ones across."""
    size = labels.y.classes
    return np.bincount(labels.y.values * size + predicted.argmax(axis=1), minlength=size**2).reshape(
        size, size
    )


def _ratio(above: Floats, below: Floats) -> Floats:
    return above / np.where(below > 0, below, 1)


def _placement_sums(labels: HeldOutLabels, predicted: Floats) -> Floats:
    """The sums for one-against-rest AUC. By DeLong's placements, AUC is to first order a sum over rows."""
    columns, counts = [], np.bincount(labels.y.values, minlength=labels.y.classes)
    for code in np.flatnonzero(counts >= min(_MIN_AUC_ROWS, counts.max())):
        inside = labels.y.values == code
        ranks = np.unique(predicted[:, code], return_inverse=True)[1]
        beats, beaten = (_share_below(ranks, labels.weights * side) for side in (~inside, inside))
        area = _ratio(labels.weights @ (beats * inside), labels.weights @ inside)
        terms = (beats * inside, inside, (1 - beaten - area) * ~inside, ~inside)
        columns.append(np.stack([labels.total(term) for term in terms]))
    return np.concatenate(columns, axis=2)


def _share_below(ranks: Ints, weights: Floats) -> Floats:
    at = np.bincount(ranks, weights)
    return _ratio(at.cumsum() - at / 2, at.sum())[ranks]
