"""Detects that new rows follow another pattern than the earlier ones."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Mask
from retention_agent.guard.metrics import HeldOutLabels, squared_errors

_STANDARD_ERRORS = 3.0
"""Every run tests for drift, so false alarms must be rare."""


@dataclass(frozen=True)
class Drift:
    detected: bool = False
    """A model of the old rows does clearly worse on the new ones."""
    conflict: bool = False
    """Training on the new rows makes a model worse on the old ones."""


def detect_drift(labels: HeldOutLabels, is_new: Mask, old_model: Floats, new_model: Floats) -> Drift:
    """Compares the predictions of a model of the old rows with those of one that has the new rows too."""
    if min(is_new.sum(), (~is_new).sum()) < 30:
        return Drift()
    errors = squared_errors(labels.y, old_model)
    gains = errors - squared_errors(labels.y, new_model)
    old, new = labels.rows(~is_new), labels.rows(is_new)
    min_rise = 0.1 * old.mean_and_error(errors[~is_new])[0]

    def higher_on_new_rows(values: Floats) -> bool:
        old_mean, old_error = old.mean_and_error(values[~is_new])
        new_mean, new_error = new.mean_and_error(values[is_new])
        return bool(new_mean - old_mean > max(_STANDARD_ERRORS * np.hypot(old_error, new_error), min_rise))

    gain, error = old.mean_and_error(gains[~is_new])
    return Drift(higher_on_new_rows(errors) or higher_on_new_rows(gains), gain < -_STANDARD_ERRORS * error)
