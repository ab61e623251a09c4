"""One-sided confidence bounds on the paired loss between two models."""

from functools import lru_cache
from math import sqrt
from statistics import NormalDist

import numpy as np

from retention_agent.features.matrix import Floats
from retention_agent.guard.metrics import Truth, block_sums, from_sums
from retention_agent.policy.model import Metric

_RESAMPLES = 1000
_SLOWING = 0.8
"""Each doubling of the data is taken to add this share of what the one before it added."""


def loss_bound(metric: Metric, truth: Truth, before: Floats, after: Floats, confidence: float) -> float:
    """An upper bound on score(before) - score(after)."""
    z = NormalDist().inv_cdf(confidence)
    if metric == "accuracy":
        right = [guess.argmax(axis=1) == truth.y.values for guess in (before, after)]
        return _accuracy_bound(truth, right[0].astype(float) - right[1], z)
    sums = [block_sums(metric, truth, guess) for guess in (before, after)]
    loss = float(np.subtract(*(from_sums(metric, part.sum(axis=1)) for part in sums)))
    losses = np.subtract(*(from_sums(metric, resample(part)) for part in sums))
    # Each is too narrow somewhere: the percentile with few blocks, the normal one with skewed losses,
    # and both when the models happen to agree on every row.
    margins = np.quantile(losses, confidence) - loss, z * losses.std(), z**2 / (truth.units.max() + 1 + z**2)
    return loss + float(max(margins))


def resample(sums: Floats) -> Floats:
    """Bootstrap totals of block sums. The draws are fixed, so the results for two models are paired."""
    return _draws(sums.shape[1]) @ sums


def tango(lost: float, gained: float, rows: float, z: float) -> float:
    """The upper end of Tango's (1998) score interval for a difference of paired proportions."""
    low, high = (lost - gained) / rows, 1.0
    for _ in range(50):
        loss = (low + high) / 2
        slope = -lost - gained + (2 * rows - lost + gained) * loss
        gain = (sqrt(max(slope**2 + 8 * rows * gained * loss * (1 - loss), 0)) - slope) / (4 * rows)
        spread = sqrt(max(rows * (2 * gain + loss * (1 - loss)), 0))
        low, high = (low, loss) if rows * loss - lost + gained > z * spread else (loss, high)
    return float(high)


def curve_gain(last_two_doublings: float, start: float, end: float) -> float:
    """What a model would gain between `start` and `end` times its data, from the last fourfold gain."""
    following = max(last_two_doublings, 0) * _SLOWING**2 / (1 + _SLOWING)
    first, last = (_SLOWING ** np.log2(max(times, 1)) for times in (start, end))
    return float(following * max(first - last, 0) / (1 - _SLOWING))


def _accuracy_bound(truth: Truth, change: Floats, z: float) -> float:
    """Counts are divided by the design effect, which is 1 for independent rows of equal weight."""
    weights = truth.weights
    lost, gained, total = weights[change > 0].sum(), weights[change < 0].sum(), weights.sum()
    moved, sizes = np.bincount(truth.units, weights * change), np.bincount(truth.units, weights)
    # One imagined row of a typical unit decides the effect where few real rows changed.
    effect = ((moved**2).sum() + (sizes**2).sum() / len(truth)) / (lost + gained + weights.mean())
    return tango(lost / effect, gained / effect, total / effect, z)


@lru_cache(maxsize=2)
def _draws(blocks: int) -> Floats:
    picks = np.random.default_rng(0).integers(blocks, size=(_RESAMPLES, blocks))
    return np.array([np.bincount(row, minlength=blocks) for row in picks], float)
