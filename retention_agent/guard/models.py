"""The models whose accuracy is guarded or reported."""

import warnings
from typing import Any

import numpy as np

from retention_agent.features.boosting import BoostingParams, Examples, boost
from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Labels, Matrix
from retention_agent.features.neighbours import Neighbours
from retention_agent.guard.registry import Factory, plug_in
from retention_agent.policy.model import Task

_NEIGHBOURS = 5
_FOREST_VALUES = 100_000
"""Leaves x classes of one tree. It holds a forest to about 200 MB."""


def fit_predict(model: str, train: Examples, tuning: Examples, test: Matrix, seed: int) -> Floats:
    """Values of shape (rows,) for regression, else probabilities of shape (rows, classes)."""
    x, y = train
    if len(x) < 2 or not x.features or y.values.min() == y.values.max():
        return np.repeat(constant_guess(y)[None], len(test), axis=0)
    if model == "gbm":
        # A table too small to spare rows to stop on gets LightGBM's usual number of rounds.
        growth = BoostingParams() if len(tuning[0]) else BoostingParams(rounds=100)
        return boost(x, y, stop=tuning, seed=seed, growth=growth).predict(test)
    dense = Dense.fit(x)
    points, queries = dense.transform(x), dense.transform(test)
    if model == "knn":
        return _vote(y.values[Neighbours(points).query(queries, _NEIGHBOURS)[1]], y)
    task: Task = "regression" if y.regression else "classification"
    if model == "forest":
        estimator = _forest(task, seed, y.classes)
    else:
        factory: Factory = _linear if model == "logistic" else plug_in(model)
        estimator = factory(task, seed)
    return _estimate(estimator, points, y, queries)


def constant_guess(y: Labels, weights: Floats | None = None) -> Floats:
    """The best prediction that ignores the inputs."""
    if y.regression:
        return np.array(np.average(y.values, weights=weights) if len(y.values) else 0.0)
    counts = np.bincount(y.values, weights, y.classes) + 1e-9
    return counts / counts.sum()


def _vote(labels: Floats, y: Labels) -> Floats:
    if y.regression:
        return labels.mean(axis=1)
    # The class shares break ties, and keep a class without a vote from being called impossible.
    votes = np.tile(0.5 * constant_guess(y), (len(labels), 1))
    for column in labels.T:
        votes[np.arange(len(votes)), column] += 1
    return votes / votes.sum(axis=1, keepdims=True)


def _linear(task: Task, seed: int) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge

    return Ridge() if task == "regression" else LogisticRegression(max_iter=200)


def _forest(task: Task, seed: int, classes: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    kind = RandomForestRegressor if task == "regression" else RandomForestClassifier
    share = 1 / 3 if task == "regression" else "sqrt"
    return kind(100, max_features=share, max_leaf_nodes=_FOREST_VALUES // (classes + 8), random_state=seed)


def _estimate(estimator: Any, points: Floats, y: Labels, queries: Floats) -> Floats:
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        estimator.fit(points, y.values)
    if y.regression:
        return np.asarray(estimator.predict(queries), float).ravel()
    chances = np.zeros((len(queries), y.classes))
    if hasattr(estimator, "predict_proba"):
        chances[:, estimator.classes_] = estimator.predict_proba(queries)
    else:
        chances[np.arange(len(queries)), estimator.predict(queries)] = 1
    return chances
