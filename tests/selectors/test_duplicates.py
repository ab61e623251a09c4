import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.matrix import Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.registry import selector_class
from tests.selectors.fitting import forgotten, where
from tests.selectors.tables import noise


def test_duplicate_rows_are_exact_and_the_first_stays():
    frame = pd.DataFrame({"n": [2**53, 2**53 + 1, 2**53, 7, 7, 7], "s": ["a", "a", "a", None, None, "b"]})
    assert where(forgotten("duplicates", frame)) == [2, 4]
    assert where(forgotten("duplicates", frame, keys="n")) == [2, 4, 5]
    assert where(forgotten("duplicates", frame, [0.5, 1.5, 2.5, 3.5, 3.5, 3.5])) == [4]
    assert where(forgotten("duplicates", np.array([[1.0], [1 + 1e-12], [np.nan], [np.nan]]))) == [3]
    with pytest.raises(UsageError, match="'m'"):
        forgotten("duplicates", frame, keys="m")


def test_duplicates_of_fitted_rows_are_known_in_later_batches():
    scorer = selector_class("duplicates")().fit(Matrix.of(np.eye(3)), None, Context()).scorer
    later = Matrix.of(np.array([[0, 1, 0], [5, 5, 5], [5, 5, 5]]))
    assert scorer(later, None).rejected.tolist() == [True, False, True]


def test_duplicate_columns_are_not_those_that_only_encode_alike():
    a = noise(50)
    words = ["x", "x", "y", "x", "x"] * 10
    columns = {
        "a": a,
        "near": a + 1e-12,
        "copy": a,
        "w": words,
        "upper": list(map(str.upper, words)),
        "w2": words,
    }
    assert where(forgotten("duplicates", pd.DataFrame(columns), axis="columns")) == [2, 5]
    table = pa.table(columns)
    x = Encoder.fit(table, fixed=["copy"]).transform(table)
    assert where(selector_class("duplicates")(axis="columns").fit(x, None, Context()).columns.rejected) == [
        0,
        5,
    ]
