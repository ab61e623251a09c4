from statistics import NormalDist

import numpy as np
import pytest
from sklearn import metrics as sk

from retention_agent.features.matrix import Labels
from retention_agent.guard.learning_curve import LearningCurve
from retention_agent.guard.loss_bound import loss_bound, tango_upper_bound
from retention_agent.guard.metrics import HeldOutLabels, metric_score

Z = NormalDist().inv_cdf(0.95)


def truth_of(values, classes=2, weights=None, keys=None):
    rows = len(values)
    return HeldOutLabels(
        Labels(values, classes),
        np.ones(rows) if weights is None else weights,
        np.arange(rows) if keys is None else keys,
    )


def paired(rng, rows, lost, gained):
    """Labels and two models' predictions, whose true difference in accuracy is `lost - gained`."""
    y, draw = rng.integers(2, size=rows), rng.random(rows)
    wrong = (draw > 1 - gained) | ((draw > 0.5) & (draw < 0.6)), (draw < lost) | ((draw > 0.5) & (draw < 0.6))
    return y, *(np.eye(2)[y ^ errors] for errors in wrong)


def test_tango_gives_the_known_values():
    assert tango_upper_bound(20, 15, 2000, Z) == pytest.approx(0.00762, abs=1e-5)
    assert tango_upper_bound(0, 0, 268, Z) < 0.01 < tango_upper_bound(0, 0, 267, Z)
    assert tango_upper_bound(50, 0, 50, Z) == 1


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "f1_macro", "auc"])
def test_weighted_metrics_equal_scikit_learns(metric):
    rng = np.random.default_rng(0)
    y, weights = rng.integers(3, size=3000), rng.uniform(0.1, 1, 3000)
    guess = rng.integers(1, 9, (3000, 3)) + 3 * np.eye(3)[y]
    guess /= guess.sum(axis=1, keepdims=True)
    said, options = guess.argmax(axis=1), {"sample_weight": weights}
    expected = {
        "accuracy": sk.accuracy_score(y, said, **options),
        "balanced_accuracy": sk.balanced_accuracy_score(y, said, **options),
        "f1_macro": sk.f1_score(y, said, average="macro", **options),
        "auc": sk.roc_auc_score(y, guess, multi_class="ovr", **options),
    }
    assert metric_score(metric, truth_of(y, 3, weights), guess) == pytest.approx(expected[metric])


def test_r2_survives_a_large_offset():
    y, noise = np.random.default_rng(0).normal(size=(2, 500))
    assert metric_score("r2", truth_of(y + 1e9, 0), y + 1e9 + noise / 2) == pytest.approx(
        sk.r2_score(y, y + noise / 2)
    )


@pytest.mark.parametrize(
    ("rows", "gained", "copies"), [(100, 0, 1), (1000, 0.002, 1), (3000, 0.03, 1), (1000, 0.002, 3)]
)
def test_a_loss_just_over_budget_seldom_passes(rows, gained, copies):
    rng, passed = np.random.default_rng(1), 0
    for _ in range(1000):
        y, before, after = (np.repeat(part, copies, 0) for part in paired(rng, rows, gained + 0.0101, gained))
        truth = truth_of(y, keys=np.arange(len(y)) // copies)
        passed += loss_bound("accuracy", truth, before, after, 0.95) <= 0.01
    assert passed <= 65


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1_macro", "auc", "r2"])
@pytest.mark.slow
def test_the_bootstrap_covers_the_true_loss_and_is_not_slack(metric):
    def draw(rng, rows):
        y, first, second = rng.integers(2, size=rows), *rng.normal(size=(2, rows))
        guesses = [y + 0.5 * first, y + 0.5 * first + 0.2 * second]
        if metric == "r2":
            return truth_of(y.astype(float), 0), *guesses
        return truth_of(y), *(np.column_stack([1 - guess, guess]) for guess in guesses)

    rng = np.random.default_rng(2)
    truth, before, after = draw(rng, 300_000)
    loss = metric_score(metric, truth, before) - metric_score(metric, truth, after)
    misses = sum(loss_bound(metric, *draw(rng, 500), 0.95) < loss for _ in range(150))
    assert 2 <= misses <= 13


def test_copies_of_rows_add_no_confidence():
    parts = paired(np.random.default_rng(3), 2000, 0.02, 0.01)
    y, before, after = (np.repeat(part, 3, 0) for part in parts)
    tripled = loss_bound("accuracy", truth_of(y, keys=np.arange(6000) // 3), before, after, 0.95)
    assert tripled == pytest.approx(loss_bound("accuracy", truth_of(parts[0]), *parts[1:], 0.95), rel=0.01)


def test_the_learning_curve_slows_and_never_falls():
    assert (
        0
        < LearningCurve(0.01).gain(4, 8)
        < LearningCurve(0.01).gain(1, 2)
        < LearningCurve(0.01).gain(1, 1e9)
        < 0.02
    )
    assert LearningCurve(-0.01).gain(1, 8) == LearningCurve(0.01).gain(8, 8) == 0
