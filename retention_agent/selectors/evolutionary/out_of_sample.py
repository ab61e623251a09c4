"""Scores for rows that took no part in the evolution."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix, subsample
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.base import Scores
from retention_agent.selectors.evolutionary.columns import weight_coordinates

_MAX_STORED_ROWS = 10_000


@dataclass(frozen=True)
class NearestRowScorer:
    """Gives a row the score of the nearest fitted row of its class, so unseen rows are thinned alike."""

    dense: Dense
    genes: Ints
    """The columns' genes."""
    groups: dict[int, tuple[Neighbours, Floats]]
    """For each class, a search over its fitted rows, and their scores. Regression has one group."""

    @classmethod
    def fit(cls, dense: Dense, genes: Ints, points: Floats, y: Labels, scores: Floats) -> "NearestRowScorer":
        groups, codes = {}, _group_codes(y)
        for code in np.unique(codes):
            rows = np.flatnonzero(codes == code)
            rows = rows[subsample(len(rows), max(100, _MAX_STORED_ROWS * len(rows) // len(codes)))]
            index = Neighbours(points[rows])
            groups[int(code)] = index, _calibrate(index, scores[rows])
        return cls(dense, genes, groups)

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        values = np.full(len(x), np.nan)
        codes = np.full(len(x), -1) if y is None else _group_codes(y)
        for code, (index, scores) in self.groups.items():
            rows = np.flatnonzero(codes == code)
            points = weight_coordinates(self.dense.transform(x.rows(rows)), self.dense.source, self.genes)
            values[rows] = scores[index.query(points, 1)[1][:, 0]]
        return Scores(values, values > 0)


def _calibrate(index: Neighbours, scores: Floats) -> Floats:
    """Adjust the scores so that unseen rows get the same distribution as the fitted ones.

    Kept rows are central, and so are the nearest to more than their share of rows.
    """
    order = np.argsort(scores)
    times_nearest = np.bincount(index.own(1)[1].ravel(), minlength=len(scores))[order]
    calibrated = np.empty(len(scores))
    ranks = np.minimum(np.cumsum(times_nearest) - times_nearest // 2, len(scores) - 1)
    calibrated[order] = scores[order][ranks]
    return calibrated


def _group_codes(y: Labels) -> Ints:
    return np.where(y.known, 0, -1) if y.regression else y.values
