import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from retention_agent import make_selector
from retention_agent.features.matrix import Labels, Matrix, RowExtras
from retention_agent.selectors.balanced.selector import Balanced, _score
from retention_agent.selectors.balanced.sums import SumsModel
from retention_agent.selectors.base import Context


def skewed(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(rows, 3)), rng.lognormal(size=rows)])
    return x, (x[:, 0] + x[:, 1] - 0.3 * x[:, 3] > rng.logistic(size=rows) + 1).astype(int)


@pytest.mark.parametrize("share", [0.03, 0.37, 0.8])
def test_every_row_has_the_same_chance(share):
    """Outliers, wrong labels and rows without one are as likely to stay as any other."""
    x, y = skewed(600)
    y[::9] = -1
    x, y = Matrix.of(x), Labels(y, 2)
    model, draws = SumsModel.fit(x, y, Context(sampled=True), large=False), 120
    stays = sum(_score(model, share, seed, x, y).values < share for seed in range(draws))
    deviations = (stays - draws * share) / np.sqrt(draws * share * (1 - share))
    assert 0.85 < deviations.std() < 1.15
    for group in (x.values[:, 3] > 4, y.values == -1, (y.values == 1) & (x.values[:, 0] < 0)):
        assert abs(deviations[group].mean()) < 3.5 / np.sqrt(group.sum())


@pytest.mark.parametrize("target", ["classes", "numbers", None])
def test_means_and_shares_are_much_closer_than_chance(target):
    x, y = skewed(10_000)
    labels = {"classes": y, "numbers": x[:, 0] * x[:, 1] + y, None: None}[target]
    kept = make_selector("balanced", fraction=0.9).fit(x, labels).sample_indices_
    assert len(kept) == 1000
    # A random sample's means have a standard error of 3% of a deviation.
    assert (np.abs(x[kept].mean(axis=0) - x.mean(axis=0)) < 0.012 * x.std(axis=0)).all()
    assert target != "classes" or abs(y[kept].mean() - y.mean()) < 0.002


def test_a_linear_model_learns_what_it_would_from_all_rows():
    x, y = skewed(10_000)

    def distance(rows):
        fits = (LogisticRegression(C=100).fit(x[each], y[each]) for each in (rows, slice(None)))
        return np.linalg.norm(np.subtract(*(fit.coef_ for fit in fits)))

    chance = np.mean([distance(np.random.default_rng(seed).permutation(10_000)[:1000]) for seed in range(10)])
    assert distance(make_selector("balanced", fraction=0.9).fit(x, y).sample_indices_) < chance / 3


def test_each_file_keeps_its_share():
    x, y = skewed(5000)
    files = np.arange(5000) // 100
    inputs = Matrix(x.astype(np.float32), Matrix.of(x).features, RowExtras(files=files))
    kept = Balanced(fraction=0.8).fit(inputs, Labels(y, 2), Context()).rows.values < 0.2
    assert np.bincount(files[kept]).tolist() == [20] * 50
