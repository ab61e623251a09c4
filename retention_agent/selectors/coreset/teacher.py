"""The coreset's teacher: what a strong model that has not seen a row makes of it."""

from dataclasses import dataclass, replace

import numpy as np

from retention_agent.features.boosting import BoostedModel, BoostingParams, boost
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix, subsample

_LARGE = 100_000
"""Rows x classes beyond which the teacher is fitted more cheaply."""
_STOP_ROWS = 8_000
_BLOCK_VALUES = 1_000_000
_MAX_COPIES = 8


@dataclass(frozen=True)
class Teacher:
    opinions: Floats
    """For each fitted row, from a model that was not fitted on it."""
    model: BoostedModel
    """One of those models, for other rows."""


def opinions(model: BoostedModel, x: Matrix, y: Labels, rows: Ints) -> Floats:
    """For these rows, the predicted value, or the probability of the row's own class."""
    found = np.empty(len(rows))
    size = 1 + _BLOCK_VALUES // (len(x.features) + y.classes)
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        guess = model.predict(x.rows(block))
        found[start : start + size] = guess if y.regression else guess[np.arange(len(block)), y.values[block]]
    return found


def teach(x: Matrix, y: Labels, most_rows: int, seed: int) -> Teacher:
    """Cross-fit on labelled rows. No model is fitted on more than `most_rows` of them."""
    count, growth = 5, BoostingParams(column_share=0.8)
    if len(x) * max(2, y.classes) > _LARGE:
        count, growth = 3, replace(growth, rate=0.15)
    folds = _folds(x, count, np.random.default_rng(seed))
    found = np.empty(len(x))
    for fold in np.unique(folds):
        held, train = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        stop = held[subsample(len(held), _STOP_ROWS, seed)]
        train = train[subsample(len(train), most_rows, seed)]
        model = boost(
            x.rows(train), y.rows(train), stop=(x.rows(stop), y.rows(stop)), seed=seed, growth=growth
        )
        found[held] = opinions(model, x, y, held)
    return Teacher(found, model)


def _folds(x: Matrix, count: int, random: np.random.Generator) -> Ints:
    """Copies of a row share a fold, or the teacher would learn a wrong label from its twin.

    Inputs that recur very often are a cell of a table with few distinct rows. Those are split, as the
    teacher could otherwise know nothing about the cell.
    """
    keys = np.zeros(len(x), np.uint64)
    for column in x.values.T:
        keys = (keys ^ keys >> 31 ^ column.astype(np.float64).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    together = random.permutation(len(sizes))[group]
    return np.where(sizes[group] <= _MAX_COPIES, together, random.permutation(len(x))) % count
