import datetime
import decimal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from tests.selectors.tables import messy


def encode(column, like=None):
    fitted = Encoder.fit(pa.table({"c": column if like is None else like}))
    return fitted.transform(pa.table({"c": column})).values[:, 0]


def test_what_is_read_and_what_may_be_forgotten():
    table = messy().append_column("user_id", pa.array(np.arange(400) % 50))
    features = Encoder.fit(table, exclude=["label", "amount"], fixed=["flag"]).features
    assert set(table.column_names) - {f.name for f in features} == {"id", "note", "tags", "label", "amount"}
    assert {f.name for f in features if not f.forgettable} == {"day", "flag", "user_id"}


DAYS = [datetime.date(2024, 1, 1), None, datetime.date(2024, 3, 1)]
TIMES = pa.array(DAYS).cast(pa.timestamp("us"))


@pytest.mark.parametrize(
    "forms",
    [
        [[1, None, 3], [1.0, np.nan, 3.0], ["1", "", " 3"], pa.array([9, 1, None, 3], pa.uint8())[1:]],
        [[0.1, None, 2.5], [decimal.Decimal("0.10"), None, decimal.Decimal("2.50")], ["0.1", None, "2.5e0"]],
        [[True, None, False], ["True", "", "FALSE"], [1, None, 0]],
        [DAYS, TIMES, TIMES.cast(pa.timestamp("ns", "Asia/Tokyo")), ["2024-01-01", "", "2024-03-01T00:00Z"]],
        [
            ["a", None, "b"],
            ["a", "", "b"],
            pa.array(["a", None, "b"]).dictionary_encode(),
            [b"a", None, b"b"],
        ],
        [["a", None, "b"], pa.chunked_array([["a"], [None, "b"]], pa.string_view())],
    ],
)
def test_the_same_values_encode_alike_in_any_type(forms):
    expected = encode(forms[0])
    assert np.isnan(expected).tolist() == [False, True, False] and expected[0] != expected[2]
    labels = LabelEncoder.fit(pa.array(forms[0]))
    for form in forms[1:]:
        np.testing.assert_array_equal(encode(form), expected)
        np.testing.assert_array_equal(encode(form, like=forms[0]), expected)
        column = pa.table({"c": form})["c"]
        np.testing.assert_array_equal(
            labels.transform(column).values, labels.transform(pa.array(forms[0])).values
        )


@pytest.mark.parametrize("values", [1e15 + np.arange(9), 1e300 * np.arange(9), 1e-300 * np.arange(9)])
def test_extreme_magnitudes_stay_distinct(values):
    encoded = encode(np.append(values, [np.inf, -np.inf]))
    assert np.isfinite(encoded**2).all()
    assert np.argsort(encoded).tolist() == [10, *range(10)] and len(set(encoded)) == 11


def test_markers_among_numbers_are_missing_values():
    assert np.isnan(encode([str(i / 2) for i in range(50)] + ["?"])).tolist() == [False] * 50 + [True]


def test_unseen_categories_absent_columns_and_empty_tables():
    fitted = Encoder.fit(pa.table({"c": ["a", "a", "b"], "n": [1, 2, 2]}))
    np.testing.assert_array_equal(
        fitted.transform(pa.table({"c": ["b", "new"]})).values, [[1, np.nan], [2, np.nan]]
    )
    assert Encoder.fit(messy()).transform(messy().slice(0, 0)).values.shape == (0, 13)
    assert len(Encoder.fit(messy().slice(0, 0)).transform(messy())) == 400


def test_encoding_does_not_import_pandas(tmp_path):
    pq.write_table(messy(), tmp_path / "messy.parquet")
    script = (
        "import sys, pyarrow.parquet as pq; from retention_agent.features.encoder import Encoder;"
        "from retention_agent.features.labels import LabelEncoder;"
        "t = pq.ParquetFile(sys.argv[1]).read(); Encoder.fit(t).transform(t);"
        "LabelEncoder.fit(t['label']).transform(t['label']); print('pandas' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "messy.parquet"]).strip()
        == b"False"
    )


def test_in_a_long_table_unique_text_is_no_input_but_unique_numbers_and_rare_categories_are():
    numbers = np.random.default_rng(0).permutation(120_000)
    columns = {"note": [f"a{n}" for n in numbers], "amount": [f"{n}.5" for n in numbers]}
    columns["user"] = [f"u{n // 4}" for n in range(len(numbers))]
    kinds = {feature.name: feature.kind for feature in Encoder.fit(pa.table(columns)).features}
    assert kinds == {"amount": "number", "user": "category"}
