import numpy as np
import pytest

from retention_agent.features.dense import Dense
from retention_agent.features.encoder import Encoder
from retention_agent.features.matrix import Matrix
from tests.selectors.tables import messy


@pytest.mark.parametrize("scale", [True, False])
def test_dense_coordinates_are_finite_and_map_back(scale):
    fitted = Encoder.fit(messy())
    dense = Dense.fit(fitted.transform(messy()), scale)
    points = dense.transform(fitted.transform(messy(seed=1)))
    assert np.isfinite((points**2).sum()) and points.shape == (400, dense.width)
    widths = dict(zip((f.name for f in fitted.features), dense.per_column(np.ones(dense.width)), strict=True))
    assert (widths["signal"], widths["colour"], widths["town"]) == (1, 4, 8)


def test_a_sentinel_does_not_flatten_its_column():
    values = np.random.default_rng(0).normal(5, 2, size=(1000, 1))
    values[:2, 0] = 1e12, np.nan
    x = Matrix.of(values)
    points = Dense.fit(x).transform(x)[:, 0]
    assert points[0] == points.max() and points[1] == 0 and abs(points[2:].std() - 1) < 0.01
