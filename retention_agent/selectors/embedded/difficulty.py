"""How much a row is worth to a network, from the error that the network makes on it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Labels

_EASY_WEIGHT = 0.2
"""Some easy rows must stay, or a model would no longer know that they are easy."""
_TYPICAL_MISSES = 1.1
"""Puts three standard deviations of a normal residual at an error of 0.8."""


@dataclass(frozen=True)
class Difficulty:
    """Errors run from 0 to 1. In classification, 0.5 is the decision boundary."""

    easy: Floats
    """The error below which a row is easy, for each class; in regression, one value."""
    noise: Floats
    """The error above which a row is noise, likewise."""
    miss: float
    """In regression, the median absolute residual."""

    @classmethod
    def fit(cls, outputs: Floats, y: Labels, easy: float, noise: float) -> Difficulty:
        if y.regression:
            return cls(
                np.array([easy]),
                np.array([noise]),
                max(float(np.median(np.abs(outputs[:, 0] - y.values))), 0.02),
            )
        errors = _class_errors(outputs, y)
        # At most half of a class counts as easy, or as noise: else its neighbours would overrun it.
        medians = [np.median(errors[y.values == c]) if c in y.values else 1.0 for c in range(y.classes)]
        return cls(np.minimum(easy, medians), np.maximum(noise, medians), 0.0)

    def errors(self, outputs: Floats, y: Labels) -> Floats:
        if not y.regression:
            return _class_errors(outputs, y)
        misses = np.abs(outputs[:, 0] - y.values) / self.miss
        return misses / (misses + _TYPICAL_MISSES)

    def weights(self, errors: Floats, y: Labels) -> Floats:
        """A bump: low for rows far from the boundary, 1 for those near it, and falling to 0 for noise."""
        group = 0 if y.regression else y.values
        easy, noise = self.easy[group], self.noise[group]
        rise = _EASY_WEIGHT + (1 - _EASY_WEIGHT) * _smooth_step(errors / np.maximum(easy, 1e-30))
        fall = np.maximum(_smooth_step((noise - errors) / (0.2 * noise)), _EASY_WEIGHT)
        return np.where(errors > noise, 0, rise * fall)


def _class_errors(outputs: Floats, y: Labels) -> Floats:
    """The chance of the strongest other class, against that of the row's own."""
    own = np.arange(outputs.shape[1]) == y.values[:, None]
    lead = outputs[own].astype(np.float64) - np.where(own, -np.inf, outputs).max(axis=1)
    return 1 / (1 + np.exp(np.clip(lead, -50, 50)))


def _smooth_step(values: Floats) -> Floats:
    values = np.clip(values, 0, 1)
    return values * values * (3 - 2 * values)
