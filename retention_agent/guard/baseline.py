"""The baseline: what a model of all the data ever seen would predict, carried from run to run.

Forgotten rows can't be trained on. So each run trains a model before it thins its new rows, and blends
that model's predictions for the reserve into a running average. The average has learnt from every row,
serves any kind of model, and unlike a stored model holds nothing of a deleted row.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.formats.base import name_digest
from retention_agent.guard.drift import Drift, detect_drift
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.metrics import squared_errors
from retention_agent.guard.row_hashes import content_hashes
from retention_agent.guard.state import TargetState

_MIN_BLEND_WEIGHT = 0.25


@dataclass(frozen=True)
class Baseline:
    """One model's predictions for the test rows, before this run's selectors take anything."""

    original: Floats
    """As if nothing had ever been taken."""
    reference: Floats
    """As if only rules had taken anything. The selectors' total loss is counted from here."""
    current: Floats
    """From the hot rows that this run's rules leave."""
    drift: Drift

    @classmethod
    def of(cls, evaluator: Evaluator, state: TargetState, rows_forgotten: float, model: str) -> Baseline:
        data, everything = evaluator.data, evaluator.everything
        whole, ruled = evaluator.predict(model, everything), evaluator.predict(model, evaluator.after_rules)
        if not evaluator.splits.certifiable or model not in state.models:
            return cls(whole, ruled, ruled, Drift())
        known, stored = _stored_predictions(evaluator, state, model)
        old = evaluator.predict(model, everything.within(~evaluator.new_rows))
        drift = detect_drift(evaluator.test_labels, evaluator.new_rows[evaluator.test_rows], old, whole)
        if drift.conflict:
            # A model of all the data would do worse on the old rows too.
            stored = _shifted(stored, old[known], whole[known])
        new_share = data.count(evaluator.new_rows) / (data.count() + rows_forgotten)
        blend = stored + max(new_share, _MIN_BLEND_WEIGHT) * (whole[known] - stored)
        y, original = evaluator.test_labels.y.rows(known), whole.copy()
        # Taking the best of the three keeps ever weaker models of the survivors from lowering the baseline.
        original[known] = min(stored, blend, whole[known], key=lambda each: squared_errors(y, each).sum())
        reference = original if evaluator.after_rules == everything else _shifted(original, whole, ruled)
        return cls(original, reference, ruled, drift)


def store_baselines(state: TargetState, evaluator: Evaluator, baselines: dict[str, Baseline]) -> TargetState:
    """The state with each model's reference predictions for the rows that stay in the reserve.

    A regression's prediction is stored as its error, which does not reveal the row's value.
    """
    data, y = evaluator.data, evaluator.test_labels.y
    assert data.target is not None
    inputs = dict.fromkeys([*data.feature_names, *data.row_encoder.sparse.names])
    columns = [*(name for name in inputs if name not in data.sample.rule_columns), data.target.column]
    rows = np.flatnonzero(evaluator.splits.reserve[evaluator.test_rows])
    keys, first = np.unique(_row_keys(evaluator, columns)[rows], return_index=True)
    rows, arrays = rows[first], {"keys": keys}
    for position, baseline in enumerate(baselines.values()):
        predicted = baseline.reference[rows]
        arrays[str(position)] = (
            (predicted - y.values[rows]).astype("<f4") if y.regression else predicted.astype("<f2")
        )
    return replace(
        state,
        key_columns=list(map(name_digest, columns)),
        classes=list(data.class_hashes),
        models=list(baselines),
        arrays=arrays,
    )


def _row_keys(evaluator: Evaluator, columns: list[str]) -> Ints:
    return content_hashes(evaluator.data.sample.table.take(evaluator.test_rows), columns).astype("<u4")


def _stored_predictions(evaluator: Evaluator, state: TargetState, model: str) -> tuple[Mask, Floats]:
    """Which test rows have a stored prediction, and those predictions."""
    data, y, named = evaluator.data, evaluator.test_labels.y, set(state.key_columns)
    keys = _row_keys(evaluator, [n for n in data.sample.table.column_names if {n, name_digest(n)} & named])
    known = np.isin(keys, state.arrays["keys"]) & data.sample.reserve[evaluator.test_rows]
    saved = state.arrays[str(state.models.index(model))][np.searchsorted(state.arrays["keys"], keys[known])]
    if y.regression:
        return known, y.values[known] + saved
    stored = np.zeros((len(saved), y.classes))
    for code, name in enumerate(data.class_hashes):
        if name in state.classes:
            stored[:, code] = saved[:, state.classes.index(name)]
    return known, stored


def _shifted(predicted: Floats, start: Floats, end: Floats) -> Floats:
    """Predictions moved by as much as another model's moved from `start` to `end`."""
    moved = predicted + end - start
    if moved.ndim == 1:
        return moved
    moved = np.maximum(moved, 1e-9)
    return moved / moved.sum(axis=1, keepdims=True)
