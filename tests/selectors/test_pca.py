import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from retention_agent.selectors.estimators import make_selector
from tests.selectors.fitting import forgotten, where
from tests.selectors.tables import noise


def test_pca_forgets_one_of_a_redundant_pair_then_the_columns_of_least_weight():
    related = noise(2000, 1) + 0.6 * noise(2000, 4, seed=1)
    x = np.column_stack([related, 1000 * related[:, 0] + 5, noise(2000, 2, seed=2), np.ones(2000)])
    assert where(forgotten("pca", x)) == [4, 7]
    assert where(forgotten("pca", x, fraction=0.5)) == [4, 5, 6, 7]
    ratios = make_selector("pca", components=3).fit(x).explained_variance_ratio_
    np.testing.assert_allclose(ratios, PCA(3).fit(scale(x)).explained_variance_ratio_, rtol=1e-3)


@pytest.mark.parametrize("distance", [3, 1e6])
def test_pca_rows_off_the_plane_go_first_or_last(distance):
    x = noise(1000, 2) @ noise(2, 8, seed=1) + 0.05 * noise(1000, 8, seed=2)
    x[:10] += distance * noise(10, 8, seed=3)
    assert where(forgotten("pca", x, axis="rows", fraction=0.01)) == list(range(10))
    assert where(~forgotten("pca", x, axis="rows", fraction=0.99, drop="typical")) == list(range(10))
