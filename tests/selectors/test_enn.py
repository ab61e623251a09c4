import numpy as np
import pytest
from imblearn.under_sampling import EditedNearestNeighbours
from scipy.spatial.distance import cdist

from retention_agent.features.matrix import Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.estimators import make_selector
from retention_agent.selectors.registry import selector_class
from tests.selectors.fitting import forgotten
from tests.selectors.tables import blobs, corrupt_labels, wave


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
    y, wrong = corrupt_labels(y, 0.05)
    gone = forgotten(name, x, y, **options)
    assert gone[wrong].mean() > (0.4 if "bins" in options else 0.65 if data is wave else 0.9)
    assert gone[~wrong].mean() < 0.07


@pytest.mark.parametrize("name", ["enn", "ensemble"])
@pytest.mark.parametrize("memory", [10**9, 300_000])
def test_wrong_labels_are_found_outside_the_reference(name, memory):
    (x, y), (new_x, new_y) = blobs(3000), blobs(seed=1)
    (y, wrong), (new_y, new_wrong) = corrupt_labels(y), corrupt_labels(new_y)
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
