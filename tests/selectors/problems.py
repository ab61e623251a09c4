"""Made-up tables with a known answer, for the methods that train a model."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from retention_agent.features.matrix import Feature, Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.registry import selector_class


def fit(name, x, y, context=None, **options):
    return selector_class(name)(**options).fit(x, y, context or Context())


def ring(rows=600, idle=0, flipped=0.0, seed=0):
    """The first two columns say whether a row is inside a circle. Also returns which labels were flipped."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-1, 1, (rows, 2 + idle))
    wrong = rng.random(rows) < flipped
    inside = np.hypot(points[:, 0], points[:, 1]) < 0.8
    return Matrix.of(points), Labels((inside ^ wrong).astype(np.int32), 2), wrong


def slope(rows=600, idle=0, wild=0.0, seed=0):
    """A smooth function of the first two columns. Also returns which values were thrown off."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-1, 1, (rows, 2 + idle))
    wrong = rng.random(rows) < wild
    values = np.sin(2 * points[:, 0]) + points[:, 1] + rng.normal(0, 0.1, rows)
    return Matrix.of(points), Labels(1000 + 50 * (values + wrong * rng.choice([-3, 3], rows))), wrong


def messy(x, y):
    """With gaps, a category, a constant, a sentinel and some rows without a label."""
    rng = np.random.default_rng(0)
    extra = np.column_stack([rng.integers(0, 12, len(x)), np.ones(len(x)), np.full(len(x), np.nan)])
    values = np.hstack([x.values, extra]).astype(np.float32)
    values[rng.random(values.shape) < 0.03] = np.nan
    values[0, 0] = 2.0**60
    features = (Feature("kind", "category", 12), Feature("one", "number"), Feature("void", "number"))
    labels = np.where(np.arange(len(x)) % 20 == 1, np.nan if y.regression else -1, y.values)
    return Matrix(values, x.features + features), Labels(labels, y.classes)


def knn_score(x, y, kept, test):
    model = KNeighborsRegressor(3) if y.regression else KNeighborsClassifier(3)
    return model.fit(x.values[kept], y.values[kept]).score(test[0].values, test[1].values)


def random_score(x, y, count, test):
    draws = (np.random.default_rng(seed).choice(len(x), count, replace=False) for seed in range(5))
    return np.mean([knn_score(x, y, rows, test) for rows in draws])
