"""Finds columns that reveal the target. With one of them as an input, any few rows would pass the guard."""

from dataclasses import replace

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.guard import messages
from retention_agent.guard.budget import LossBudget
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.pipeline import SelectorPipeline
from retention_agent.guard.splits import Splits
from retention_agent.guard.state import GuardState
from retention_agent.guard.state_update import after_policy_edits


def exclude_leaking_columns(
    data: EncodedSample, splits: Splits, state: GuardState
) -> tuple[EncodedSample, list[str]]:
    """The sample with such columns hidden, unless the others predict nothing, and a note that says which."""
    if data.target is None or data.y is None or not data.steps:
        return data, []
    found = _find_leaks(data.x, data.y, np.flatnonzero(data.y.known & ~splits.held_out & data.sample.hot))
    earlier = state.of_target(data.target.column).giveaways
    names = tuple(
        n
        for n, leaks in zip(data.feature_names, found, strict=True)
        if (leaks or n in earlier) and n not in data.target.ignore
    )
    if not names:
        return data, []
    without = replace(data, leaking_columns=names)
    state, _ = after_policy_edits(state, without)
    needed = not LossBudget(
        Evaluator(without, SelectorPipeline.of(without, splits, state), splits), state
    ).useful_models
    return data if needed else without, [messages.leak(names, data.target.column, excluded=not needed)]


def _find_leaks(x: Matrix, y: Labels, rows: Ints) -> Mask:
    """The columns by which, once sorted, nearly every row has the label of its neighbour."""
    rows = np.random.default_rng(0).permutation(rows[subsample(len(rows), 10_000)])
    labels = y.values[rows]
    if len(rows) < 500 or labels.min() == labels.max():
        return np.zeros(len(x.features), bool)

    def disagreement(ordered: Floats) -> float:
        steps = np.diff(ordered)
        return float((steps**2).mean() if y.regression else (steps != 0).mean())

    limit = disagreement(labels) * (0.01 if y.regression else 0.03)
    orders = (np.argsort(x.values[rows, column], kind="stable") for column in range(len(x.features)))
    return np.array([disagreement(labels[order]) < limit for order in orders], bool)
