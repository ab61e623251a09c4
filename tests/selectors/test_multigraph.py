import pickle

import numpy as np
import pytest

from retention_agent.features.matrix import Labels, Matrix
from retention_agent.selectors.base import Context
from tests.selectors.fitting import fit
from tests.selectors.tables import ring, slope, with_messy_columns

CENTRES = np.random.default_rng(9).normal(size=(3, 40))


def blobs(rows=600, seed=0):
    truth = np.arange(rows) % 3
    return CENTRES[truth] + np.random.default_rng(seed).normal(0, 1.5, (rows, 40)), truth


def few(truth, count=12):
    return Labels(np.where(np.arange(len(truth)) < count, truth, -1), 3)


@pytest.mark.parametrize("memory", [10**9, 1], ids=["whole", "sampled"])
def test_labels_are_inferred_from_a_few(memory):
    values, truth = blobs(900)
    labels = fit("multigraph", Matrix.of(values), few(truth), Context(memory=memory)).details["labels"]
    assert np.mean(labels == truth) > 0.98


def test_the_vote_beats_one_graph():
    values, truth = blobs()
    many, one = (
        fit("multigraph", Matrix.of(values), few(truth), graphs=n).details["labels"] for n in (20, 1)
    )
    assert np.mean(many != truth) < np.mean(one != truth) / 2


def test_unlabelled_rows_between_the_classes_go_first():
    values, truth = blobs()
    values[-20:] += CENTRES.mean(axis=0) - CENTRES[truth[-20:]]
    scores = fit("multigraph", Matrix.of(values), few(truth)).rows
    assert scores.judges_unlabelled
    assert np.isin(np.arange(580, 600), np.argsort(-scores.values)[:60]).sum() >= 10  # by chance, 2
    typical = fit("multigraph", Matrix.of(values), few(truth), drop="typical", fraction=0.5).rows
    np.testing.assert_allclose(typical.values, 1 - scores.values)


def test_a_wrong_label_cannot_vouch_for_itself():
    values, truth = blobs()
    truth[0] = 1
    found = fit("multigraph", Matrix.of(values), few(truth, 30))
    assert np.flatnonzero(found.rows.rejected[:30]).tolist() == [0]
    new_values, new_truth = blobs(90, seed=1)
    new_truth[5] = 0
    unseen = pickle.loads(pickle.dumps(found.scorer))(Matrix.of(new_values), Labels(new_truth, 3))
    assert unseen.rejected[5] and unseen.rejected.sum() <= 3


def test_regression_finds_wild_values_and_fills_in_missing_ones():
    x, y, wild = slope(900, wild=0.03)
    hidden = np.arange(900) % 3 == 0
    found = fit("multigraph", x, Labels(np.where(hidden, np.nan, y.values)))
    assert found.rows.rejected[wild & ~hidden].all() and found.rows.rejected[~wild].mean() < 0.1
    assert np.abs(found.details["labels"] - y.values)[hidden & ~wild].mean() < 12


@pytest.mark.parametrize("make", [ring, slope])
def test_messy_and_tiny_tables(make):
    x, y = with_messy_columns(*make(200)[:2])
    first, second = (fit("multigraph", x, y).rows.values for _ in range(2))
    assert np.array_equal(first, second) and np.isfinite(first).all()
    for rows in (1, 2, 3):
        assert len(fit("multigraph", *make(rows)[:2]).rows.values) == rows
