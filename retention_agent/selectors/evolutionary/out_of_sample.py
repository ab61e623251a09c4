"""Scores for rows that took no part in the evolution."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix, subsample
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.base import Scores
from retention_agent.selectors.evolutionary.columns import weighted

_REMEMBERED = 10_000


@dataclass(frozen=True)
class Lookalike:
    """A row takes the score of the most similar fitted row of its class, so new rows are thinned alike."""

    dense: Dense
    genes: Ints
    """Of the columns."""
    groups: dict[int, tuple[Neighbours, Floats]]

    @classmethod
    def fit(cls, dense: Dense, genes: Ints, points: Floats, y: Labels, scores: Floats) -> "Lookalike":
        groups, codes = {}, _groups(y)
        for code in np.unique(codes):
            rows = np.flatnonzero(codes == code)
            rows = rows[subsample(len(rows), max(100, _REMEMBERED * len(rows) // len(codes)))]
            fitted = Neighbours(points[rows])
            groups[int(code)] = fitted, _calibrated(fitted, scores[rows])
        return cls(dense, genes, groups)

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        values = np.full(len(x), np.nan)
        codes = np.full(len(x), -1) if y is None else _groups(y)
        for code, (fitted, scores) in self.groups.items():
            rows = np.flatnonzero(codes == code)
            points = weighted(self.dense.transform(x.rows(rows)), self.dense.source, self.genes)
            values[rows] = scores[fitted.query(points, 1)[1][:, 0]]
        return Scores(values, values > 0)


def _calibrated(fitted: Neighbours, scores: Floats) -> Floats:
    """Kept rows are central, and so the nearest to more than their share of rows. This undoes that."""
    order = np.argsort(scores)
    drawn = np.bincount(fitted.own(1)[1].ravel(), minlength=len(scores))[order]
    calibrated = np.empty(len(scores))
    calibrated[order] = scores[order][np.minimum(np.cumsum(drawn) - drawn // 2, len(scores) - 1)]
    return calibrated


def _groups(y: Labels) -> Ints:
    return np.where(y.known, 0, -1) if y.regression else y.values
