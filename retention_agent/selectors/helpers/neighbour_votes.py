"""What a row's labelled neighbours say about it: shared by the editing and condensing selectors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.base import Context, Scores

REGRESSION_NEIGHBOURS = 9
"""A standard deviation needs more neighbours than a vote does."""

_BLOCK_VALUES = 4_000_000


@dataclass(frozen=True)
class Vicinity:
    """Some rows' labels, beside those of their neighbours, nearest first."""

    own: Labels
    theirs: np.ndarray
    votes: Floats
    """Each neighbour's say. A row's add up to 1."""
    least_spread: float

    def agreement(self) -> Floats:
        return np.where(self.theirs == self.own.values[:, None], self.votes, 0).sum(axis=1).round(9)

    def outvoted(self) -> Mask:
        """A k-NN classifier gets the row wrong. A tie goes to the first class, as in scikit-learn."""
        agreement = self.agreement()
        lost = np.zeros(len(agreement), bool)
        close = np.flatnonzero(agreement <= 0.5)
        theirs, own, mine = self.theirs[close], self.own.values[close], agreement[close]
        for rival in theirs.T:
            support = np.where(theirs == rival[:, None], self.votes[close], 0).sum(axis=1).round(9)
            lost[close] |= (support > mine) | ((support == mine) & (rival < own))
        return lost

    def spread(self) -> Floats:
        """The neighbours' standard deviation, with a floor for neighbours that all agree."""
        variance = (self.votes * (self.theirs - self._mean()[:, None]) ** 2).sum(axis=1)
        return np.maximum(np.sqrt(variance), self.least_spread)

    def surprise(self) -> Floats:
        """The residual, in the neighbours' standard deviations."""
        return np.abs(self.own.values - self._mean()) / self.spread()

    def _mean(self) -> Floats:
        return (self.votes * self.theirs).sum(axis=1)


Verdict = Callable[[Vicinity], tuple[Floats, Mask]]
"""Scores, and which rows the method's rule rejects."""


@dataclass(frozen=True)
class Reference:
    """Labelled points to consult. It can be pickled."""

    neighbours: Neighbours
    labels: Labels
    k: int
    by_distance: bool = False

    def around(self, points: Floats, y: Labels) -> Vicinity:
        return self._vicinity(y, *self.neighbours.query(points, self.k))

    def within(self, rows: slice = slice(None)) -> Vicinity:
        """Around the reference's own points, each left out in turn."""
        return self._vicinity(self.labels.rows(rows), *self.neighbours.own(self.k, rows))

    def _vicinity(self, own: Labels, distances: Floats, found: Ints) -> Vicinity:
        votes = 1 / np.maximum(distances, 1e-12, dtype=float) if self.by_distance else np.ones(found.shape)
        votes /= votes.sum(axis=1, keepdims=True)
        least = least_spread(self.labels.values) if own.regression else 0.0
        return Vicinity(own, self.labels.values[found], votes, least)


@dataclass(frozen=True)
class Panel:
    """Scores rows by a verdict on their vicinity. As a scorer, it takes rows that it has not seen."""

    dense: Dense
    reference: Reference
    verdict: Verdict
    stretch: Floats | None = None
    """A weight for each coordinate."""

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        return self.score(x, y, np.empty(0, int))

    def score(self, x: Matrix, y: Labels | None, members: Ints) -> Scores:
        """`members` are the rows of `x` that make up the reference, if any do."""
        values, rejected = np.full(len(x), np.nan), np.zeros(len(x), bool)
        if y is None or len(self.reference.neighbours) < 1 + bool(len(members)):
            return Scores(values, rejected)
        step = max(1, _BLOCK_VALUES // (self.dense.width + 12 * self.reference.k))
        for start in range(0, len(members), step):
            block = slice(start, start + step)
            values[members[block]], rejected[members[block]] = self.verdict(self.reference.within(block))
        others = np.flatnonzero(y.known & np.isnan(values))
        for start in range(0, len(others), step):
            rows = others[start : start + step]
            points = self.dense.transform(x.rows(rows))
            points = points if self.stretch is None else points * self.stretch
            values[rows], rejected[rows] = self.verdict(self.reference.around(points, y.rows(rows)))
        return Scores(values, rejected)


def affordable(rows: Ints, dense: Dense, context: Context) -> Ints:
    """As many of `rows` as memory allows a search over, which holds a few copies of their coordinates."""
    return rows[subsample(len(rows), max(100, context.memory // (20 * dense.width + 100)), context.seed)]


def least_spread(targets: Floats) -> float:
    """A hundredth of the targets' range, without their tails."""
    some = targets[:: max(1, len(targets) // 10_000)]
    low, high = np.quantile(some, [0.1, 0.9])
    return float(high - low or np.ptp(some) or 1) / 100
