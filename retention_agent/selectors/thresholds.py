"""Turns scores into the rows or columns to forget, with the safeguards that hold for every selector."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Feature, Ints, Labels, Mask
from retention_agent.selectors.base import Scores

CLASS_FLOOR = 5
"""Every class keeps this many rows, or all it has."""


@dataclass(frozen=True)
class Threshold:
    """A cut-off that was found on a sample and applies to other rows. It can be pickled."""

    score: float | None
    """Rows with a higher score are forgotten. None means that the selector's own rule decides."""
    tie_share: float = 0.0
    """The share to forget of the rows with exactly that score."""
    rare_classes: tuple[int, ...] = ()
    """Classes so rare in the sample that all their rows stay."""

    def apply(self, scores: Scores, y: Labels | None, seed: int = 0) -> Mask:
        """Which of these rows to forget. Pass a different seed for each batch."""
        if self.score is None:
            forget = _rejected(scores)
        else:
            tie_breaks = np.random.default_rng(seed).random(len(scores.values)) < self.tie_share
            forget = (scores.values > self.score) | ((scores.values == self.score) & tie_breaks)
        forget = forget & _scored_rows(scores, y)
        return forget if y is None else forget & ~np.isin(y.values, self.rare_classes)


@dataclass(frozen=True)
class RowDecision:
    """The sample's rows to forget, and the threshold that does the same to other rows."""

    forget: Mask
    threshold: Threshold


def rank_rows(scores: Scores, y: Labels | None, eligible: Mask | None = None, seed: int = 0) -> Ints:
    """The rows that may be forgotten, worst first, with ties in a seeded order.

    Any prefix leaves each class its `CLASS_FLOOR` rows. Rows that are not eligible stay, and count
    towards it.
    """
    candidates = _scored_rows(scores, y) if eligible is None else _scored_rows(scores, y) & eligible
    return _apply_class_floor(_worst_first(scores, candidates, seed), y)


def decide_rows(
    scores: Scores, y: Labels | None, fraction: float | None, eligible: Mask | None = None, seed: int = 0
) -> RowDecision:
    """Forget `fraction` of the eligible rows as far as the safeguards allow, or what the rule rejects."""
    eligible = np.ones(len(scores.values), bool) if eligible is None else eligible
    rare = [] if y is None or y.regression else np.flatnonzero(_class_sizes(y) <= CLASS_FLOOR).tolist()
    forget = np.zeros(len(eligible), bool)
    if fraction is None:
        forget[rank_rows(scores, y, eligible & _rejected(scores), seed)] = True
        return RowDecision(forget, Threshold(None, rare_classes=tuple(rare)))
    worst = _worst_rows(scores, y, eligible, seed, _share_of(fraction, int(eligible.sum())))
    if not len(worst):
        return RowDecision(forget, Threshold(np.inf))
    forget[worst] = True
    last = scores.values[worst[-1]]
    tied = (scores.values == last) & eligible & _scored_rows(scores, y)
    return RowDecision(forget, Threshold(float(last), float(forget[tied].mean()), tuple(rare)))


def rank_columns(scores: Scores, features: Sequence[Feature], seed: int = 0) -> Ints:
    """The columns that may be forgotten, worst first. At least one input column is left out."""
    forgettable = np.array([feature.forgettable for feature in features], bool)
    return _worst_first(scores, forgettable & ~np.isnan(scores.values), seed)[: len(features) - 1]


def decide_columns(
    scores: Scores, features: Sequence[Feature], fraction: float | None, seed: int = 0
) -> Mask:
    """Forget `fraction` of the input columns, as far as they are forgettable, or what the rule rejects."""
    order = rank_columns(scores, features, seed)
    count = len(features)
    worst = order[_rejected(scores)[order]] if fraction is None else order[: _share_of(fraction, count)]
    return np.isin(np.arange(count), worst)


def _worst_rows(scores: Scores, y: Labels | None, eligible: Mask, seed: int, count: int) -> Ints:
    """The first `count` rows of `rank_rows`. Sorting only those makes `pca` up to twice as fast."""
    candidates = scores.values[eligible & _scored_rows(scores, y)]
    if 0 < count < len(candidates):
        cut = np.partition(candidates, -count)[-count]
        worst = rank_rows(scores, y, eligible & (scores.values >= cut), seed)
        if len(worst) >= count:  # else the class floor removed some
            return worst[:count]
    return rank_rows(scores, y, eligible, seed)[:count]


def _share_of(fraction: float, total: int) -> int:
    return int(fraction * total + 0.5)


def _rejected(scores: Scores) -> Mask:
    if scores.rejected is None:
        raise UsageError("the selector has no rule for how much to forget: add `fraction`, such as 0.25")
    return scores.rejected


def _scored_rows(scores: Scores, y: Labels | None) -> Mask:
    """The rows with a score that is not NaN, and with a label unless the selector needs none."""
    scored = ~np.isnan(scores.values)
    return scored if y is None or scores.judges_unlabelled else scored & y.known


def _worst_first(scores: Scores, among: Mask, seed: int) -> Ints:
    # Shuffling them all gives tied items the same order whichever are asked for.
    shuffled = np.random.default_rng(seed).permutation(len(among))
    shuffled = shuffled[among[shuffled]]
    return shuffled[np.argsort(-scores.values[shuffled].astype(np.float64), kind="stable")]


def _class_sizes(y: Labels) -> Ints:
    return np.bincount(y.values[y.known], minlength=y.classes)


def _apply_class_floor(order: Ints, y: Labels | None) -> Ints:
    """Remove from `order` the last rows of each class that would leave it under `CLASS_FLOOR`."""
    if y is None or y.regression:
        return order
    allowed = np.append(_class_sizes(y) - CLASS_FLOOR, len(order))  # the last entry serves code -1
    codes = y.values[order]
    return order[rank_within(codes) < allowed[codes]]


def rank_within(groups: Ints) -> Ints:
    """For each item, how many earlier items are in its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
