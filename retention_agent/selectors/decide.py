"""Scores to decisions, with the safeguards that hold for every selector."""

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
    """A decision on a sample, in a form that applies to other rows. It can be pickled."""

    score: float | None
    """Rows above it go. None for the method's own rule."""
    tie_share: float = 0.0
    """The share that goes of the rows with exactly that score."""
    spared: tuple[int, ...] = ()
    """Classes so rare in the sample that all their rows stay."""

    def apply(self, scores: Scores, y: Labels | None, seed: int = 0) -> Mask:
        """Which of these rows to forget. Pass a different seed for each batch."""
        if self.score is None:
            forget = _rejected(scores)
        else:
            drawn = np.random.default_rng(seed).random(len(scores.values)) < self.tie_share
            forget = (scores.values > self.score) | ((scores.values == self.score) & drawn)
        forget = forget & _judged(scores, y)
        return forget if y is None else forget & ~np.isin(y.values, self.spared)


@dataclass(frozen=True)
class RowDecision:
    forget: Mask
    threshold: Threshold


def rank_rows(scores: Scores, y: Labels | None, eligible: Mask | None = None, seed: int = 0) -> Ints:
    """The rows that may go, worst first, with ties in a seeded order. Any prefix of it is safe to take.

    Rows that are not eligible are taken to stay, and so count towards their class's floor.
    """
    may_go = _judged(scores, y) if eligible is None else _judged(scores, y) & eligible
    return _above_floor(_worst_first(scores, may_go, seed), y)


def decide_rows(
    scores: Scores, y: Labels | None, fraction: float | None, eligible: Mask | None = None, seed: int = 0
) -> RowDecision:
    """Forget `fraction` of the eligible rows as far as the safeguards allow, or what the rule rejects."""
    eligible = np.ones(len(scores.values), bool) if eligible is None else eligible
    spared = () if y is None or y.regression else tuple(np.flatnonzero(_sizes(y) <= CLASS_FLOOR).tolist())
    forget = np.zeros(len(eligible), bool)
    if fraction is None:
        forget[rank_rows(scores, y, eligible & _rejected(scores), seed)] = True
        return RowDecision(forget, Threshold(None, spared=spared))
    taken = _first(scores, y, eligible, seed, _count(fraction, int(eligible.sum())))
    if not len(taken):
        return RowDecision(forget, Threshold(np.inf))
    forget[taken] = True
    last = scores.values[taken[-1]]
    tied = (scores.values == last) & eligible & _judged(scores, y)
    return RowDecision(forget, Threshold(float(last), float(forget[tied].mean()), spared))


def rank_columns(scores: Scores, features: Sequence[Feature], seed: int = 0) -> Ints:
    """The columns that may go, worst first. Any prefix of it leaves a model an input."""
    forgettable = np.array([feature.forgettable for feature in features], bool)
    return _worst_first(scores, forgettable & ~np.isnan(scores.values), seed)[: len(features) - 1]


def decide_columns(
    scores: Scores, features: Sequence[Feature], fraction: float | None, seed: int = 0
) -> Mask:
    """Forget `fraction` of the input columns, as far as they are forgettable, or what the rule rejects."""
    order = rank_columns(scores, features, seed)
    taken = order[_rejected(scores)[order]] if fraction is None else order[: _count(fraction, len(features))]
    return np.isin(np.arange(len(features)), taken)


def _first(scores: Scores, y: Labels | None, eligible: Mask, seed: int, count: int) -> Ints:
    """As many rows as `count`, worst first. Only those that can be among them are sorted."""
    candidates = scores.values[eligible & _judged(scores, y)]
    if 0 < count < len(candidates):
        cut = np.partition(candidates, -count)[-count]
        taken = rank_rows(scores, y, eligible & (scores.values >= cut), seed)
        if len(taken) >= count:  # else a class's floor has spared some
            return taken[:count]
    return rank_rows(scores, y, eligible, seed)[:count]


def _count(fraction: float, total: int) -> int:
    return int(fraction * total + 0.5)


def _rejected(scores: Scores) -> Mask:
    if scores.rejected is None:
        raise UsageError("the selector has no rule for how much to forget: add `fraction`, such as 0.25")
    return scores.rejected


def _judged(scores: Scores, y: Labels | None) -> Mask:
    """A score of NaN means that the method could not judge the row."""
    scored = ~np.isnan(scores.values)
    return scored if y is None or scores.judges_unlabelled else scored & y.known


def _worst_first(scores: Scores, among: Mask, seed: int) -> Ints:
    # Shuffling them all gives tied items the same order whichever are asked for.
    shuffled = np.random.default_rng(seed).permutation(len(among))
    shuffled = shuffled[among[shuffled]]
    return shuffled[np.argsort(-scores.values[shuffled].astype(np.float64), kind="stable")]


def _sizes(y: Labels) -> Ints:
    return np.bincount(y.values[y.known], minlength=y.classes)


def _above_floor(order: Ints, y: Labels | None) -> Ints:
    """`order` without the last rows of each class that would leave it too few."""
    if y is None or y.regression:
        return order
    allowed = np.append(_sizes(y) - CLASS_FLOOR, len(order))  # the last entry serves code -1
    codes = y.values[order]
    return order[rank_within(codes) < allowed[codes]]


def rank_within(groups: Ints) -> Ints:
    """For each item, how many earlier items are in its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
