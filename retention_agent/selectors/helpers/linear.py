"""Penalised least squares with its strength chosen by cross-validation: shared by `lasso` and `ridge`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense, category_width
from retention_agent.features.matrix import Floats, Labels, Matrix, subsample
from retention_agent.selectors.base import Context, Fit, Scores, Selector

_SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class Moments:
    """All that least squares needs of some rows, whatever their number: X'X, X'Y and Y'Y, per row."""

    xx: Floats
    xy: Floats
    yy: float

    def error(self, coefficients: Floats) -> float:
        return float(self.yy + (coefficients * (self.xx @ coefficients - 2 * self.xy)).sum())


class Linear(Selector):
    """Classes are regressed as one indicator each. A column's size is the norm of all its coefficients."""

    supervised: ClassVar[bool] = True

    axis: Literal["columns"] = "columns"
    strength: Annotated[float, Field(gt=0)] | None = None
    """The penalty, for standardised columns and target. Default: chosen by cross-validation."""
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    """The number of cross-validation folds."""

    @abstractmethod
    def _strengths(self, moments: Moments) -> Floats:
        """The penalties to try, strongest first."""

    @abstractmethod
    def _path(self, moments: Moments, strengths: Floats) -> list[Floats]:
        """The coefficients at each penalty."""

    @abstractmethod
    def _scores(self, sizes: Floats, pull: Floats) -> Scores:
        """`pull` is how strongly each column goes with the residual."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        rows = np.flatnonzero(y.known)
        most = min(_SAMPLE_ROWS, max(1000, context.memory // (16 * (len(x.features) + y.classes + 1))))
        rows = rows[subsample(len(rows), most, context.seed)]
        if len(rows) < self.folds or not x.features:
            return Fit(columns=Scores(np.full(len(x.features), np.nan), np.zeros(len(x.features), bool)))
        rows = np.random.default_rng(context.seed).permutation(rows)
        x, targets = x.rows(rows), _targets(y.rows(rows))
        width = category_width(x, 32, context.memory // (self.folds + 8))
        dense = Dense.fit(x, context.scale, width, flag_missing=True)
        centre = sum(points.sum(axis=0, dtype=float) for _, points in dense.blocks(x)) / len(x)
        parts = [slice(i, None, self.folds) for i in range(self.folds)]
        folds = [_moments(dense, x.rows(part), centre, targets[part]) for part in parts]
        whole = _pooled(folds)
        strengths = np.array([self.strength]) if self.strength else self._validated(whole, folds)
        coefficients = self._path(whole, strengths)[-1]
        sizes = np.sqrt(dense.per_column((coefficients**2).sum(axis=1)))
        pull = np.sqrt(dense.per_column(((whole.xy - whole.xx @ coefficients) ** 2).sum(axis=1)))
        details = {"coefficients": sizes, "strength": float(strengths[-1])}
        return Fit(columns=self._scores(sizes, pull), details=details)

    def _validated(self, whole: Moments, folds: list[Moments]) -> Floats:
        """The penalties down to the strongest that is within a standard error, and 1%, of the best."""
        strengths = self._strengths(whole)
        errors = np.empty((len(folds), len(strengths)))
        for i, fold in enumerate(folds):
            errors[i] = [fold.error(c) for c in self._path(_pooled(folds[:i] + folds[i + 1 :]), strengths)]
        mean = errors.mean(axis=0)
        slack = min(errors[:, mean.argmin()].std(ddof=1) / np.sqrt(len(folds)), 0.01 * whole.yy)
        return strengths[: np.argmax(mean <= mean.min() + slack) + 1]


def _targets(y: Labels) -> Floats:
    """Centred and scaled, so that a class counts about as much whatever its size, down to 1%."""
    if y.regression:
        values = y.values / (np.abs(y.values).max() or 1)
        return ((values - values.mean()) / (values.std() or 1))[:, None]
    shares = np.bincount(y.values, minlength=y.classes) / len(y.values)
    indicators = (np.eye(y.classes) - shares) / np.sqrt(np.maximum(shares * (1 - shares), 0.01) * y.classes)
    return indicators.astype(np.float32)[y.values]


def _moments(dense: Dense, x: Matrix, centre: Floats | float, targets: Floats) -> Moments:
    xx, xy = np.zeros((dense.width, dense.width)), np.zeros((dense.width, targets.shape[1]))
    for rows, points in dense.blocks(x):
        centred = points - centre
        xx += centred.T @ centred
        xy += centred.T @ targets[rows]
    return Moments(xx / len(x), xy / len(x), float((targets**2).sum(dtype=float)) / len(x))


def _pooled(folds: list[Moments]) -> Moments:
    xx, xy = folds[0].xx.copy(), folds[0].xy.copy()
    for fold in folds[1:]:
        xx += fold.xx
        xy += fold.xy
    return Moments(xx / len(folds), xy / len(folds), sum(fold.yy for fold in folds) / len(folds))
