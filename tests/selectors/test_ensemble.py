import numpy as np
import pytest

from tests.selectors.fitting import forgotten
from tests.selectors.tables import blobs, corrupt_labels


def test_a_quorum_sets_how_many_members_must_agree():
    x, y = blobs()
    y, _ = corrupt_labels(y)
    x[:20, 3] = 50
    by_enn, by_iqr = forgotten("enn", x, y), forgotten("iqr", x, y)
    for quorum, expected in ((0.5, by_enn | by_iqr), (None, by_enn & by_iqr)):
        assert (forgotten("ensemble", x, y, members=["enn", "iqr"], quorum=quorum) == expected).all()


@pytest.mark.parametrize("options", [{}, {"members": ["lasso", "ridge"], "fraction": 0.7}])
def test_an_ensemble_forgets_useless_columns(options):
    x, y = blobs(width=10)
    assert np.flatnonzero(~forgotten("ensemble", x, y, axis="columns", **options)).tolist() == [0, 1, 2]
