import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import MultiTaskLasso, Ridge
from sklearn.preprocessing import scale

from retention_agent.selectors.estimators import make_selector
from tests.selectors.fitting import forgotten, where
from tests.selectors.tables import noise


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
