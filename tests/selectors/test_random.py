import numpy as np

from retention_agent.features.matrix import Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.registry import selector_class
from retention_agent.selectors.thresholds import decide_rows
from tests.selectors.fitting import forgotten
from tests.selectors.tables import noise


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
