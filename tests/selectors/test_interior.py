import numpy as np

from tests.selectors.fitting import forgotten
from tests.selectors.tables import corrupt_labels, wave


def test_interior_keeps_the_border_and_a_little_of_everywhere():
    x, _ = wave(3000)
    gone = forgotten("interior", x, x[:, 0] > 0)
    assert gone[np.abs(x[:, 0]) < 0.05].mean() < 0.1
    assert 0.85 < gone[np.abs(x[:, 0]) > 0.5].mean() < 0.95


def test_interior_regression_keeps_surprises():
    x, y = wave()
    y, odd = corrupt_labels(y, 0.02)
    gone = forgotten("interior", x, y)
    assert gone.mean() > 0.3 and not gone[odd].any()
