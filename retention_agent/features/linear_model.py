"""Logistic and ridge regression on all of a matrix: numbers, one-hot categories and its sparse part.

The penalty is scikit-learn's default. The fit is by L-BFGS on coordinates that are scaled by their curvature.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Labels, Matrix, labelled_rows

_MAX_ITERATIONS = 150


@dataclass(frozen=True)
class Design:
    """The inputs of a linear model: a constant and standardised numbers, then the sparse columns."""

    dense: Floats
    indicators: sparse.csr_array
    """The one-hot categories, then the matrix's own sparse part."""

    def times(self, weights: Floats) -> Floats:
        weights, width = weights.astype(np.float32), self.dense.shape[1]
        return self.dense @ weights[:width] + self.indicators @ weights[width:]

    def transposed_times(self, values: Floats) -> Floats:
        values = values.astype(np.float32)
        return np.vstack([self.dense.T @ values, self.indicators.T @ values])

    def squared(self) -> Design:
        return Design(self.dense**2, self.indicators.power(2))


@dataclass(frozen=True)
class DesignEncoder:
    numbers: Dense

    @classmethod
    def fit(cls, x: Matrix) -> DesignEncoder:
        return cls(Dense.fit(_numbers(x), flag_missing=True))

    def transform(self, x: Matrix) -> Design:
        dense = np.column_stack([np.ones(len(x), np.float32), self.numbers.transform(_numbers(x))])
        categories = [i for i, feature in enumerate(x.features) if feature.kind == "category"]
        levels = np.array([x.features[i].levels for i in categories], np.int32)
        # A missing value is one more level.
        codes = np.fmin(x.values[:, categories], levels).astype(np.int32) + (
            np.cumsum(levels + 1) - levels - 1
        )
        starts = np.arange(len(x) + 1) * len(categories)
        shape = len(x), int((levels + 1).sum())
        one_hot = sparse.csr_array((np.ones(codes.size, np.float32), codes.ravel(), starts), shape)
        extra = x.extras.sparse
        return Design(dense, one_hot if extra is None else sparse.hstack([one_hot, extra.to_csr()], "csr"))


@dataclass(frozen=True)
class LinearModel:
    encoder: DesignEncoder
    weights: Floats
    """Of shape (inputs, outputs), with one output for regression and for two classes."""
    classes: int
    mean: float = 0.0
    spread: float = 1.0
    """A regression's target is fitted as (value - mean) / spread."""

    def predict(self, x: Matrix) -> Floats:
        """Values of shape (rows,) for regression, else probabilities of shape (rows, classes)."""
        return self.from_margins(self.encoder.transform(x).times(self.weights))

    def from_margins(self, margins: Floats) -> Floats:
        if self.classes == 0:
            return self.mean + self.spread * margins[:, 0].astype(float)
        return np.exp(_log_probabilities(margins, self.classes), dtype=float)

    def derivatives(self, margins: Floats, y: Labels) -> tuple[float, Floats, Floats]:
        """The loss, and each row's residual and curvature for each output. Unlabelled rows have none."""
        known = y.known[:, None]
        if self.classes == 0:
            residuals = np.where(known, ((y.values - self.mean) / self.spread)[:, None] - margins, 0)
            return float((residuals**2).sum() / 2), residuals, known.astype(np.float32)
        logs, rows = _log_probabilities(margins, self.classes), np.arange(len(margins))
        probabilities = np.exp(logs) * known
        residuals = -probabilities
        residuals[rows, y.values] += known[:, 0]
        outputs = slice(self.classes - margins.shape[1], None)
        loss = -float((logs[rows, y.values] * known[:, 0]).sum(dtype=float))
        return loss, residuals[:, outputs], (probabilities * (1 - probabilities))[:, outputs]


def fit_linear_model(x: Matrix, y: Labels, iterations: int = _MAX_ITERATIONS) -> LinearModel:
    """Fits on the labelled rows, of which there must be one."""
    x, y = labelled_rows(x, y)
    encoder = DesignEncoder.fit(x)
    design, outputs = encoder.transform(x), y.classes if y.classes > 2 else 1
    start = np.zeros((design.dense.shape[1] + design.indicators.shape[1], outputs))
    if y.regression:
        model = LinearModel(encoder, start, 0, float(y.values.mean()), float(y.values.std()) or 1.0)
    else:
        model, counts = (
            LinearModel(encoder, start, y.classes),
            np.bincount(y.values, minlength=y.classes) + 0.5,
        )
        start[0] = np.log(counts[-1] / counts[0] if outputs == 1 else counts / counts.sum())
    scales = 1 / np.sqrt(1 + design.squared().transposed_times(model.derivatives(design.times(start), y)[2]))

    def objective(scaled: Floats) -> tuple[float, Floats]:
        # The penalty draws the constant towards the class shares, and all else towards 0.
        change = scaled.reshape(start.shape) * scales
        loss, residuals, _ = model.derivatives(design.times(start + change), y)
        return loss + (change**2).sum() / 2, ((change - design.transposed_times(residuals)) * scales).ravel()

    options = {"maxiter": iterations, "maxcor": 6, "ftol": 2e-6}
    found = optimize.minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options).x
    weights = (start + found.reshape(start.shape) * scales).astype(np.float32)
    return LinearModel(encoder, weights, model.classes, model.mean, model.spread)


def _numbers(x: Matrix) -> Matrix:
    return x.columns(np.array([feature.kind != "category" for feature in x.features], bool))


def _log_probabilities(margins: Floats, classes: int) -> Floats:
    if classes == 2:
        return -np.logaddexp(0, np.column_stack([margins, -margins]))
    shifted = margins - margins.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
