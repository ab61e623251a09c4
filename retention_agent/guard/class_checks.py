"""Checks on single classes, whose harm an overall metric would hide."""

import numpy as np

from retention_agent.features.matrix import Floats, Mask
from retention_agent.guard.loss_bound import bootstrap_totals
from retention_agent.guard.metrics import HeldOutLabels, block_sums, class_f1, constant_prediction

MAX_F1_LOSS = 0.05


def too_rare_to_measure(labels: HeldOutLabels) -> Mask:
    """The classes with too few test rows to know their F1 to within a few points."""
    y = labels.y
    first = np.unique(labels.units * y.classes + y.values, return_index=True)[1]
    support = np.bincount(y.values[first], minlength=y.classes)
    small = constant_prediction(y, labels.weights) < min(0.02, 0.25 / y.classes)
    return (support < 30) | (small & (support < 200))


def most_harmed_class(labels: HeldOutLabels, before: Floats, after: Floats) -> tuple[int, float] | None:
    """The class whose F1 falls most, with its fall, if that exceeds `MAX_F1_LOSS`.

    A rare class must exceed it by two standard errors.
    """
    if labels.y.regression:
        return None
    sums = [block_sums("f1_macro", labels, predicted) for predicted in (before, after)]
    falls = np.subtract(*(class_f1(part.sum(axis=1)) for part in sums))
    if falls.max() <= MAX_F1_LOSS:
        return None
    noise = np.subtract(*(class_f1(bootstrap_totals(part)) for part in sums)).std(axis=0)
    counted = falls - 2 * noise * too_rare_to_measure(labels)
    worst = int(counted.argmax())
    return (worst, float(falls[worst])) if counted[worst] > MAX_F1_LOSS else None
