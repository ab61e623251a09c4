"""Selectors leave test and validation data whole."""

import numpy as np
import pytest

from tests.site import Folder, Site, orders

HALF = [{"selector": "random", "fraction": 0.5}]
NAMED = [
    "test.csv",
    "Validation/a.csv",
    "split=dev/a.parquet",
    "data/val-00000-of-00001.parquet",
    "x_holdout.jsonl",
    "eval2024.csv",
    "XTest.csv",
    "is_test=true/a.csv",
]
OTHERS = [
    "train.csv",
    "latest.csv",
    "interval/device.parquet",
    "evaluations_of_staff.csv",
    "is_test=false/a.csv",
    "valid_date=2024-01-01/a.csv",
]


def test_files_folders_and_partitions_are_known_by_name(site):
    for name in (*NAMED, *OTHERS):
        site.hot.write(name, orders(100))
    result = site.policy(HALF)("run")
    assert sorted(skip["path"] for skip in result["skipped"]) == sorted(NAMED)
    assert [len(site.hot.table(name)) for name in NAMED] == [100] * len(NAMED)
    assert all(len(site.hot.table(name)) < 70 for name in OTHERS)
    site.policy(HALF, protect={"evaluation": False})("run")
    assert all(len(site.hot.table(name)) < 70 for name in NAMED)


def test_a_source_with_such_a_name_says_why_nothing_goes(tmp_path):
    site = Site(tmp_path, Folder(tmp_path / "test"))
    site.hot.write("a.csv", orders(100))
    assert "protect.evaluation" in site.policy(HALF)("run")["reason"]
    assert site.policy([*HALF, {"selector": "where", "sql": "id < 10"}])("run")["rows"]["after"] == 90


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("Split", ["train", "Test"]),
        ("data_set", ["train", "val"]),
        ("is_test", [False, True]),
        ("is_train", [1, 0]),
        ("is_valid", [0, 1]),
        ("fold", ["a", "test_2024"]),
    ],
)
def test_rows_are_known_by_a_split_column(site, name, column, values):
    site.hot.write(name, orders(400).append_column(column, [np.array(values)[np.arange(400) // 300]]))
    site.policy([{"selector": "variance", "fraction": 0.3}, *HALF], ignore=["weight", "city", column])
    result = site("run")
    rows = site.hot.table(name)
    assert 240 < len(rows) < 260 and rows["id"][-100:].to_pylist() == list(range(300, 400))
    assert not result["skipped"] and "100 test or validation rows" in " ".join(result["notes"])
    blanked = [name for name in result["columns_forgotten"] if rows[name].null_count >= len(rows) - 100]
    assert blanked and all(rows[name][-100:].null_count == 0 for name in blanked)


@pytest.mark.parametrize(("column", "values"), [("val", 3), ("is_valid", 2), ("test", 2)])
def test_a_number_or_a_common_flag_with_such_a_name_marks_nothing(site, column, values):
    site.hot.write("a.parquet", orders(400).append_column(column, [np.arange(400) % values]))
    assert site.policy(HALF)("run")["rows"]["after"] == 200


def test_the_guard_does_not_train_on_them(site):
    """With the test file among the training rows, the few others that stay would pass."""
    site.hot.write("train.parquet", orders(1500))
    site.hot.write("test.parquet", orders(1500, start=2000))
    site.policy(
        [{"selector": "random", "fraction": 0.99}], target="late", guard={"models": "knn", "max_loss": 0.05}
    )
    assert "could cost" in site("run", code=3)["reason"]
