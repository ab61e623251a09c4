"""The models whose accuracy is guarded or reported."""

import warnings
from typing import Any

import numpy as np

from retention_agent.features.boosting import BoostingParams, LabelledRows, fit_boosted_model
from retention_agent.features.dense import Dense
from retention_agent.features.linear_model import fit_linear_model
from retention_agent.features.matrix import Floats, Labels, Matrix
from retention_agent.features.neighbours import Neighbours
from retention_agent.guard.metrics import constant_prediction
from retention_agent.guard.model_registry import load_plugin
from retention_agent.policy.model import Task

_NEIGHBOURS = 5
_FOREST_VALUES = 100_000
"""Leaves x classes of one tree. It holds a forest to about 200 MB."""


def fit_predict(model: str, train: LabelledRows, tuning: LabelledRows, test: Matrix, seed: int) -> Floats:
    """Trains a model and predicts `test`: a value for each row, or a probability for each row and class."""
    x, y = train
    has_inputs = x.features or (model == "logistic" and x.extras.sparse)
    if len(x) < 2 or not has_inputs or y.values.min() == y.values.max():
        return np.repeat(constant_prediction(y)[None], len(test), axis=0)
    if model == "gbm":
        # A table too small to spare rows to stop on gets LightGBM's usual number of rounds.
        params = BoostingParams() if len(tuning[0]) else BoostingParams(rounds=100)
        return fit_boosted_model(x, y, stop=tuning, seed=seed, params=params).predict(test)
    if model == "logistic":
        return fit_linear_model(x, y).predict(test)
    dense = Dense.fit(x)
    points, queries = dense.transform(x), dense.transform(test)
    if model == "knn":
        return _knn_predictions(y.values[Neighbours(points).query(queries, _NEIGHBOURS)[1]], y)
    task: Task = "regression" if y.regression else "classification"
    estimator = _forest(task, seed, y.classes) if model == "forest" else load_plugin(model)(task, seed)
    return _fit_predict_estimator(estimator, points, y, queries)


def _knn_predictions(labels: Floats, y: Labels) -> Floats:
    if y.regression:
        return labels.mean(axis=1)
    # The class shares break ties, and keep a class without a vote from being called impossible.
    votes = np.tile(0.5 * constant_prediction(y), (len(labels), 1))
    for column in labels.T:
        votes[np.arange(len(votes)), column] += 1
    return votes / votes.sum(axis=1, keepdims=True)


def _forest(task: Task, seed: int, classes: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    kind = RandomForestRegressor if task == "regression" else RandomForestClassifier
    share = 1 / 3 if task == "regression" else "sqrt"
    return kind(100, max_features=share, max_leaf_nodes=_FOREST_VALUES // (classes + 8), random_state=seed)


def _fit_predict_estimator(estimator: Any, points: Floats, y: Labels, queries: Floats) -> Floats:
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        estimator.fit(points, y.values)
    if y.regression:
        return np.asarray(estimator.predict(queries), float).ravel()
    probabilities = np.zeros((len(queries), y.classes))
    if hasattr(estimator, "predict_proba"):
        probabilities[:, estimator.classes_] = estimator.predict_proba(queries)
    else:
        probabilities[np.arange(len(queries)), estimator.predict(queries)] = 1
    return probabilities
