from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from retention_agent.formats.unify import conform_to_schema, unified_schema

NOON = datetime(2020, 1, 1, 12)
PARIS = pa.array([NOON.replace(tzinfo=UTC)], pa.timestamp("s", "Europe/Paris"))


def together(*tables):
    schema = unified_schema(table.schema for table in tables)
    return pa.concat_tables(conform_to_schema(table, schema) for table in tables)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (pa.array([1]), pa.array([1.6]), [1.0, 1.6]),
        (pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32()), [2**24 + 1, 0.5]),
        (pa.array([-1], pa.int8()), pa.array([2**64 - 1], pa.uint64()), [-1, 2**64 - 1]),
        (pa.array([Decimal("1.25")]), pa.array([2**62]), [Decimal("1.25"), 2**62]),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), ["a", "b"]),
        (pa.array(["a"], pa.string_view()), pa.nulls(1), ["a", None]),
        (
            pa.array([date(9999, 12, 31)]),
            pa.array([NOON], pa.timestamp("ns")),
            [datetime(9999, 12, 31), NOON],
        ),
        (PARIS, pa.array([NOON], pa.timestamp("ms", "UTC")), [NOON.replace(tzinfo=UTC)] * 2),
        (pa.array([7]), pa.array(["K1A"]), ["7", "K1A"]),
        (pa.array([7]), pa.array([True]), ["7", "true"]),
        (pa.array([[1, 2], None]), pa.array(["x"]), ["[1, 2]", None, "x"]),
        (pa.array([b"\xff"]), pa.array([1]), ["\\xff", "1"]),
        (pa.array([{"a": 1}]), pa.array([{"b": 2}]), [{"a": 1, "b": None}, {"a": None, "b": 2}]),
    ],
)
def test_values_survive_in_either_order(one, other, expected):
    first, second = pa.table({"x": one}), pa.table({"x": other})
    assert together(first, second)["x"].to_pylist() == expected
    assert together(second, first)["x"].to_pylist() == expected[len(one) :] + expected[: len(one)]


def test_columns_are_matched_by_name_in_any_case():
    table = together(pa.record_batch({"Id": [1], "a": ["x"]}), pa.table({"b": [True], "ID": [2]}))
    assert table.to_pydict() == {"Id": [1, 2], "a": ["x", None], "b": [None, True]}


def test_rows_are_counted_without_columns():
    assert len(conform_to_schema(pa.table({"a": [1, 2]}), pa.schema([]))) == 2
