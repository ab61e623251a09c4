import numpy as np
import pytest

from retention_agent.errors import UsageError
from tests.selectors.fitting import forgotten, where
from tests.selectors.tables import noise


def test_iqr_is_tukeys_rule_and_leaves_flags_alone():
    x = np.column_stack([noise(2000, 3), np.arange(2000) < 50])
    x[5, 0], x[6, 1] = np.inf, np.nan
    low, high = np.nanquantile(x[:, :3], [0.25, 0.75], axis=0)
    outside = (x[:, :3] < low - 1.5 * (high - low)) | (x[:, :3] > high + 1.5 * (high - low))
    assert where(forgotten("iqr", x)) == where(outside.any(axis=1))
    assert where(forgotten("iqr", x, columns="x1")) == where(outside[:, 1])
    assert where(forgotten("iqr", x, fraction=1 / 2000)) == [5]
    with pytest.raises(UsageError, match="'x9' is not a numeric"):
        forgotten("iqr", x, columns="x9")
