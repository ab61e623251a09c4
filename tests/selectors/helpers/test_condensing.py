import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from retention_agent.features.matrix import Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.registry import selector_class
from tests.selectors.fitting import forgotten
from tests.selectors.tables import blobs, corrupt_labels, wave


def board(rows, seed=0):
    x = np.random.default_rng(seed).uniform(0, 3, size=(rows, 2))
    return x, x.astype(int).sum(axis=1) % 2


@pytest.mark.parametrize("name", ["cnn", "ib3", "drop3"])
@pytest.mark.parametrize("block", [10_000, 800])
@pytest.mark.slow
def test_condensed_rows_beat_as_many_random_ones(name, block):
    (x, y), test = board(3000), board(3000, seed=1)
    kept = ~forgotten(name, x, y, block=block)
    drawn = ~forgotten("random", x, y, fraction=1 - kept.mean())
    model = KNeighborsClassifier(3 if name == "drop3" else 1)
    assert kept.mean() < 0.15
    assert model.fit(x[kept], y[kept]).score(*test) > model.fit(x[drawn], y[drawn]).score(*test) + 0.015


def test_cnn_is_consistent():
    x, y = blobs(gap=2)
    kept = ~forgotten("cnn", x, y, scale=False)
    assert kept.mean() < 0.5
    assert KNeighborsClassifier(1).fit(x[kept], y[kept]).score(x, y) == 1


@pytest.mark.parametrize("name", ["ib3", "drop3"])
def test_noise_is_not_kept(name):
    x, y = blobs(2000, gap=3)
    y, wrong = corrupt_labels(y, 0.15)
    assert wrong[~forgotten(name, x, y)].mean() < 0.12 < 0.2 < wrong[~forgotten("cnn", x, y)].mean()


def test_drop3_matches_a_naive_version_that_searches_afresh():
    x, y = blobs(150, gap=2)
    distances = cdist(x, x) + np.diag(np.full(len(x), np.inf))

    def votes(kept, k):
        nearest = np.argsort(np.where(kept, distances, np.inf))[:, :k]
        return np.eye(3)[y[nearest]].sum(axis=1)

    def right(kept):
        return (votes(kept, 3)[np.arange(len(y)), y] >= 2).sum()

    everyone = np.ones(len(y), bool)
    kept = (votes(everyone, 3).argmax(axis=1) == y) | (votes(everyone, 7).argmax(axis=1) == y)
    enemy = np.where(kept & (y != y[:, None]), distances, np.inf).min(axis=1)
    # Mutual nearest enemies tie, and are taken in the fit's shuffled order.
    shuffled = np.random.default_rng(0).permutation(len(y))
    for row in shuffled[np.argsort(-enemy[shuffled], kind="stable")]:
        without = kept & (np.arange(len(y)) != row)
        kept = without if right(without) >= right(kept) else kept
    fit = selector_class("drop3")().fit(Matrix.of(x), Labels(y, 3), Context(scale=False))
    assert np.flatnonzero(~fit.rows.rejected).tolist() == np.flatnonzero(kept).tolist()


@pytest.mark.parametrize("name", ["cnn", "ib3", "drop3"])
def test_condensing_a_regression_keeps_its_shape(name):
    x, y = wave()
    kept = ~forgotten(name, x, y, alpha=2)
    assert kept.mean() < 0.4
    assert KNeighborsRegressor(3).fit(x[kept], y[kept]).score(*wave(seed=1)) > 0.95


@pytest.mark.parametrize("name", ["cnn", "ib3", "drop3"])
def test_rows_that_stay_anyway_stand_in_for_others(name):
    x, y = board(2000)
    staying = np.arange(2000) < 1500
    alone, helped = (
        ~selector_class(name)().fit(Matrix.of(x), Labels(y, 2), Context(staying=mask)).rows.rejected
        for mask in (None, staying)
    )
    assert helped[staying].all() and helped[~staying].sum() < alone[~staying].sum()
