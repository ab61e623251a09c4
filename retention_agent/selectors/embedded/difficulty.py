"""Turns a network's outputs into an error and a training weight for each row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Labels

_EASY_WEIGHT = 0.2
"""The lowest weight of an easy row. Without any easy rows, a model would unlearn their region."""
_RESIDUAL_SCALE = 1.1
"""In median residuals. It puts three standard deviations of a normal residual at an error of 0.8."""


@dataclass(frozen=True)
class Difficulty:
    """The error thresholds for easy and noisy rows.

    Errors run from 0 to 1. In classification, 0.5 is the decision boundary.
    """

    easy: Floats
    """The error below which a row is easy, for each class; in regression, one value."""
    noise: Floats
    """The error above which a row is noise, likewise."""
    median_residual: float
    """In regression, the median absolute residual."""

    @classmethod
    def fit(cls, outputs: Floats, y: Labels, easy: float, noise: float) -> Difficulty:
        if y.regression:
            residual = float(np.median(np.abs(outputs[:, 0] - y.values)))
            return cls(np.array([easy]), np.array([noise]), max(residual, 0.02))
        errors = _class_errors(outputs, y)
        # At most half of a class counts as easy, or as noise, so that no class is thinned away.
        medians = [np.median(errors[y.values == c]) if c in y.values else 1.0 for c in range(y.classes)]
        return cls(np.minimum(easy, medians), np.maximum(noise, medians), 0.0)

    def errors(self, outputs: Floats, y: Labels) -> Floats:
        if not y.regression:
            return _class_errors(outputs, y)
        residuals = np.abs(outputs[:, 0] - y.values) / self.median_residual
        return residuals / (residuals + _RESIDUAL_SCALE)

    def weights(self, errors: Floats, y: Labels) -> Floats:
        """Each row's weight: low far from the decision boundary, 1 near it, and 0 for noise."""
        group = 0 if y.regression else y.values
        easy, noise = self.easy[group], self.noise[group]
        rise = _EASY_WEIGHT + (1 - _EASY_WEIGHT) * _smooth_step(errors / np.maximum(easy, 1e-30))
        fall = np.maximum(_smooth_step((noise - errors) / (0.2 * noise)), _EASY_WEIGHT)
        return np.where(errors > noise, 0, rise * fall)


def _class_errors(outputs: Floats, y: Labels) -> Floats:
    """The probability of the strongest other class, as a share of that and the row's own class's."""
    is_label = np.arange(outputs.shape[1]) == y.values[:, None]
    margin = outputs[is_label].astype(np.float64) - np.where(is_label, -np.inf, outputs).max(axis=1)
    return 1 / (1 + np.exp(np.clip(margin, -50, 50)))


def _smooth_step(values: Floats) -> Floats:
    values = np.clip(values, 0, 1)
    return values * values * (3 - 2 * values)
