"""The base class of `lasso` and `ridge`: penalised least squares with a cross-validated penalty."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense, category_width
from retention_agent.features.matrix import Floats, Labels, Matrix, subsample
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.abstain import abstain

_SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class Moments:
    """The sufficient statistics of least squares: X'X, X'Y and Y'Y, each divided by the number of rows."""

    xx: Floats
    xy: Floats
    yy: float

    def squared_error(self, coefficients: Floats) -> float:
        return float(self.yy + (coefficients * (self.xx @ coefficients - 2 * self.xy)).sum())


class LinearSelector(Selector):
    """Scores each column by the norm of its coefficients. Each class is regressed as an indicator."""

    supervised: ClassVar[bool] = True

    axis: Literal["columns"] = "columns"
    strength: Annotated[float, Field(gt=0)] | None = None
    """The penalty, for standardised columns and target. Default: chosen by cross-validation."""
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    """The number of cross-validation folds."""

    @abstractmethod
    def _penalty_grid(self, moments: Moments) -> Floats:
        """The penalties to try, strongest first."""

    @abstractmethod
    def _coefficient_path(self, moments: Moments, strengths: Floats) -> list[Floats]:
        """The coefficients at each penalty."""

    @abstractmethod
    def _scores(self, norms: Floats, correlations: Floats) -> Scores:
        """Score the columns by their coefficients' norms and their correlations with the residual."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        rows = np.flatnonzero(y.known)
        max_rows = min(_SAMPLE_ROWS, max(1000, context.memory // (16 * (len(x.features) + y.classes + 1))))
        rows = rows[subsample(len(rows), max_rows, context.seed)]
        if len(rows) < self.folds or not x.features:
            return abstain(x, self.axis)
        rows = np.random.default_rng(context.seed).permutation(rows)
        x, targets = x.rows(rows), _target_matrix(y.rows(rows))
        width = category_width(x, 32, context.memory // (self.folds + 8))
        dense = Dense.fit(x, context.scale, width, flag_missing=True)
        centre = sum(points.sum(axis=0, dtype=float) for _, points in dense.blocks(x)) / len(x)
        parts = [slice(i, None, self.folds) for i in range(self.folds)]
        folds = [_fold_moments(dense, x.rows(part), centre, targets[part]) for part in parts]
        pooled = _average(folds)
        strengths = np.array([self.strength]) if self.strength else self._cross_validate(pooled, folds)
        coefficients = self._coefficient_path(pooled, strengths)[-1]
        norms = np.sqrt(dense.per_column((coefficients**2).sum(axis=1)))
        correlations = np.sqrt(dense.per_column(((pooled.xy - pooled.xx @ coefficients) ** 2).sum(axis=1)))
        details = {"coefficients": norms, "strength": float(strengths[-1])}
        return Fit(columns=self._scores(norms, correlations), details=details)

    def _cross_validate(self, pooled: Moments, folds: list[Moments]) -> Floats:
        """The penalty grid, cut after the chosen penalty.

        That is the strongest whose error is within a standard error, and within 1%, of the best.
        """
        strengths = self._penalty_grid(pooled)
        errors = np.empty((len(folds), len(strengths)))
        for i, fold in enumerate(folds):
            path = self._coefficient_path(_average(folds[:i] + folds[i + 1 :]), strengths)
            errors[i] = [fold.squared_error(coefficients) for coefficients in path]
        mean = errors.mean(axis=0)
        tolerance = min(errors[:, mean.argmin()].std(ddof=1) / np.sqrt(len(folds)), 0.01 * pooled.yy)
        return strengths[: np.argmax(mean <= mean.min() + tolerance) + 1]


def _target_matrix(y: Labels) -> Floats:
    """The standardised target, or a standardised indicator for each class.

    A class then counts about as much whatever its size, down to 1% of the rows.
    """
    if y.regression:
        values = y.values / (np.abs(y.values).max() or 1)
        return ((values - values.mean()) / (values.std() or 1))[:, None]
    shares = np.bincount(y.values, minlength=y.classes) / len(y.values)
    indicators = (np.eye(y.classes) - shares) / np.sqrt(np.maximum(shares * (1 - shares), 0.01) * y.classes)
    return indicators.astype(np.float32)[y.values]


def _fold_moments(dense: Dense, x: Matrix, centre: Floats | float, targets: Floats) -> Moments:
    xx, xy = np.zeros((dense.width, dense.width)), np.zeros((dense.width, targets.shape[1]))
    for rows, points in dense.blocks(x):
        centred = points - centre
        xx += centred.T @ centred
        xy += centred.T @ targets[rows]
    return Moments(xx / len(x), xy / len(x), float((targets**2).sum(dtype=float)) / len(x))


def _average(folds: list[Moments]) -> Moments:
    xx, xy = folds[0].xx.copy(), folds[0].xy.copy()
    for fold in folds[1:]:
        xx += fold.xx
        xy += fold.xy
    return Moments(xx / len(folds), xy / len(folds), sum(fold.yy for fold in folds) / len(folds))
