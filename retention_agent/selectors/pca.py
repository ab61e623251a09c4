"""Principal components: columns that add little to them, or rows that they rebuild badly."""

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
    """Forgets redundant columns, then those with least weight in the leading components; or rows by
    their reconstruction error (Vasani et al. 2022). Without `fraction`, only redundant columns go."""

    selector: Literal["pca"] = "pca"
    axis: Literal["rows", "columns"] = "columns"
    components: Annotated[int, Field(ge=1)] | None = None
    """The number of leading components. Default: those that carry more variance than noise would."""
    redundancy: Share = 0.95
    """A column is redundant when the columns that stay explain this share of its variance."""
    drop: Literal["outliers", "typical"] = "outliers"
    """For rows: whether the worst or the best reconstructed go first."""

    def has_rule(self) -> bool:
        return self.axis == "columns"

    @model_validator(mode="after")
    def _drop_is_for_rows(self) -> Self:
        if self.drop == "typical" and self.axis == "columns":
            raise ValueError("`drop: typical` chooses among rows: add `axis: rows`")
        return self

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        sample = x if len(x) <= _SAMPLE_ROWS else x.rows(subsample(len(x), _SAMPLE_ROWS, context.seed))
        dense = Dense.fit(sample, context.scale, category_width(x, 8, context.memory // 8))
        mean, covariance = _covariance(dense, sample, trim=self.axis == "rows")
        variances, directions = np.linalg.eigh(covariance)
        variances, directions = np.maximum(variances[::-1], 0), directions[:, ::-1]
        count = self.components or _above_noise(
            variances, dense.per_column(covariance.diagonal()), len(sample)
        )
        if self.axis == "rows":
            count = max(0, min(count, dense.width - 1))  # with all of them, every error would be zero
        details = {"explained_variance_ratio": variances[:count] / (variances.sum() or 1)}
        if self.axis == "columns":
            weights = dense.per_column(directions[:, :count] ** 2 @ variances[:count])
            return Fit(columns=self._columns(x, dense, covariance, weights), details=details)
        sign = 1 if self.drop == "outliers" else -1
        scorer = _Error(dense, mean, np.ascontiguousarray(directions[:, :count], np.float32), sign)
        return Fit(rows=scorer(x, y), scorer=scorer, details=details)

    def _columns(self, x: Matrix, dense: Dense, covariance: Floats, weights: Floats) -> Scores:
        """Take the columns by weight, and test each against those before it (a Cholesky factorisation)."""
        weights = np.round(weights / (weights.max(initial=0) or 1), 5)
        scores, redundant = 1 - weights, np.zeros(len(weights), bool)
        order = np.lexsort((-weights, np.array([f.forgettable for f in x.features])))
        places = np.argsort(np.argsort(order)[dense.source], kind="stable")
        ends = np.cumsum(np.bincount(dense.source, minlength=len(order))[order]).tolist()
        # In that order, a coordinate's row of the factor is needed only from its own place on.
        ordered = covariance[places][:, places]
        variances, left = ordered.diagonal().tolist(), ordered.diagonal().copy()
        factor, rank = np.zeros_like(ordered), 0
        for column, start, end in zip(order.tolist(), [0, *ends], ends, strict=False):
            variance = sum(variances[start:end])
            explained = 1 - sum(left[start:end].tolist()) / variance if variance > 0 else 1.0
            if explained >= self.redundancy - 1e-6 and x.features[column].forgettable:
                scores[column], redundant[column] = 1 + explained, True
                continue
            for i in range(start, end):
                if left[i] > 1e-4 * variances[i] > 0:
                    row = (ordered[i, i:] - factor[:rank, i] @ factor[:rank, i:]) * left[i] ** -0.5
                    factor[rank, i:], rank = row, rank + 1
                    left[i:] -= row * row
        # What the sample shows as constant may vary in a few of the other rows.
        for column in np.flatnonzero(dense.per_column(covariance.diagonal()) <= 0):
            redundant[column] &= len(np.unique(x.values[:, column])) <= 1
        return Scores(scores, redundant)


@dataclass(frozen=True)
class _Error:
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
    """With `trim`, of all but the farthest rows, which would otherwise get a component of their own."""
    total, products, count = np.zeros(dense.width), np.zeros((dense.width, dense.width)), 0
    origin = np.zeros(dense.width, np.float32)
    for rows, points in dense.blocks(x):
        if not dense.scale:
            if not rows.start:
                origin = points.mean(axis=0, dtype=np.float64).astype(np.float32)
            points -= origin
        if trim:
            reach = np.einsum("ij,ij->i", points, points)  # from the mean
            points = points[reach <= np.quantile(reach, 0.95, method="higher")]
        total += np.ones(len(points), np.float32) @ points
        products += points.T @ points
        count += len(points)
    mean = total / max(1, count)
    return (origin + mean).astype(np.float32), products / max(1, count) - np.outer(mean, mean)


def _above_noise(variances: Floats, by_column: Floats, rows: int) -> int:
    """Independent columns give no eigenvalue above the Marchenko-Pastur edge."""
    typical = by_column.sum() / max(1, np.count_nonzero(by_column))
    edge = typical * (1 + np.sqrt(len(variances) / max(1, rows))) ** 2
    return max(1, int((variances > edge).sum()))
