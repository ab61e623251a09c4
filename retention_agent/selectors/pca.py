"""Principal component analysis, to find redundant columns or badly reconstructed rows."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from retention_agent.features.dense import Dense, category_width
from retention_agent.features.matrix import Floats, Labels, Matrix, subsample
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector

_SAMPLE_ROWS = 20_000


class Pca(Selector):
    """Forgets columns or rows by principal component analysis (after Vasani et al. 2022).

    Redundant columns go first, then those with the least weight in the leading components. Without
    `fraction`, only the redundant ones go. Rows are ranked by their reconstruction error, and need
    `fraction`.
    """

    selector: Literal["pca"] = "pca"
    axis: Literal["rows", "columns"] = "columns"
    components: Annotated[int, Field(ge=1)] | None = None
    """The number of leading components. Default: those that carry more variance than noise would."""
    redundancy: Share = 0.95
    """A column is redundant when the columns that stay explain this share of its variance."""
    drop: Literal["outliers", "typical"] = "outliers"
    """For rows: `outliers` forgets the worst reconstructed first, and `typical` the best."""

    def has_rule(self) -> bool:
        return self.axis == "columns"

    @model_validator(mode="after")
    def _check_drop_axis(self) -> Self:
        if self.drop == "typical" and self.axis == "columns":
            raise ValueError("`drop: typical` chooses among rows: add `axis: rows`")
        return self

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        sample = x if len(x) <= _SAMPLE_ROWS else x.rows(subsample(len(x), _SAMPLE_ROWS, context.seed))
        dense = Dense.fit(sample, context.scale, category_width(x, 8, context.memory // 8))
        mean, covariance = _covariance(dense, sample, trim=self.axis == "rows")
        variances, directions = np.linalg.eigh(covariance)
        variances, directions = np.maximum(variances[::-1], 0), directions[:, ::-1]
        count = self.components or _count_components(
            variances, dense.per_column(covariance.diagonal()), len(sample)
        )
        if self.axis == "rows":
            count = max(0, min(count, dense.width - 1))  # with all of them, every error would be zero
        details = {"explained_variance_ratio": variances[:count] / (variances.sum() or 1)}
        if self.axis == "columns":
            weights = dense.per_column(directions[:, :count] ** 2 @ variances[:count])
            return Fit(columns=self._score_columns(x, dense, covariance, weights), details=details)
        sign = 1 if self.drop == "outliers" else -1
        scorer = _ReconstructionScorer(
            dense, mean, np.ascontiguousarray(directions[:, :count], np.float32), sign
        )
        return Fit(rows=scorer(x, y), scorer=scorer, details=details)

    def _score_columns(self, x: Matrix, dense: Dense, covariance: Floats, weights: Floats) -> Scores:
        """Score the columns by weight, and reject each that the kept columns before it explain.

        The explained variance comes from an incremental Cholesky factorisation of the covariance.
        """
        weights = np.round(weights / (weights.max(initial=0) or 1), 5)
        scores, redundant = 1 - weights, np.zeros(len(weights), bool)
        order = np.lexsort((-weights, x.forgettable))
        positions = np.argsort(np.argsort(order)[dense.source], kind="stable")
        ends = np.cumsum(np.bincount(dense.source, minlength=len(order))[order]).tolist()
        # In that order, a coordinate's row of the factor is needed only from its own place on.
        ordered = covariance[positions][:, positions]
        variances, residual = ordered.diagonal().tolist(), ordered.diagonal().copy()
        factor, rank = np.zeros_like(ordered), 0
        for column, start, end in zip(order.tolist(), [0, *ends], ends, strict=False):
            variance = sum(variances[start:end])
            explained = 1 - sum(residual[start:end].tolist()) / variance if variance > 0 else 1.0
            if explained >= self.redundancy - 1e-6 and x.features[column].forgettable:
                scores[column], redundant[column] = 1 + explained, True
                continue
            for i in range(start, end):
                if residual[i] > 1e-4 * variances[i] > 0:
                    row = (ordered[i, i:] - factor[:rank, i] @ factor[:rank, i:]) * residual[i] ** -0.5
                    factor[rank, i:], rank = row, rank + 1
                    residual[i:] -= row * row
        # What the sample shows as constant may vary in a few of the other rows.
        for column in np.flatnonzero(dense.per_column(covariance.diagonal()) <= 0):
            redundant[column] &= len(np.unique(x.values[:, column])) <= 1
        return Scores(scores, redundant)


@dataclass(frozen=True)
class _ReconstructionScorer:
    """Scores rows by their squared distance from the leading components, times `sign`."""

    dense: Dense
    mean: Floats
    directions: Floats
    sign: int

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        errors = np.empty(len(x))
        for rows, points in self.dense.blocks(x):
            points -= self.mean
            points -= np.dot(points @ self.directions, self.directions.T)
            errors[rows] = np.einsum("ij,ij->i", points, points)
        return Scores(self.sign * errors)


def _covariance(dense: Dense, x: Matrix, trim: bool) -> tuple[Floats, Floats]:
    """The mean and the covariance of the coordinates.

    `trim` leaves out the farthest 5% of the rows, which could otherwise get a component of their own.
    """
    total, products, count = np.zeros(dense.width), np.zeros((dense.width, dense.width)), 0
    origin = np.zeros(dense.width, np.float32)
    for rows, points in dense.blocks(x):
        if not dense.scale:
            if not rows.start:
                origin = points.mean(axis=0, dtype=np.float64).astype(np.float32)
            points -= origin
        if trim:
            squared_norms = np.einsum("ij,ij->i", points, points)  # from the mean
            points = points[squared_norms <= np.quantile(squared_norms, 0.95, method="higher")]
        total += np.ones(len(points), np.float32) @ points
        products += points.T @ points
        count += len(points)
    mean = total / max(1, count)
    return (origin + mean).astype(np.float32), products / max(1, count) - np.outer(mean, mean)


def _count_components(variances: Floats, by_column: Floats, rows: int) -> int:
    """The number of eigenvalues above the Marchenko-Pastur edge, which noise stays under; at least 1."""
    typical = by_column.sum() / max(1, np.count_nonzero(by_column))
    edge = typical * (1 + np.sqrt(len(variances) / max(1, rows))) ** 2
    return max(1, int((variances > edge).sum()))
