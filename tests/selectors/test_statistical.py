"""random, duplicates, missing, iqr, variance, pca, lasso and ridge find what was planted."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import MultiTaskLasso, Ridge
from sklearn.preprocessing import scale

from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.matrix import Feature, Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.decide import decide_rows
from retention_agent.selectors.estimators import make_selector
from retention_agent.selectors.registry import selector_class
from tests.selectors.planted import forgotten


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def where(mask):
    return np.flatnonzero(mask).tolist()


def test_random_takes_the_same_share_of_every_stratum():
    x, y = noise(1000, 2), np.repeat([0, 1, 2], [800, 150, 50])
    assert np.bincount(y[forgotten("random", x, y, fraction=0.6)]).tolist() == [480, 90, 30]
    amounts = np.linspace(0, 1, 1000)
    assert (forgotten("random", x, amounts, fraction=0.6).reshape(10, -1).sum(axis=1) == 60).all()
    assert (forgotten("random", x, fraction=0.5) != forgotten("random", x, fraction=0.5, seed=1)).any()


def test_random_is_stratified_among_the_eligible_rows():
    y, staying = Labels(np.arange(1000) % 2, 2), np.arange(1000) < 600
    fit = selector_class("random")(fraction=0.5).fit(Matrix.of(noise(1000, 1)), y, Context(staying=staying))
    assert np.bincount(y.values[decide_rows(fit.rows, y, 0.5, ~staying).forget]).tolist() == [100, 100]


def test_duplicate_rows_are_exact_and_the_first_stays():
    frame = pd.DataFrame({"n": [2**53, 2**53 + 1, 2**53, 7, 7, 7], "s": ["a", "a", "a", None, None, "b"]})
    assert where(forgotten("duplicates", frame)) == [2, 4]
    assert where(forgotten("duplicates", frame, keys="n")) == [2, 4, 5]
    assert where(forgotten("duplicates", frame, [0.5, 1.5, 2.5, 3.5, 3.5, 3.5])) == [4]
    assert where(forgotten("duplicates", np.array([[1.0], [1 + 1e-12], [np.nan], [np.nan]]))) == [3]
    with pytest.raises(UsageError, match="'m'"):
        forgotten("duplicates", frame, keys="m")


def test_duplicates_of_fitted_rows_are_known_in_later_batches():
    scorer = selector_class("duplicates")().fit(Matrix.of(np.eye(3)), None, Context()).scorer
    later = Matrix.of(np.array([[0, 1, 0], [5, 5, 5], [5, 5, 5]]))
    assert scorer(later, None).rejected.tolist() == [True, False, True]


def test_duplicate_columns_are_not_those_that_only_encode_alike():
    a = noise(50)
    words = ["x", "x", "y", "x", "x"] * 10
    columns = {
        "a": a,
        "near": a + 1e-12,
        "copy": a,
        "w": words,
        "upper": list(map(str.upper, words)),
        "w2": words,
    }
    assert where(forgotten("duplicates", pd.DataFrame(columns), axis="columns")) == [2, 5]
    table = pa.table(columns)
    x = Encoder.fit(table, fixed=["copy"]).transform(table)
    assert where(selector_class("duplicates")(axis="columns").fit(x, None, Context()).columns.rejected) == [
        0,
        5,
    ]


def test_missing():
    x = noise(100, 10)
    x[[3, 40], 2:] = x[:60, 9] = x[:20, 8] = np.nan
    assert where(forgotten("missing", x)) == [3, 40]
    assert where(forgotten("missing", x, axis="columns")) == [9]
    assert where(forgotten("missing", x, axis="columns", threshold="10%")) == [8, 9]


def test_iqr_is_tukeys_rule_and_leaves_flags_alone():
    x = np.column_stack([noise(2000, 3), np.arange(2000) < 50])
    x[5, 0], x[6, 1] = np.inf, np.nan
    low, high = np.nanquantile(x[:, :3], [0.25, 0.75], axis=0)
    outside = (x[:, :3] < low - 1.5 * (high - low)) | (x[:, :3] > high + 1.5 * (high - low))
    assert where(forgotten("iqr", x)) == where(outside.any(axis=1))
    assert where(forgotten("iqr", x, columns="x1")) == where(outside[:, 1])
    assert where(forgotten("iqr", x, fraction=1 / 2000)) == [5]
    with pytest.raises(UsageError, match="'x9' is not a numeric"):
        forgotten("iqr", x, columns="x9")


def test_variance_does_not_depend_on_units():
    rare = np.arange(500) == 0
    frame = pd.DataFrame({"tiny": noise(500) / 1e6, "spike": rare * 1e6, "same": 3.0})
    frame = frame.assign(word=np.where(rare, "a", "b"), mark=["yes", None] * 250, wide=noise(500))
    assert where(forgotten("variance", frame)) == [2]
    assert where(forgotten("variance", frame, fraction=0.5)) == [1, 2, 3]
    assert where(forgotten("variance", frame, fraction=1 / 3, scale=False)) == [0, 2]


def test_pca_forgets_one_of_a_redundant_pair_then_the_columns_of_least_weight():
    related = noise(2000, 1) + 0.6 * noise(2000, 4, seed=1)
    x = np.column_stack([related, 1000 * related[:, 0] + 5, noise(2000, 2, seed=2), np.ones(2000)])
    assert where(forgotten("pca", x)) == [4, 7]
    assert where(forgotten("pca", x, fraction=0.5)) == [4, 5, 6, 7]
    ratios = make_selector("pca", components=3).fit(x).explained_variance_ratio_
    np.testing.assert_allclose(ratios, PCA(3).fit(scale(x)).explained_variance_ratio_, rtol=1e-3)


@pytest.mark.parametrize("distance", [3, 1e6])
def test_pca_rows_off_the_plane_go_first_or_last(distance):
    x = noise(1000, 2) @ noise(2, 8, seed=1) + 0.05 * noise(1000, 8, seed=2)
    x[:10] += distance * noise(10, 8, seed=3)
    assert where(forgotten("pca", x, axis="rows", fraction=0.01)) == list(range(10))
    assert where(~forgotten("pca", x, axis="rows", fraction=0.99, drop="typical")) == list(range(10))


@pytest.mark.parametrize(
    ("name", "options"), [("lasso", {}), ("lasso", {"fraction": 0.7}), ("ridge", {"fraction": 0.7})]
)
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_linear_selectors_forget_the_useless_columns(name, options, classes):
    frame = pd.DataFrame(noise(1500, 10) * np.logspace(-3, 3, 10))
    y = (
        1000 * frame[0]
        + np.where(frame[4] > 0, 1, -1)
        + np.where(frame[7] > 0, 2, 0)
        + 0.3 * noise(1500, seed=1)
    )
    frame[4] = np.where(frame[4] > 0, "high", "low")
    frame.loc[frame[7] > 0, 7] = np.nan
    y = pd.qcut(y, classes, labels=False) if classes else y
    kept = where(~forgotten(name, frame, y, **options))
    assert {0, 4, 7} <= set(kept) and len(kept) <= (3 if options else 4)


def test_coefficients_are_scikit_learns():
    x = scale(noise(600, 6) + noise(600, 1, seed=1))
    y = scale(x @ [1, -2, 0.5, 0, 0, 0] + noise(600, seed=2))
    for name, peer in (("lasso", MultiTaskLasso(0.05, tol=1e-8)), ("ridge", Ridge(0.05 * 600))):
        ours = make_selector(name, strength=0.05, fraction=0.5).fit(x, y).coefficients_
        np.testing.assert_allclose(ours, np.abs(peer.fit(x, y[:, None]).coef_).ravel(), atol=1e-3)


def test_lasso_forgets_nothing_when_it_finds_no_linear_relation():
    x = noise(1000, 4)
    assert not forgotten("lasso", x, x[:, 0] * x[:, 1] > 0).any()


@pytest.mark.parametrize("name", ["pca", "ridge"])
def test_many_categories_fit_in_memory(name):
    codes = np.random.default_rng(0).integers(40, size=(500, 200)).astype(np.float32)
    x = Matrix(codes, tuple(Feature(f"c{i}", "category", 40) for i in range(200)))
    tracemalloc.start()
    try:
        selector_class(name)(fraction=0.5).fit(x, Labels(noise(500)), Context(memory=30_000_000))
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()
