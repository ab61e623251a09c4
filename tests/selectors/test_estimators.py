import doctest
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.pipeline import make_pipeline
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from retention_agent.errors import UsageError
from retention_agent.selectors import estimators
from retention_agent.selectors.estimators import make_selector
from retention_agent.selectors.registry import selector_names
from tests.selectors.fitting import forgotten, quick_options
from tests.selectors.tables import blobs, corrupt_labels, messy


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", selector_names())
@pytest.mark.slow
def test_scikit_learns_own_checks(name):
    results = check_estimator(make_selector(name, **quick_options(name)), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert len(results) > 30


def test_the_docstring_example():
    assert doctest.testmod(estimators) == (0, 3)


def test_a_grid_search_varies_options_in_a_pipeline():
    x, y = blobs(600)
    noisy, _ = corrupt_labels(y, 0.2)
    pipeline = make_pipeline(make_selector("variance"), make_selector("enn"), KNeighborsClassifier(1))
    grid = {"enn__k": np.array([5, 9]), "enn__fraction": [0.0, None]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(x, noisy)
    assert search.best_params_["enn__fraction"] is None
    assert search.score(*blobs(seed=5)) > 0.95


def test_clones_and_pickles_keep_their_options():
    selector = make_selector("ensemble", members=["enn", {"selector": "iqr", "factor": 2}], seed=3)
    for copy in (clone(selector), pickle.loads(pickle.dumps(selector))):
        assert copy.get_params() == selector.get_params()
    assert repr(make_selector("enn", k=5, scale=False)) == "Enn(k=5, scale=False)"


def test_frames_and_string_labels_come_back_as_they_were():
    frame = messy().to_pandas().set_index(np.arange(400) * 7)
    frame["colour"] = frame["colour"].astype("category")
    frame["mixed"] = [1, "two", None, 3.5] * 100
    x, y = frame.drop(columns=["label", "amount"]), frame["label"]
    selector = make_selector("enn")
    kept_x, kept_y = selector.fit_resample(x, y)
    pd.testing.assert_frame_equal(kept_x, x.iloc[selector.sample_indices_])
    pd.testing.assert_series_equal(kept_y, y.iloc[selector.sample_indices_])
    assert len(kept_x) < len(x) and kept_y.isna().sum() == y.isna().sum()
    assert list(selector.classes_) == ["down", "few", "rare", "up"]
    assert selector.weights_.shape == selector.scores_.shape == (400,)


def test_column_selectors_keep_what_they_cannot_judge():
    x = messy().to_pandas()
    selector = make_selector("variance").fit(x)
    pd.testing.assert_frame_equal(selector.transform(x), x.drop(columns=["constant", "empty"]))
    assert list(selector.get_feature_names_out()) == list(selector.transform(x).columns)
    assert np.isnan(selector.variances_[list(x).index("note")])
    as_frame = make_selector("variance").set_output(transform="pandas").fit_transform(np.eye(3)[:2])
    assert list(as_frame) == ["x0", "x1"]
    with pytest.raises(ValueError, match="feature names"):
        selector.transform(x.iloc[:, ::-1])


def test_every_container_gives_the_same_rows():
    x, y = load_iris(return_X_y=True)
    expected = x[~forgotten("enn", x, y)]
    names = np.array(["a", "b", "c"])[y]
    cases = [(x.tolist(), names.tolist()), (pd.DataFrame(x), y), (pl.DataFrame(x), pl.Series(names))]
    for data, labels in cases:
        kept, _ = make_selector("enn").fit_resample(data, labels)
        assert type(kept) is type(data)
        np.testing.assert_array_equal(np.array(kept), expected)


def test_inferred_labels_are_the_users_own():
    x, y = blobs(300)
    names = np.array(["a", "b", "c"], object)[y]
    selector = make_selector("multigraph", **quick_options("multigraph")).fit(
        x, np.where(np.arange(300) < 60, names, None)
    )
    assert (selector.labels_ == names).mean() > 0.9


def test_scale_false_uses_the_features_as_given():
    x, y = blobs()
    x[:, 3] *= 10_000
    assert forgotten("enn", x, y).mean() < 0.03
    assert forgotten("enn", x, y, scale=False).mean() > 0.4


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("emn", {}, "did you mean 'enn'"),
        ("enn", {"kk": 3}, "kk"),
        ("enn", {"k": 0}, "k: .*greater"),
        ("enn", {"axis": "columns"}, "axis: .*'rows'"),
        ("enn", {"fraction": "max"}, "give a number"),
        ("enn", {"task": "ranking"}, "task must be"),
        ("random", {}, "add `fraction`"),
        ("pca", {"axis": "rows"}, "add `fraction`"),
        ("pca", {"drop": "typical"}, "axis: rows"),
        ("duplicates", {"fraction": 0.5}, "take out `fraction`"),
        ("duplicates", {"axis": "columns", "keys": "a"}, "`keys`"),
        ("ensemble", {"members": ["enn", "lasso"]}, "member lasso: axis"),
        ("ensemble", {"members": ["random"]}, "member random: .*add `fraction`"),
        ("ensemble", {"members": [3]}, "a member is"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(name, options, message):
    with pytest.raises(UsageError, match=message):
        make_selector(name, **options)


def test_a_long_polars_frame_with_free_text_is_read():
    frame = pl.DataFrame({"a": np.arange(100_000) % 7 / 2, "note": [f"note {i}" for i in range(100_000)]})
    assert len(make_selector("random", fraction=0.9).fit_resample(frame)[0]) == 10_000
