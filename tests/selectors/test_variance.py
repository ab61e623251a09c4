import numpy as np
import pandas as pd

from tests.selectors.fitting import forgotten, where
from tests.selectors.tables import noise


def test_variance_does_not_depend_on_units():
    rare = np.arange(500) == 0
    frame = pd.DataFrame({"tiny": noise(500) / 1e6, "spike": rare * 1e6, "same": 3.0})
    frame = frame.assign(word=np.where(rare, "a", "b"), mark=["yes", None] * 250, wide=noise(500))
    assert where(forgotten("variance", frame)) == [2]
    assert where(forgotten("variance", frame, fraction=0.5)) == [1, 2, 3]
    assert where(forgotten("variance", frame, fraction=1 / 3, scale=False)) == [0, 2]
