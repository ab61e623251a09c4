"""What a bound on one overall metric would miss."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.guard.loss_bound import resample
from retention_agent.guard.metrics import Truth, block_sums, class_f1, log_losses, squared_errors
from retention_agent.guard.models import constant_guess

MAX_F1_LOSS = 0.05
_CLEARLY = 3.0
"""Standard errors. Drift is looked for in every run, so chance must seldom raise the alarm."""


def beats_constant(truth: Truth, guess: Floats) -> bool:
    """Whether a model has learnt anything. If it hasn't, every subset would pass."""
    y = truth.y
    constant = np.repeat(constant_guess(y, truth.weights)[None], len(truth), axis=0)
    losses = (squared_errors,) if y.regression else (squared_errors, log_losses)
    gains = [truth.mean_and_error(loss(y, constant) - loss(y, guess)) for loss in losses]
    return bool(y.values.min() < y.values.max()) and any(mean > 2 * error for mean, error in gains)


def too_rare(truth: Truth) -> Mask:
    """The classes whose F1 can't be told to within a few points."""
    y = truth.y
    first = np.unique(truth.units * y.classes + y.values, return_index=True)[1]
    support = np.bincount(y.values[first], minlength=y.classes)
    small = constant_guess(y, truth.weights) < min(0.02, 0.25 / y.classes)
    return (support < 30) | (small & (support < 200))


def harmed_class(truth: Truth, before: Floats, after: Floats) -> tuple[int, float] | None:
    """The class whose F1 falls most, and by how much, if that is too much. Rare ones get some slack."""
    sums = [block_sums("f1_macro", truth, guess) for guess in (before, after)]
    falls = np.subtract(*(class_f1(part.sum(axis=1)) for part in sums))
    if falls.max() <= MAX_F1_LOSS:
        return None
    noise = np.subtract(*(class_f1(resample(part)) for part in sums)).std(axis=0)
    sure = falls - 2 * noise * too_rare(truth)
    worst = int(sure.argmax())
    return (worst, float(falls[worst])) if sure[worst] > MAX_F1_LOSS else None


def giveaways(x: Matrix, y: Labels, rows: Ints) -> Mask:
    """The columns that alone all but determine the target: sorted by one, neighbours share their label."""
    found = np.zeros(len(x.features), bool)
    rows = np.random.default_rng(0).permutation(rows[subsample(len(rows), 10_000)])
    labels = y.values[rows]
    if len(rows) < 500 or labels.min() == labels.max():
        return found

    def unlike(ordered: Floats) -> float:
        steps = np.diff(ordered)
        return float((steps**2).mean() if y.regression else (steps != 0).mean())

    limit = unlike(labels) * (0.01 if y.regression else 0.03)
    for column in range(len(found)):
        found[column] = unlike(labels[np.argsort(x.values[rows, column], kind="stable")]) < limit
    return found


@dataclass(frozen=True)
class Drift:
    noticed: bool = False
    """What the old rows teach no longer does for the new ones."""
    conflict: bool = False
    """Learning the new rows makes a model worse on the old ones."""


def find_drift(truth: Truth, recent: Mask, old_model: Floats, new_model: Floats) -> Drift:
    """Compare a model of the old rows alone with one that has seen the new rows too."""
    if min(recent.sum(), (~recent).sum()) < 30:
        return Drift()
    errors = squared_errors(truth.y, old_model)
    gains = errors - squared_errors(truth.y, new_model)
    old, new = truth.rows(~recent), truth.rows(recent)
    least = 0.1 * old.mean_and_error(errors[~recent])[0]

    def higher_now(values: Floats) -> bool:
        (was, was_error), (now, now_error) = (
            old.mean_and_error(values[~recent]),
            new.mean_and_error(values[recent]),
        )
        return bool(now - was > max(_CLEARLY * np.hypot(was_error, now_error), least))

    gain, error = old.mean_and_error(gains[~recent])
    return Drift(higher_now(errors) or higher_now(gains), gain < -_CLEARLY * error)
