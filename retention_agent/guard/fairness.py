"""Measures how far a selection is from a fair sample: in class shares, and in a reader's own validation."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.boosting import BoostingParams, fit_boosted_model
from retention_agent.features.matrix import Mask, subsample
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.row_hashes import uniform

MAX_SHARE_SHIFT, MIN_VALIDATION_LIMIT = 0.005, 0.015
_READER = BoostingParams(rounds=100, leaves=31)
"""LightGBM's defaults."""
_FOLDS, _FOLD_SALT = 5, 6 << 32
_ENOUGH_VALIDATION_ROWS, _MAX_TRAINING_LABELS, _MAX_TEST_ROWS = 4000, 100_000, 10_000


@dataclass(frozen=True)
class Shift:
    size: float
    noise: float
    """A shift of up to this size is within rounding or chance."""

    def exceeds(self, limit: float) -> bool:
        return abs(self.size) > max(limit, self.noise)


def share_shift(data: EncodedSample, given: Mask, kept: Mask) -> Shift:
    """The largest change in the share of a class, or of unlabelled rows, from `given` to `kept`."""
    assert data.y is not None
    codes = data.y.known.astype(int) if data.y.regression else data.y.values + 1
    before, after = (
        np.bincount(codes[rows], data.row_weights[rows], data.y.classes + 2) for rows in (given, kept)
    )
    shift = np.abs(after / max(after.sum(), 1) - before / max(before.sum(), 1)).max()
    return Shift(float(shift), 3 / max(kept.sum(), 1))


def validation_shift(data: EncodedSample, given: Mask, kept: Mask) -> Shift:
    """How far a cross-validation on the `kept` rows is above the same models' accuracy or R² on all rows."""
    assert data.y is not None
    x, y, kept, given = (
        data.x.columns(data.columns_except()),
        data.y,
        kept & data.y.known,
        given & data.y.known,
    )
    if kept.sum() < 10 * _FOLDS or not (given & ~kept).any():
        return Shift(0.0, 0.0)
    folds = (uniform(np.arange(len(x)), _FOLD_SALT) * _FOLDS).astype(int)
    errors: tuple[list[np.ndarray], list[np.ndarray]] = [], []
    for fold in range(min(_FOLDS, -(-_ENOUGH_VALIDATION_ROWS * _FOLDS // kept.sum()))):
        train = _at_most(kept & (folds != fold), _MAX_TRAINING_LABELS // max(y.classes, 2))
        model = fit_boosted_model(x.rows(train), y.rows(train), seed=data.policy.seed, params=_READER)
        for found, among in zip(errors, (kept, given & ~kept), strict=True):
            rows = _at_most(among & (folds == fold), _MAX_TEST_ROWS)
            predicted, values = model.predict(x.rows(rows)), y.values[rows]
            wrong = (predicted - values) ** 2 if y.regression else predicted.argmax(axis=1) != values
            found.append(wrong / (y.values[given].var() or 1) if y.regression else wrong)
    on_kept, on_others = (np.concatenate(found).astype(float) for found in errors)
    if not len(on_kept) or not len(on_others):
        return Shift(0.0, 0.0)
    forgotten = 1 - kept.sum() / given.sum()
    error = np.sqrt(on_kept.var() / len(on_kept) + on_others.var() / len(on_others))
    return Shift(float(forgotten * (on_others.mean() - on_kept.mean())), float(forgotten * 2.5 * error))


def _at_most(rows: Mask, count: int) -> np.ndarray:
    return np.flatnonzero(rows)[subsample(int(rows.sum()), count)]
