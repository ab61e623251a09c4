"""What every registered selector promises, in each of its forms."""

import pickle
import subprocess
import sys
import tracemalloc
from functools import cache
from typing import get_args

import numpy as np
import pytest
from pydantic import ValidationError

from retention_agent.commands.schema import policy_schema
from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Feature, Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.registry import selector_class, selector_names
from retention_agent.selectors.thresholds import CLASS_FLOOR, decide_columns, decide_rows
from tests.selectors.fitting import quick_options
from tests.selectors.tables import blobs, messy, noise

FORMS = [
    (name, axis)
    for name in selector_names()
    for axis in get_args(selector_class(name).model_fields["axis"].annotation)
]
every_form = pytest.mark.parametrize(("name", "axis"), FORMS)
every_row_form = pytest.mark.parametrize(("name", "axis"), [form for form in FORMS if form[1] != "columns"])
both_tasks = pytest.mark.parametrize("target", ["label", "amount"])


def build(name, axis):
    return selector_class(name)(selector=name, axis=axis, **quick_options(name))


def encoded(target, seed=0):
    first, table = messy(), messy(seed=seed)
    x = Encoder.fit(first, exclude=("label", "amount")).transform(table)
    return x, LabelEncoder.fit(first[target]).transform(table[target])


@cache
def fitted(name, axis, target):
    return build(name, axis).fit(*encoded(target), Context(seed=7))


@every_form
@both_tasks
def test_a_messy_table_gets_a_safe_decision(name, axis, target):
    x, y = encoded(target)
    fit = fitted(name, axis, target)
    if axis != "columns":
        forget = decide_rows(fit.rows, y, 0.3).forget
        assert forget.sum() == round(0.3 * len(x))
        assert fit.rows.judges_unlabelled or not forget[~y.known].any()
        if fit.weights is not None:
            assert fit.weights.shape == (len(x),)
            assert ((fit.weights >= 0) & (fit.weights <= 1)).all()
    if axis != "rows":
        assert np.isfinite(fit.columns.values[[f.forgettable for f in x.features]]).all()
        forget = decide_columns(fit.columns, x.features, 1.0)
        assert "day" in {feature.name for feature in x.columns(~forget).features}


@every_row_form
def test_no_class_is_emptied(name, axis):
    _, y = encoded("label")
    kept = ~decide_rows(fitted(name, axis, "label").rows, y, 1.0).forget
    floor = np.minimum(np.bincount(y.values[y.known]), CLASS_FLOOR)
    assert (np.bincount(y.values[y.known & kept]) >= floor).all()


@every_form
def test_a_seed_repeats_and_the_input_is_untouched(name, axis):
    x, y = encoded("label")
    again, first = build(name, axis).fit(x, y, Context(seed=7)), fitted(name, axis, "label")
    for one, other in ((first.rows, again.rows), (first.columns, again.columns)):
        if one is not None:
            np.testing.assert_array_equal(one.values, other.values)
            np.testing.assert_array_equal(one.rejected, other.rejected)
    np.testing.assert_array_equal(x.values, encoded("label")[0].values)


@every_row_form
@both_tasks
def test_a_pickled_scorer_judges_unseen_rows(name, axis, target):
    fit = fitted(name, axis, target)
    threshold = decide_rows(fit.rows, encoded(target)[1], 0.4).threshold
    scorer, threshold = pickle.loads(pickle.dumps((fit.scorer, threshold)))
    x, y = encoded(target, seed=1)
    scores = scorer(x, y)
    np.testing.assert_array_equal(scores.values, fit.scorer(x, y).values)
    assert (scores.rejected is None) == (fit.rows.rejected is None)
    assert 0.15 < threshold.apply(scores, y).mean() < 0.7
    for few in (slice(0), slice(20, 21), slice(50, 51)):
        assert scorer(x.rows(few), y.rows(few)).values.shape == (len(x.rows(few)),)


@every_form
def test_its_rule_is_as_declared(name, axis):
    options = {key: value for key, value in quick_options(name).items() if key != "fraction"}
    try:
        selector = selector_class(name)(selector=name, axis=axis, **options)
    except ValidationError as error:
        assert "fraction" in str(error)
        return
    if selector.fraction is None:
        fit = selector.fit(*encoded("label"), Context())
        assert all(scores.rejected is not None for scores in (fit.rows, fit.columns) if scores)


@every_form
def test_it_needs_a_target_only_if_it_says_so(name, axis):
    selector, (x, _) = build(name, axis), encoded("label")
    if selector.needs_target():
        with pytest.raises(UsageError, match=r"target|label"):
            selector.fit(x, None, Context())
    else:
        fit = selector.fit(x, None, Context())
        assert len((fit.rows or fit.columns).values) in x.values.shape


@every_form
@pytest.mark.parametrize("case", ["one row", "one class", "one column", "all alike", "no labels"])
def test_degenerate_input_gets_scores_or_a_message(name, axis, case):
    values, codes = blobs(60)
    values, codes = {
        "one row": (values[:1], codes[:1]),
        "one class": (values, codes * 0),
        "one column": (values[:, :1], codes),
        "all alike": (values * 0, codes),
        "no labels": (values, codes * 0 - 1),
    }[case]
    try:
        fit = build(name, axis).fit(Matrix.of(values), Labels(codes, max(1, codes.max() + 1)), Context())
    except UsageError as error:
        assert case != "one column" or axis != "rows", error
        return
    assert axis == "columns" or fit.rows.values.shape == (len(values),)
    assert axis == "rows" or fit.columns.values.shape == (values.shape[1],)


@pytest.mark.parametrize("name", selector_names())
@pytest.mark.slow
def test_memory_stays_within_the_allowance(name):
    """A byte for each pair of these rows would be 144 MB. tracemalloc sees NumPy's arrays."""
    axis = selector_class(name).model_fields["axis"].default
    fitted(name, axis, "label")  # imports and compiles outside the measurement
    values, codes = blobs(12_000, width=3)
    x, y, allowance = Matrix.of(values), Labels(codes, 3), 125_000_000  # the least that a policy gives
    tracemalloc.start()
    try:
        build(name, axis).fit(x, y, Context(memory=allowance))
        assert tracemalloc.get_traced_memory()[1] < allowance
    finally:
        tracemalloc.stop()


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


@pytest.fixture(scope="module")
def documented():
    return policy_schema()


@pytest.mark.parametrize("name", selector_names())
def test_every_option_is_documented(name, documented):
    kind = selector_class(name)
    assert kind.__doc__
    schema = documented["$defs"][kind.__name__]
    assert [key for key, option in schema["properties"].items() if not option.get("description")] == []
    assert schema["additionalProperties"] is False


def test_no_module_imports_a_learning_library_before_a_fit():
    script = (
        "import sys; from retention_agent.selectors.registry import *;"
        "[selector_class(name) for name in selector_names()];"
        "print(*{'sklearn', 'scipy', 'numba', 'faiss', 'torch', 'lightgbm', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
