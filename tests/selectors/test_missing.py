import numpy as np

from tests.selectors.fitting import forgotten, where
from tests.selectors.tables import noise


def test_missing():
    x = noise(100, 10)
    x[[3, 40], 2:] = x[:60, 9] = x[:20, 8] = np.nan
    assert where(forgotten("missing", x)) == [3, 40]
    assert where(forgotten("missing", x, axis="columns")) == [9]
    assert where(forgotten("missing", x, axis="columns", threshold="10%")) == [8, 9]
