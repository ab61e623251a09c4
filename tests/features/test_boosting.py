import pickle

import numpy as np
import pytest

from retention_agent.features.boosting import BoostingParams, fit_boosted_model
from retention_agent.features.matrix import Feature, Labels, Matrix

QUICK = BoostingParams(rounds=30, leaves=15, learning_rate=0.3)


def table(rows, classes, seed=0):
    values = np.random.default_rng(seed).random((rows, 3))
    x = Matrix(values, tuple(Feature(name, "number") for name in "abc"))
    return x, Labels((values[:, 0] * classes).astype(int) if classes else values[:, 0], classes)


@pytest.mark.parametrize("classes", [2, 4])
def test_it_learns_classes(classes):
    x, y = table(500, classes, seed=1)
    chances = fit_boosted_model(*table(500, classes), params=QUICK).predict(x)
    assert chances.shape == (500, classes)
    assert np.allclose(chances.sum(axis=1), 1)
    assert (chances.argmax(axis=1) == y.values).mean() > 0.97


def test_it_learns_a_target_that_float32_would_flatten():
    x, y = table(500, 0)
    large = Labels(1e10 + y.values)
    assert np.abs(fit_boosted_model(x, large, params=QUICK).predict(x) - large.values).mean() < 0.02


def test_it_stops_early_on_noise():
    x, y = table(600, 2)
    noise = Labels(np.random.default_rng(5).permutation(y.values), 2)
    assert fit_boosted_model(x, noise, stop=table(300, 2, seed=1)).trees.current_iteration() < 20


def test_an_absent_class_is_unlikely_but_possible():
    x, y = table(600, 3)
    absent = fit_boosted_model(x.rows(y.values < 2), y.rows(y.values < 2), params=QUICK).predict(x)[:, 2]
    assert 0 < absent.min() <= absent.max() < 0.01


@pytest.mark.parametrize("classes", [0, 1, 2, 3])
@pytest.mark.parametrize("rows", [0, 1, 2, 5])
def test_tiny_tables_give_finite_predictions(rows, classes):
    model = fit_boosted_model(*table(rows, classes), stop=table(rows, classes, seed=1), params=QUICK)
    assert np.isfinite(model.predict(table(4, classes)[0])).all()
    assert len(model.predict(table(0, classes)[0])) == 0


def test_constant_and_empty_columns_give_the_class_shares():
    x, y = table(200, 2)
    x = Matrix(np.tile([1.0, np.nan, 0.0], (200, 1)), x.features)
    assert fit_boosted_model(x, y, stop=(x, y)).predict(x)[:, 1] == pytest.approx(y.values.mean(), abs=0.01)


def test_rows_without_a_label_are_left_out():
    x, y = table(300, 2)
    partly = Labels(np.where(np.arange(300) < 200, y.values, -1), 2)
    same = fit_boosted_model(x.rows(slice(200)), y.rows(slice(200)), params=QUICK)
    model = fit_boosted_model(x, partly, params=QUICK)
    assert (model.offset, model.trees.model_to_string()) == (same.offset, same.trees.model_to_string())


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_pickle_keeps_the_predictions(classes):
    x, y = table(300, classes)
    model = fit_boosted_model(x, y, stop=table(100, classes, seed=1), params=QUICK)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(x), model.predict(x))


def test_rows_in_one_leaf_get_one_prediction():
    x, y = table(300, 0)
    model = fit_boosted_model(x, y, params=BoostingParams(rounds=1, leaves=4))
    leaves = model.leaves(x, rounds=5)
    assert leaves.shape == (300, 1)
    assert len(set(zip(leaves[:, 0], model.predict(x), strict=True))) == 4


@pytest.mark.parametrize("classes", [0, 2, 5])
@pytest.mark.parametrize("learnable", [True, False])
def test_many_rows_get_the_predictions_that_a_few_at_a_time_do(classes, learnable):
    random = np.random.default_rng(classes)
    values = random.normal(size=(12_000, 5)).round(2) * learnable
    signal = values[:, 0] * values[:, 1] + values[:, 2] + random.normal(size=len(values))
    values[(signal > 1) & (random.random(len(values)) < 0.5) & learnable, 3] = np.nan
    y = Labels(signal).binned(classes) if classes else Labels(signal)
    model = fit_boosted_model(Matrix.of(values[:3000]), y.rows(slice(3000)), params=BoostingParams(rounds=40))
    # Gaps in columns that had none in training, and values beyond every threshold.
    values[random.random(values.shape) < 0.05] = np.nan
    values[random.random(values.shape) < 0.02] *= 1e30
    x = Matrix.of(values)
    by_lightgbm = [model.margins(x.rows(slice(start, start + 4000))) for start in range(0, len(x), 4000)]
    np.testing.assert_allclose(model.margins(x), np.concatenate(by_lightgbm), atol=1e-12)
