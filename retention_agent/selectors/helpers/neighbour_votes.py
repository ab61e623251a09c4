"""Scores rows by the labels of their nearest neighbours, for the editing and condensing selectors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, slices, subsample
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.base import Context, Scores

REGRESSION_NEIGHBOURS = 9
"""The default k in regression. A standard deviation needs more neighbours than a vote does."""

_BLOCK_VALUES = 4_000_000


@dataclass(frozen=True)
class Neighbourhood:
    """The labels of some rows, and those of each row's neighbours, nearest first."""

    labels: Labels
    neighbour_labels: np.ndarray
    weights: Floats
    """The weight of each neighbour's vote. A row's weights add up to 1."""
    min_spread: float

    def agreement(self) -> Floats:
        """The share of the votes that goes to each row's own class."""
        return self._vote_share(self.labels.values, slice(None))

    def outvoted(self) -> Mask:
        """Which rows k-NN misclassifies. A tie goes to the first class, as in scikit-learn."""
        agreement = self.agreement()
        outvoted = np.zeros(len(agreement), bool)
        contested = np.flatnonzero(agreement <= 0.5)
        own_class, own_share = self.labels.values[contested], agreement[contested]
        for other_class in self.neighbour_labels[contested].T:
            share = self._vote_share(other_class, contested)
            outvoted[contested] |= (share > own_share) | ((share == own_share) & (other_class < own_class))
        return outvoted

    def standard_deviation(self) -> Floats:
        """The standard deviation of the neighbours' targets, but at least `min_spread`."""
        variance = (self.weights * (self.neighbour_labels - self._mean()[:, None]) ** 2).sum(axis=1)
        return np.maximum(np.sqrt(variance), self.min_spread)

    def standardised_residual(self) -> Floats:
        """Each target's distance from its neighbours' mean, in their standard deviations."""
        return np.abs(self.labels.values - self._mean()) / self.standard_deviation()

    def _vote_share(self, classes: Ints, rows: Ints | slice) -> Floats:
        votes = np.where(self.neighbour_labels[rows] == classes[:, None], self.weights[rows], 0)
        return votes.sum(axis=1).round(9)

    def _mean(self) -> Floats:
        return (self.weights * self.neighbour_labels).sum(axis=1)


ScoringRule = Callable[[Neighbourhood], tuple[Floats, Mask]]
"""Returns the rows' scores, and which rows the selector's own rule rejects."""


@dataclass(frozen=True)
class ReferenceSet:
    """The labelled points among which neighbours are found. It can be pickled."""

    neighbours: Neighbours
    labels: Labels
    k: int
    by_distance: bool = False

    def query(self, points: Floats, y: Labels) -> Neighbourhood:
        """The neighbourhoods of other points, whose labels are `y`."""
        return self._neighbourhood(y, *self.neighbours.query(points, self.k))

    def leave_one_out(self, rows: slice = slice(None)) -> Neighbourhood:
        """The neighbourhoods of the set's own points, each without the point itself."""
        return self._neighbourhood(self.labels.rows(rows), *self.neighbours.own(self.k, rows))

    def _neighbourhood(self, labels: Labels, distances: Floats, found: Ints) -> Neighbourhood:
        weights = 1 / np.maximum(distances, 1e-12, dtype=float) if self.by_distance else np.ones(found.shape)
        weights /= weights.sum(axis=1, keepdims=True)
        floor = _min_spread(self.labels.values) if labels.regression else 0.0
        return Neighbourhood(labels, self.labels.values[found], weights, floor)


@dataclass(frozen=True)
class NeighbourScorer:
    """Scores rows by applying `rule` to their neighbourhoods. Calling it scores unseen rows."""

    dense: Dense
    reference: ReferenceSet
    rule: ScoringRule
    coordinate_weights: Floats | None = None

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        return self.score(x, y, np.empty(0, int))

    def score(self, x: Matrix, y: Labels | None, reference_rows: Ints) -> Scores:
        """Score the labelled rows. `reference_rows` are those of `x` that make up the reference set."""
        values, rejected = np.full(len(x), np.nan), np.zeros(len(x), bool)
        if y is None or len(self.reference.neighbours) < 1 + bool(len(reference_rows)):
            return Scores(values, rejected)
        step = max(1, _BLOCK_VALUES // (self.dense.width + 12 * self.reference.k))
        for block in slices(len(reference_rows), step):
            rows = reference_rows[block]
            values[rows], rejected[rows] = self.rule(self.reference.leave_one_out(block))
        others = np.flatnonzero(y.known & np.isnan(values))
        for rows in (others[block] for block in slices(len(others), step)):
            points = self.dense.transform(x.rows(rows))
            points = points if self.coordinate_weights is None else points * self.coordinate_weights
            values[rows], rejected[rows] = self.rule(self.reference.query(points, y.rows(rows)))
        return Scores(values, rejected)


def default_k(y: Labels) -> int:
    return REGRESSION_NEIGHBOURS if y.regression else 3


def sample_within_memory(rows: Ints, dense: Dense, context: Context) -> Ints:
    """As many of `rows` as a search can hold in memory, with a few copies of their coordinates."""
    return rows[subsample(len(rows), max(100, context.memory // (20 * dense.width + 100)), context.seed)]


def _min_spread(targets: Floats) -> float:
    """A hundredth of the range between the targets' 10th and 90th percentiles."""
    sample = targets[:: max(1, len(targets) // 10_000)]
    low, high = np.quantile(sample, [0.1, 0.9])
    return float(high - low or np.ptp(sample) or 1) / 100
