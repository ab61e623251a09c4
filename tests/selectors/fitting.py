"""Shortcuts for fitting selectors and scoring what they keep."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from retention_agent.selectors.base import Context
from retention_agent.selectors.estimators import make_selector
from retention_agent.selectors.registry import selector_class


def fit(name, x, y, context=None, **options):
    return selector_class(name)(**options).fit(x, y, context or Context())


def forgotten(name, x, y=None, **options):
    """A mask of the rows or columns that a selector forgets."""
    fitted = make_selector(name, **options).fit(x, y)
    if hasattr(fitted, "sample_indices_"):
        return ~np.isin(np.arange(len(x)), fitted.sample_indices_)
    return ~fitted.get_support()


def quick_options(name):
    """Options that every form of a selector accepts, and that keep its fit short."""
    fields = selector_class(name).model_fields
    short = {"epochs": 3, "steps": 60, "generations": 1, "population": 2, "graphs": 3, "subsets": 2}
    options = {key: value for key, value in short.items() if key in fields}
    return options if selector_class(name).lossless else options | {"fraction": 0.3}


def knn_score(x, y, kept, test):
    model = KNeighborsRegressor(3) if y.regression else KNeighborsClassifier(3)
    return model.fit(x.values[kept], y.values[kept]).score(test[0].values, test[1].values)


def random_score(x, y, count, test):
    draws = (np.random.default_rng(seed).choice(len(x), count, replace=False) for seed in range(5))
    return np.mean([knn_score(x, y, rows, test) for rows in draws])


def where(mask):
    return np.flatnonzero(mask).tolist()
