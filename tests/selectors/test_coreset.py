from functools import cache

import numpy as np
import pytest

from retention_agent.features.boosting import BoostingParams, fit_boosted_model
from retention_agent.features.matrix import Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.coreset.selector import Coreset
from retention_agent.selectors.coreset.teacher import fit_teacher

ROWS = 3000
both_tasks = pytest.mark.parametrize("classes", [2, 0])


def table(classes, seed=0, rows=ROWS):
    """A disc, or a bump, with a tenth of its labels spoilt. Returns the clean labels too."""
    random = np.random.default_rng(seed)
    values = random.uniform(-1, 1, (rows, 3))
    radius, corrupted = np.hypot(values[:, 0], values[:, 1]), random.random(rows) < 0.1
    if classes:
        clean = (radius < 0.7).astype(int)
        return Matrix.of(values), Labels(clean ^ corrupted, 2), clean
    clean = np.exp(-4 * radius**2)
    return Matrix.of(values), Labels(clean + corrupted * random.choice([-1, 1], rows)), clean


@cache
def fitted(classes):
    return Coreset(fraction=0.92).fit(*table(classes)[:2], Context())


def error(classes, rows):
    (x, y, _), (test, _, truth) = table(classes), table(classes, seed=1)
    guess = fit_boosted_model(x.rows(rows), y.rows(rows), params=BoostingParams(rounds=60)).predict(test)
    return np.mean((guess.argmax(axis=1) != truth) if classes else (guess - truth) ** 2)


@both_tasks
def test_it_beats_a_random_sample_of_twice_the_size(classes):
    kept = np.flatnonzero(fitted(classes).rows.values < 0.08)
    assert len(kept) == 0.08 * ROWS
    assert error(classes, kept) < error(classes, np.arange(2 * len(kept)))


@both_tasks
def test_it_skips_spoilt_labels_among_fitted_and_unseen_rows(classes):
    fit, unseen = fitted(classes), table(classes, seed=2)
    for (_, y, clean), scores in (table(classes), fit.rows), (unseen, fit.scorer(*unseen[:2])):
        assert (y.values != clean)[scores.values < 0.08].mean() < 0.06


@both_tasks
@pytest.mark.parametrize("share", [0.05, 0.3, 0.7])
def test_a_score_is_the_share_of_rows_before_it(classes, share):
    fit = fitted(classes)
    assert (fit.rows.values < share).mean() == pytest.approx(share, abs=1e-3)
    assert (fit.scorer(*table(classes, seed=2)[:2]).values < share).mean() == pytest.approx(share, rel=0.3)


@pytest.mark.slow
def test_it_draws_what_the_staying_rows_do_not_teach():
    x, _, clean = table(2)
    left = x.values[:, 0] < 0
    staying = left & (np.arange(ROWS) % 3 > 0)
    shares = []
    for seed in range(4):
        scores = Coreset(fraction=0.92).fit(x, Labels(clean, 2), Context(seed, staying=staying)).rows.values
        assert (scores[staying] == 0).all()
        shares.append(left[~staying & (scores < 0.05)].mean())
    assert np.mean(shares) < 0.7 * left[~staying].mean()


def test_a_rare_class_is_among_the_first_rows():
    x, y, _ = table(2, rows=1000)
    y = Labels(np.where(np.arange(1000) < 8, 2, y.values), 4)
    scores = Coreset(fraction=0.9).fit(x, y, Context()).rows.values
    assert (scores[:8] < 0.06).sum() >= 5


def test_rows_without_a_label_are_not_judged():
    x, y, _ = table(2, rows=300)
    y = Labels(np.where(np.arange(300) % 4, y.values, -1), 2)
    fit = Coreset().fit(x, y, Context())
    for scores in fit.rows, fit.scorer(x, y):
        assert np.array_equal(np.isnan(scores.values), ~y.known)


@pytest.mark.parametrize("fraction", [0.0, 1.0, "max"])
@pytest.mark.parametrize("stay", [0, 99, 100])
def test_extreme_requests_still_score_every_row(fraction, stay):
    x, y, _ = table(0, rows=100)
    fit = Coreset(fraction=fraction).fit(x, y, Context(staying=np.arange(100) < stay))
    for scores in fit.rows, fit.scorer(x, y):
        assert ((scores.values >= 0) & (scores.values <= 1)).all()


def test_the_teacher_does_not_learn_a_label_from_its_copies():
    random = np.random.default_rng(0)
    x = Matrix.of(np.tile(random.random((300, 3)), (3, 1)))
    y = Labels(np.tile(random.integers(2, size=300), 3), 2)
    assert fit_teacher(x, y, 10_000, 0).predictions.mean() < 0.55


def test_the_teacher_learns_a_table_with_few_distinct_rows():
    codes = np.arange(600) % 4
    assert fit_teacher(Matrix.of(codes[:, None]), Labels(codes % 2, 2), 10_000, 0).predictions.min() > 0.9
