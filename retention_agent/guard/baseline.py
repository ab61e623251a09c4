"""What a model of all the data ever seen would predict, carried from run to run.

The forgotten rows are out of reach, so each run trains a model before it thins its new rows and folds
that model's predictions for the reserve into a running average. The average has learnt from every
row, serves any kind of model, and unlike a stored model holds nothing of a deleted row.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.formats.base import name_digest
from retention_agent.guard.checks import Drift, find_drift
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.keys import content_keys
from retention_agent.guard.metrics import squared_errors
from retention_agent.guard.state import GuardState

_LEAST_FRESH_WEIGHT = 0.25


@dataclass(frozen=True)
class Baseline:
    before: Floats
    """Nothing was ever taken."""
    reference: Floats
    """Only rules have taken anything. The selectors' loss is counted from here."""
    fresh: Floats
    """The same, from the hot rows alone."""
    drift: Drift

    @classmethod
    def of(cls, exam: Evaluator, model: str) -> Baseline:
        whole, ruled = exam.guess(model, exam.everything), exam.guess(model, exam.after_rules)
        problem = exam.problem
        if not exam.layout.certified or model not in problem.memory.models:
            return cls(whole, ruled, ruled, Drift())
        known, stored = _recall(exam, model)
        old = exam.guess(model, exam.everything.within(~exam.recent))
        drift = find_drift(exam.truth, exam.recent[exam.test], old, whole)
        if drift.conflict:
            # A model of everything would be torn between the old and the new as well.
            stored = _shifted(stored, old[known], whole[known])
        arrived = problem.count(exam.recent) / (problem.count() + problem.forgotten)
        blend = stored + max(arrived, _LEAST_FRESH_WEIGHT) * (whole[known] - stored)
        y = exam.truth.y.rows(known)
        before = whole.copy()
        # Taking the better one keeps ever weaker survivors from dragging the baseline down with them.
        before[known] = min(stored, blend, whole[known], key=lambda guess: squared_errors(y, guess).sum())
        reference = before if exam.after_rules.key == exam.everything.key else _shifted(before, whole, ruled)
        return cls(before, reference, ruled, drift)


def with_baselines(memory: GuardState, exam: Evaluator, baselines: dict[str, Baseline]) -> GuardState:
    """Only for rows that stay in the reserve. A number is stored as its error, which does not reveal it."""
    problem = exam.problem
    assert problem.target is not None and problem.policy.target is not None
    columns = [name for name in problem.names if name not in problem.sample.ordered_columns]
    columns.append(problem.policy.target)
    rows = np.flatnonzero(exam.layout.reserve[exam.test])
    keys, first = np.unique(_keys(exam, columns)[rows], return_index=True)
    rows, y = rows[first], exam.truth.y
    arrays = {"keys": keys}
    for position, baseline in enumerate(baselines.values()):
        guess = baseline.reference[rows]
        errors_or_chances = (guess - y.values[rows]).astype("<f4") if y.regression else guess.astype("<f2")
        arrays[str(position)] = errors_or_chances
    classes = list(problem.target.hashes)
    return replace(
        memory,
        key_columns=list(map(name_digest, columns)),
        classes=classes,
        models=list(baselines),
        arrays=arrays,
    )


def _keys(exam: Evaluator, columns: list[str]) -> Ints:
    return content_keys(exam.problem.sample.table.take(exam.test), columns).astype("<u4")


def _recall(exam: Evaluator, model: str) -> tuple[Mask, Floats]:
    """Which test rows have a stored prediction, and those predictions."""
    problem, memory = exam.problem, exam.problem.memory
    assert problem.target is not None
    named = set(memory.key_columns)
    keys = _keys(exam, [n for n in problem.sample.table.column_names if {n, name_digest(n)} & named])
    known = np.isin(keys, memory.arrays["keys"]) & problem.sample.reserve[exam.test]
    saved = memory.arrays[str(memory.models.index(model))][
        np.searchsorted(memory.arrays["keys"], keys[known])
    ]
    if exam.y.regression:
        return known, exam.truth.y.values[known] + saved
    stored = np.zeros((len(saved), exam.y.classes))
    for code, name in enumerate(problem.target.hashes):
        if name in memory.classes:
            stored[:, code] = saved[:, memory.classes.index(name)]
    return known, stored


def _shifted(guess: Floats, start: Floats, end: Floats) -> Floats:
    """`guess`, moved as another model's predictions moved."""
    moved = guess + end - start
    if moved.ndim == 1:
        return moved
    moved = np.maximum(moved, 1e-9)
    return moved / moved.sum(axis=1, keepdims=True)
