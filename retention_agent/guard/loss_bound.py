"""Computes the loss bound: a one-sided confidence bound on how much worse one model scores than another."""

from functools import lru_cache
from math import sqrt
from statistics import NormalDist

import numpy as np

from retention_agent.features.matrix import Floats
from retention_agent.guard.metrics import (
    HeldOutLabels,
    block_sums,
    constant_prediction,
    log_losses,
    metric_from_sums,
    squared_errors,
)
from retention_agent.policy.model import Metric

_RESAMPLES = 1000


def loss_bound(
    metric: Metric, labels: HeldOutLabels, before: Floats, after: Floats, confidence: float
) -> float:
    """An upper bound on score(before) - score(after)."""
    z = NormalDist().inv_cdf(confidence)
    if metric == "accuracy":
        right = [predicted.argmax(axis=1) == labels.y.values for predicted in (before, after)]
        return _accuracy_bound(labels, right[0].astype(float) - right[1], z)
    sums = [block_sums(metric, labels, predicted) for predicted in (before, after)]
    loss = float(np.subtract(*(metric_from_sums(metric, part.sum(axis=1)) for part in sums)))
    losses = np.subtract(*(metric_from_sums(metric, bootstrap_totals(part)) for part in sums))
    # Each is too narrow somewhere: the percentile with few blocks, the normal one with skewed losses,
    # and both when the models happen to agree on every row.
    margins = np.quantile(losses, confidence) - loss, z * losses.std(), z**2 / (labels.units.max() + 1 + z**2)
    return loss + float(max(margins))


def beats_constant(labels: HeldOutLabels, predicted: Floats) -> bool:
    """Whether predictions beat the best constant one by two standard errors, in squared error or log loss."""
    y = labels.y
    constant = np.repeat(constant_prediction(y, labels.weights)[None], len(labels), axis=0)
    losses = (squared_errors,) if y.regression else (squared_errors, log_losses)
    gains = [labels.mean_and_error(loss(y, constant) - loss(y, predicted)) for loss in losses]
    return bool(y.values.min() < y.values.max()) and any(mean > 2 * error for mean, error in gains)


def bootstrap_totals(sums: Floats) -> Floats:
    """Bootstrap totals of block sums. The draws are fixed, so the results for two models are paired."""
    return _bootstrap_counts(sums.shape[1]) @ sums


def tango_upper_bound(lost: float, gained: float, rows: float, z: float) -> float:
    """The upper end of Tango's (1998) score interval for a difference of paired proportions."""
    low, high = (lost - gained) / rows, 1.0
    for _ in range(50):
        loss = (low + high) / 2
        slope = -lost - gained + (2 * rows - lost + gained) * loss
        gain = (sqrt(max(slope**2 + 8 * rows * gained * loss * (1 - loss), 0)) - slope) / (4 * rows)
        spread = sqrt(max(rows * (2 * gain + loss * (1 - loss)), 0))
        low, high = (low, loss) if rows * loss - lost + gained > z * spread else (loss, high)
    return float(high)


def _accuracy_bound(labels: HeldOutLabels, change: Floats, z: float) -> float:
    """Tango's bound on counts divided by the design effect, which is 1 for independent, equal rows."""
    weights = labels.weights
    lost, gained, total = weights[change > 0].sum(), weights[change < 0].sum(), weights.sum()
    moved, sizes = np.bincount(labels.units, weights * change), np.bincount(labels.units, weights)
    # One imagined row of a typical unit decides the effect where few real rows changed.
    effect = ((moved**2).sum() + (sizes**2).sum() / len(labels)) / (lost + gained + weights.mean())
    return tango_upper_bound(lost / effect, gained / effect, total / effect, z)


@lru_cache(maxsize=2)
def _bootstrap_counts(blocks: int) -> Floats:
    picks = np.random.default_rng(0).integers(blocks, size=(_RESAMPLES, blocks))
    return np.array([np.bincount(row, minlength=blocks) for row in picks], float)
