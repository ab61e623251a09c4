"""The coreset's teacher: a strong model whose out-of-fold predictions show which labels can be learnt."""

from dataclasses import dataclass, replace

import numpy as np

from retention_agent.features.boosting import BoostedModel, BoostingParams, fit_boosted_model
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix, slices, subsample

_LARGE_TABLE = 100_000
"""Rows x classes beyond which the teacher is fitted more cheaply."""
_STOP_ROWS = 8_000
"""The most held-out rows used for early stopping."""
_BLOCK_VALUES = 1_000_000
_MAX_COPIES = 8


@dataclass(frozen=True)
class Teacher:
    predictions: Floats
    """For each row, `predict_for_labels` of a model that was not fitted on it."""
    model: BoostedModel
    """One of those models, for unseen rows."""


def predict_for_labels(model: BoostedModel, x: Matrix, y: Labels, rows: Ints) -> Floats:
    """For these rows, the probability of each row's own class, or in regression the predicted value."""
    predictions = np.empty(len(rows))
    size = 1 + _BLOCK_VALUES // (len(x.features) + y.classes)
    for batch in slices(len(rows), size):
        block = rows[batch]
        predicted = model.predict(x.rows(block))
        predictions[batch] = predicted if y.regression else predicted[np.arange(len(block)), y.values[block]]
    return predictions


def fit_on_rows(
    x: Matrix, y: Labels, train: Ints, stop: Ints, max_rows: int, params: BoostingParams, seed: int
) -> BoostedModel:
    """Fit a model on at most `max_rows` of the rows `train`, stopping early on the rows `stop`."""
    train = train[subsample(len(train), max_rows, seed)]
    return fit_boosted_model(
        x.rows(train), y.rows(train), stop=(x.rows(stop), y.rows(stop)), seed=seed, params=params
    )


def fit_teacher(x: Matrix, y: Labels, max_rows: int, seed: int) -> Teacher:
    """Cross-fit boosted models on labelled rows. No model is fitted on more than `max_rows` of them."""
    fold_count, params = 5, BoostingParams(column_share=0.8)
    if len(x) * max(2, y.classes) > _LARGE_TABLE:
        fold_count, params = 3, replace(params, learning_rate=0.15)
    folds = _assign_folds(x, fold_count, np.random.default_rng(seed))
    predictions = np.empty(len(x))
    for fold in np.unique(folds):
        held_out, train = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        stop = held_out[subsample(len(held_out), _STOP_ROWS, seed)]
        model = fit_on_rows(x, y, train, stop, max_rows, params, seed)
        predictions[held_out] = predict_for_labels(model, x, y, held_out)
    return Teacher(predictions, model)


def _assign_folds(x: Matrix, fold_count: int, rng: np.random.Generator) -> Ints:
    """Each row's fold. Copies of a row share one, or the teacher would learn a wrong label from a copy.

    Rows with over `_MAX_COPIES` copies are spread over the folds. They come from a table with few
    distinct rows, and the teacher could otherwise learn nothing about them.
    """
    hashes = np.zeros(len(x), np.uint64)
    for column in x.values.T:
        bits = column.astype(np.float64).view(np.uint64)
        hashes = (hashes ^ hashes >> 31 ^ bits) * np.uint64(0x9E3779B97F4A7C15)
    _, group, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    group_order = rng.permutation(len(sizes))[group]
    return np.where(sizes[group] <= _MAX_COPIES, group_order, rng.permutation(len(x))) % fold_count
