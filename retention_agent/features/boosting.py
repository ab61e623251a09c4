"""Fits and applies gradient-boosted trees. No other module uses LightGBM.

LightGBM is imported on first use and takes its thread count from `OMP_NUM_THREADS`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from retention_agent.features.kernels import parallel_map
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix, labelled_rows
from retention_agent.features.quickscorer import QuickScorer

if TYPE_CHECKING:
    import lightgbm

LabelledRows = tuple[Matrix, Labels]
_QUICKSCORER_MIN_ROWS, _QUICKSCORER_MAX_COLUMNS = 10_000, 64
"""QuickScorer's set-up pays off only on many rows, and its cost grows with the columns."""


@dataclass(frozen=True)
class BoostingParams:
    """The hyperparameters. The defaults are those of a typical, well-tuned model."""

    rounds: int = 600
    """The most boosting rounds; all of them are used when there are no rows to stop on."""
    patience: int = 20
    """Early stopping: the rounds to go on without an improvement."""
    min_gain: float = 5e-5
    """The least fall in loss that counts as an improvement. On separable classes it falls for ever."""
    leaves: int = 63
    """The most leaves in a tree: at most 64, since QuickScorer keeps them as the bits of a word."""
    learning_rate: float = 0.1
    min_leaf_rows: int = 20
    """The fewest rows in a leaf. It shrinks on tables so small that it would forbid splitting."""
    column_share: float = 1.0
    """The share of columns that each tree may use."""
    bins: int = 255


@dataclass(frozen=True, eq=False)
class BoostedModel:
    """A fitted model: a constant, plus trees unless there was nothing to learn from."""

    classes: int
    """0 for regression."""
    offset: tuple[float, ...]
    scale: float = 1.0
    trees: lightgbm.Booster | None = None

    def margins(self, x: Matrix) -> Floats:
        """The raw predictions: one column of values or log odds, or one a class for over two classes."""
        total = np.tile(np.array(self.offset), (len(x), 1))
        if self.trees is not None and len(x):
            total += self.scale * self._tree_sums(self.trees, x.values)
        return total

    def _tree_sums(self, trees: lightgbm.Booster, rows: Floats) -> Floats:
        outputs = len(self.offset)
        if len(rows) < _QUICKSCORER_MIN_ROWS or rows.shape[1] > _QUICKSCORER_MAX_COLUMNS:
            return np.reshape(trees.predict(rows, raw_score=True), (len(rows), outputs))
        parts = np.array_split(np.ascontiguousarray(rows), max(2, len(rows) // _QUICKSCORER_MIN_ROWS))
        return np.concatenate(parallel_map(partial(self._quickscorer.predict, outputs), parts))

    @cached_property
    def _quickscorer(self) -> QuickScorer:
        assert self.trees is not None
        return QuickScorer.parse(self.trees.model_to_string())

    def predict(self, x: Matrix) -> Floats:
        """Values of shape (rows,) for regression, else probabilities of shape (rows, classes)."""
        margins = self.margins(x)
        if self.classes == 0:
            return margins[:, 0]
        if self.classes == 2:
            margins = np.column_stack([np.zeros(len(x)), margins])
        odds = np.exp(margins - margins.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def leaves(self, x: Matrix, rounds: int) -> Ints:
        """Of shape (rows, trees): a number below 64 for the leaf reached in the first rounds."""
        if self.trees is None or not len(x):
            return np.zeros((len(x), 0), np.uint8)
        return self._quickscorer.leaves(np.ascontiguousarray(x.values), rounds * len(self.offset))


def fit_boosted_model(
    x: Matrix,
    y: Labels,
    *,
    stop: LabelledRows | None = None,
    seed: int = 0,
    params: BoostingParams = BoostingParams(),
) -> BoostedModel:
    """Fit on the labelled rows, adding trees until the loss on `stop` no longer falls."""
    import lightgbm

    x, y = labelled_rows(x, y)
    base = _constant_model(y)
    if len(x) < 2 or not x.features or y.classes == 1:
        return base
    options = _lightgbm_options(y, params, seed)
    train = _dataset(x, y, base, params=options)
    valid_sets = []
    if stop is not None and stop[1].known.any():
        valid_sets = [_dataset(*labelled_rows(*stop), base, reference=train)]
    stopping = lightgbm.early_stopping(params.patience, verbose=False, min_delta=params.min_gain)
    callbacks: list[Any] = [stopping] if valid_sets else []
    trees = lightgbm.train(options, train, params.rounds, valid_sets=valid_sets, callbacks=callbacks)
    return replace(base, trees=trees)


def _constant_model(y: Labels) -> BoostedModel:
    """The model without trees, which predicts the target's mean or the classes' shares."""
    if y.regression:
        if not len(y.values):
            return BoostedModel(0, (0.0,))
        values = y.values.astype(np.float64)
        return BoostedModel(0, (float(values.mean()),), float(values.std()) or 1.0)
    # Half a row for each class keeps an absent one finite, and with it the log loss.
    counts = np.bincount(y.values, minlength=y.classes) + 0.5
    prior = np.log(counts[1:] / counts[0] if y.classes == 2 else counts / counts.sum())
    return BoostedModel(y.classes, tuple(prior.tolist()))


def _dataset(x: Matrix, y: Labels, base: BoostedModel, **options: Any) -> lightgbm.Dataset:
    import lightgbm

    margins = base.margins(x)
    if y.regression:
        # LightGBM holds labels as float32, which would flatten a target such as 1e9 ± 10.
        return lightgbm.Dataset(x.values, (y.values - margins[:, 0]) / base.scale, **options)
    return lightgbm.Dataset(
        x.values, y.values, init_score=margins[:, 0] if y.classes == 2 else margins, **options
    )


def _lightgbm_options(y: Labels, params: BoostingParams, seed: int) -> dict[str, Any]:
    options = {
        "objective": "l2",
        "num_leaves": params.leaves,
        "learning_rate": params.learning_rate,
        "min_data_in_leaf": min(params.min_leaf_rows, max(1, len(y.values) // 10)),
        "min_data_in_bin": 3 if len(y.values) > 100 else 1,
        "feature_fraction": params.column_share,
        "max_bin": params.bins,
        "lambda_l2": 1.0,
        "boost_from_average": False,
        "seed": seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }
    if y.regression:
        return options
    # A tiny class has almost no curvature, and an unbounded Newton step on it wrecks the model.
    options |= {"objective": "binary", "max_delta_step": 2.0}
    return options if y.classes == 2 else options | {"objective": "multiclass", "num_class": y.classes}
