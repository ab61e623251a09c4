"""enn, interior, cnn, ib3, drop3 and ensemble find what was planted."""

import numpy as np
import pytest
from imblearn.under_sampling import EditedNearestNeighbours
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from retention_agent.features.matrix import Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.estimators import make_selector
from retention_agent.selectors.registry import selector_class
from tests.selectors.planted import blobs, forgotten, spoil, wave


@pytest.mark.parametrize(("rows", "width", "k"), [(900, 4, 3), (900, 50, 4), (4000, 10, 5)])
def test_exact_enn_agrees_with_imbalanced_learn(rows, width, k):
    x, y = blobs(rows, classes=4, width=width, gap=1.5)
    peer = EditedNearestNeighbours(n_neighbors=k, kind_sel="mode", sampling_strategy="all")
    peer.fit_resample(x, y)
    ours = make_selector("enn", k=k, exact=True, scale=False).fit(x, y)
    assert ours.sample_indices_.tolist() == sorted(peer.sample_indices_)


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("enn", blobs, {}),
        ("enn", blobs, {"distance_weights": True, "k": 7}),
        ("enn", blobs, {"fraction": 0.1, "k": 7}),
        ("enn", wave, {}),
        ("enn", wave, {"bins": 2}),
        ("ensemble", blobs, {}),
        ("ensemble", wave, {"members": ["enn", {"selector": "enn", "k": 20}, "iqr"]}),
        ("ensemble", blobs, {"members": ["enn", {"selector": "enn", "k": 9}], "fraction": 0.1}),
    ],
)
def test_wrong_labels_go(name, data, options):
    x, y = data()
    y, wrong = spoil(y, 0.05)
    gone = forgotten(name, x, y, **options)
    assert gone[wrong].mean() > (0.4 if "bins" in options else 0.65 if data is wave else 0.9)
    assert gone[~wrong].mean() < 0.07


@pytest.mark.parametrize("name", ["enn", "ensemble"])
@pytest.mark.parametrize("memory", [10**9, 300_000])
def test_wrong_labels_are_found_outside_the_reference(name, memory):
    (x, y), (new_x, new_y) = blobs(3000), blobs(seed=1)
    (y, wrong), (new_y, new_wrong) = spoil(y), spoil(new_y)
    fit = selector_class(name)().fit(Matrix.of(x), Labels(y, 3), Context(memory=memory))
    assert (fit.rows.rejected == wrong).mean() > 0.95
    assert (fit.scorer(Matrix.of(new_x), Labels(new_y, 3)).rejected == new_wrong).mean() > 0.95


def test_attribute_weights_see_through_useless_columns():
    x, y = blobs(width=80)
    assert forgotten("enn", x, y, attribute_weights=True).mean() < 0.03 < 0.12 < forgotten("enn", x, y).mean()


def test_distance_weights_let_a_twin_outvote_the_crowd():
    x, y = blobs()
    x[1], y[:2] = x[0] + 1e-4, 1
    assert forgotten("enn", x, y)[0] and not forgotten("enn", x, y, distance_weights=True)[0]


def test_enn_weights_are_the_share_of_agreeing_neighbours():
    x, y = blobs(200, gap=1)
    nearest = np.argsort(cdist(x, x))[:, 1:4]
    weights = make_selector("enn", scale=False).fit(x, y).weights_
    np.testing.assert_allclose(weights, (y[nearest] == y[:, None]).mean(axis=1), atol=1e-8)


def test_interior_keeps_the_border_and_a_little_of_everywhere():
    x, _ = wave(3000)
    gone = forgotten("interior", x, x[:, 0] > 0)
    assert gone[np.abs(x[:, 0]) < 0.05].mean() < 0.1
    assert 0.85 < gone[np.abs(x[:, 0]) > 0.5].mean() < 0.95


def test_interior_regression_keeps_surprises():
    x, y = wave()
    y, odd = spoil(y, 0.02)
    gone = forgotten("interior", x, y)
    assert gone.mean() > 0.3 and not gone[odd].any()


def board(rows, seed=0):
    x = np.random.default_rng(seed).uniform(0, 3, size=(rows, 2))
    return x, x.astype(int).sum(axis=1) % 2


@pytest.mark.parametrize("name", ["cnn", "ib3", "drop3"])
@pytest.mark.parametrize("block", [10_000, 800])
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
    y, wrong = spoil(y, 0.15)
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


def test_a_quorum_sets_how_many_members_must_agree():
    x, y = blobs()
    y, _ = spoil(y)
    x[:20, 3] = 50
    by_enn, by_iqr = forgotten("enn", x, y), forgotten("iqr", x, y)
    for quorum, expected in ((0.5, by_enn | by_iqr), (None, by_enn & by_iqr)):
        assert (forgotten("ensemble", x, y, members=["enn", "iqr"], quorum=quorum) == expected).all()


@pytest.mark.parametrize("options", [{}, {"members": ["lasso", "ridge"], "fraction": 0.7}])
def test_an_ensemble_forgets_useless_columns(options):
    x, y = blobs(width=10)
    assert np.flatnonzero(~forgotten("ensemble", x, y, axis="columns", **options)).tolist() == [0, 1, 2]
