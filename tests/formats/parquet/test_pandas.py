"""What pandas keeps outside the values: index labels, and the order of categories."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from retention_agent.errors import FileError
from tests.formats.parquet.checks import History, assert_same, read

RANGES = [pd.RangeIndex(8, name="id"), pd.RangeIndex(100, 76, -3), pd.RangeIndex(5, 13, name="a")]


def start(frame, folder, **options):
    frame.to_parquet(folder / "f.parquet", **options)
    return folder / "f.parquet", History(folder / "f.parquet", folder)


def numbered(index):
    return pd.DataFrame({"a": range(8), "b": list("stuvwxyz")}, index=index)


@pytest.mark.parametrize("index", RANGES)
def test_a_meaningful_range_index_keeps_its_labels(index, tmp_path):
    frame = numbered(index)
    path, history = start(frame, tmp_path)
    history.take([1, 4])
    history.take([0])
    assert read(history.path).column_names == ["a", "b"]
    for _ in range(2):
        assert_frame_equal(pd.read_parquet(history.path), frame.iloc[list(history.ids)])
        history.restore(history.parts[-1:])
    assert_same(path, history.path)


@pytest.mark.parametrize("index", RANGES)
def test_labels_survive_dropped_columns_and_deleted_rows(index, tmp_path):
    frame = numbered(index)
    _, history = start(frame, tmp_path)
    history.take(columns=["b"], cells=[5])
    history.take([2], ["a"], drop=True)
    assert list(pd.read_parquet(history.path).index) == list(index.delete(2))
    history.restore([part for part in history.parts if part.kind == "cells"])
    assert_frame_equal(pd.read_parquet(history.path), frame.iloc[list(history.ids)])


def test_a_stored_index_is_never_taken(tmp_path):
    _, history = start(numbered(pd.Index(list("abcdefgh"), name="key")), tmp_path)
    assert [column.blankable for column in history.layout.columns] == [True, True, False]
    with pytest.raises(FileError, match="'key' is its index"):
        history.take(columns=["key"], drop=True)


@pytest.mark.parametrize("labels", [["low", "mid", "never", "high"], ["high", "low", "mid", "never"]])
@pytest.mark.parametrize("oldest_first", [True, False])
def test_categories_leave_with_their_rows_and_return_in_order(labels, oldest_first, tmp_path):
    level = pd.Categorical(["high", "mid", "low", None, "high", "mid"], labels, ordered=True)
    frame = pd.DataFrame({"level": level})
    _, history = start(frame, tmp_path, row_group_size=2)
    history.take([1, 5])
    assert list(pd.read_parquet(history.path)["level"].cat.categories) == [x for x in labels if x != "mid"]
    history.take([2])
    history.restore(history.parts[-1:] if oldest_first else history.parts[:1])
    assert_frame_equal(pd.read_parquet(history.restore()), frame)


def test_categories_return_to_an_emptied_file(tmp_path):
    frame = pd.DataFrame({"n": [1, 2], "level": pd.Categorical(["b", "a"], ["b", "unused", "a"])})
    for number, take in enumerate(
        [{"rows": [0, 1]}, {"columns": ["level"]}, {"columns": ["level"], "drop": True}]
    ):
        (folder := tmp_path / str(number)).mkdir()
        _, history = start(frame, folder)
        history.take(**take)
        assert_frame_equal(pd.read_parquet(history.restore()), frame)
