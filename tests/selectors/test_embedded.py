import pickle

import numpy as np
import pytest

from retention_agent.features.matrix import Feature, Labels, Matrix
from retention_agent.selectors.embedded.rules import extract_rules
from tests.selectors.fitting import fit
from tests.selectors.tables import ring, slope, with_messy_columns


@pytest.mark.parametrize("mode", ["drop", "weight"])
@pytest.mark.parametrize("make", [ring, slope])
def test_noise_goes_first_in_unseen_data_too(make, mode):
    x, y, wrong = make(800, 0, 0.1)
    found = fit("embedded", x, y, mode=mode)
    new_x, new_y, new_wrong = make(800, 0, 0.1, seed=1)
    unseen = pickle.loads(pickle.dumps(found.scorer))(new_x, new_y)
    for scores, planted in ((found.rows, wrong), (unseen, new_wrong)):
        assert planted[np.argsort(-scores.values)[: planted.sum()]].mean() > 0.85
    assert found.weights[wrong].mean() < 0.15
    assert (found.rows.rejected.mean() < 0.15) == (mode == "weight")


def test_rows_far_from_the_boundary_are_thinned_and_weigh_less():
    x, y, _ = ring(800)
    found = fit("embedded", x, y)
    gap = np.abs(np.hypot(*x.values.T) - 0.8)
    near, far = (gap > 0.03) & (gap < 0.1), gap > 0.35
    assert found.rows.rejected[near].mean() < 0.15 and 0.6 < found.rows.rejected[far].mean() < 0.95
    assert found.weights[far].mean() < 0.4 < 0.9 < found.weights[near].mean()


@pytest.mark.parametrize("axis", ["columns", "both"])
@pytest.mark.parametrize("make", [ring, slope])
def test_idle_columns_go(make, axis):
    x, y, _ = make(800, idle=10)
    found = fit("embedded", x, y, axis=axis)
    assert set(np.argsort(found.columns.values)[:2]) == {0, 1}
    assert not found.columns.rejected[:2].any() and found.columns.rejected.sum() >= 8


def test_a_class_that_cannot_be_learnt_is_not_all_noise():
    x, y, _ = ring(800)
    y = Labels(np.where(np.arange(800) < 20, 2, y.values), 3)
    assert (fit("embedded", x, y).weights[:20] > 0).sum() >= 10


def test_rules_recover_a_planted_condition():
    x = Matrix.of(np.random.default_rng(0).integers(0, 10, (800, 4)).astype(float))
    y = Labels(((x.values[:, 1] > 6) & (x.values[:, 2] <= 4)).astype(np.int32), 2)
    details = fit("embedded", x, y, rules=3).details
    assert details["fidelity"] > 0.99
    assert "if x1 > 6.5 and x2 <= 4.5 then class 1" in details["rules"]


def test_regression_rules_speak_in_the_targets_units():
    details = fit("embedded", *slope()[:2]).details
    assert 0.7 < details["fidelity"] < 1 and len(details["rules"]) == 8
    assert all(850 < float(rule.split()[-1]) < 1150 for rule in details["rules"])


def test_rules_name_levels_and_missing_values():
    kind, size = np.arange(400) % 4, np.where(np.arange(400) % 3, np.arange(400) % 7, np.nan)
    x = Matrix(np.column_stack([kind, size]), (Feature("kind", "category", 4), Feature("size", "number")))
    answers = Labels(((kind == 2) & np.isnan(size)).astype(int), 2)
    assert "if kind is level 2 and size is missing then class 1" in extract_rules(x, answers, 3, 0)["rules"]


def test_rules_place_a_time_by_its_percentile():
    x = Matrix(np.arange(1000.0)[:, None] // 100 * 7, (Feature("day", "time"),))
    rules = extract_rules(x, Labels((np.arange(1000) >= 800).astype(int), 2), 2, 0)["rules"]
    assert rules[1] == "if percentile of day > 75 then class 1"


def test_fidelity_is_measured_on_rows_that_the_rules_did_not_see():
    x, y, _ = ring(400, flipped=0.5)
    assert extract_rules(x, y, 400, 0)["fidelity"] < 0.65


@pytest.mark.parametrize("make", [ring, slope])
def test_messy_and_tiny_tables(make):
    x, y = with_messy_columns(*make(200)[:2])
    first, second = (fit("embedded", x, y, axis="both", steps=20) for _ in range(2))
    np.testing.assert_array_equal(first.rows.values, second.rows.values)
    assert np.array_equal(np.isfinite(first.rows.values), y.known)
    for rows in (1, 2, 3):
        assert len(fit("embedded", *make(rows)[:2], axis="both", steps=10).rows.values) == rows
