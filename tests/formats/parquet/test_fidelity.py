"""What other readers see stays the same, whoever wrote the file."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from retention_agent.formats.parquet import reader, thrift, wide_reader, writer
from retention_agent.formats.parquet.format import FORMAT
from retention_agent.formats.parquet.spec import ColumnChunk, ColumnMetaData, OffsetIndex, RowGroup
from tests.formats.parquet.checks import DUCK, History, assert_same, duck, duck_rows, read, survey

ROWS = 60
SPARK = "org.apache.spark.sql.parquet.row.metadata"


def varied():
    numbers = np.arange(ROWS)
    point = pa.struct([pa.field("x", pa.float64(), nullable=False), ("tags", pa.list_(pa.string()))])
    return pa.table(
        {
            "n": numbers,
            "a.b": [None if n % 7 == 0 else f"s{n % 5}" for n in numbers],
            "a": [{"b": n} for n in numbers],
            "A": pa.array(numbers + 2**32 - 99, pa.uint32()),
            "odd": [[float("nan"), -0.0, 0.0, None, float("inf")][n % 5] for n in numbers],
            "small": pa.array([Decimal(int(n) - 30) / 4 for n in numbers], pa.decimal128(7, 2)),
            "wide": pa.array([Decimal(int(n) - 30) for n in numbers], pa.decimal128(30, 0)),
            "at": pa.array(numbers * 1_000_000_007, pa.timestamp("ns", "Europe/Paris")),
            "clock": pa.array(numbers, pa.time64("us")),
            "wait": pa.array(numbers, pa.duration("s")),
            "point": pa.array(
                [{"x": -0.0, "tags": ["t"] * (n % 3)} if n % 4 else None for n in numbers], point
            ),
            "map": pa.array([[("k", n)] for n in numbers], pa.map_(pa.string(), pa.int32())),
            "pair": pa.array([[n, n] for n in numbers], pa.list_(pa.float32(), 2)),
            "nothing": pa.nulls(ROWS),
        }
    )


def with_pyarrow(**options):
    return lambda path: pq.write_table(varied(), path, **options)


def with_extensions(path):
    ids = pa.array([bytes([n]) * 16 for n in range(ROWS)], pa.uuid())
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((ROWS, 2, 2), np.float16))
    texts = pa.array(["{}"] * ROWS, pa.json_())
    pq.write_table(pa.table({"n": range(ROWS), "id": ids, "tensor": tensors, "json": texts}), path)


def with_pandas(path):
    months = pd.period_range("2020-01", periods=ROWS, freq="M")
    frame = pd.DataFrame({"n": pd.array(range(ROWS), "Int16"), "month": months, "s": "x", 7: 0.5})
    frame.rename(columns=str).to_parquet(path)


def with_polars(path):
    frame = pl.from_arrow(varied().drop_columns(["A"]))
    frame.with_columns(
        level=pl.Series(["lo", "hi"] * (ROWS // 2), dtype=pl.Enum(["lo", "hi"]))
    ).write_parquet(path, row_group_size=20)


def with_duckdb(path):
    DUCK.sql(
        f"""COPY (SELECT n, n % 3 AS few, 's' || n % 4 AS s, (n - 30)::DECIMAL(20, 2) AS wide,
            (n - 30)::DECIMAL(4, 1) AS small, INTERVAL (n) MONTH AS span, md5(n::TEXT)::UUID AS id,
            [n, NULL] AS list, MAP {{'k': n}} AS map, n::UHUGEINT AS huge, TIMETZ '01:02:03+00' AS clock
        FROM range({ROWS}) t(n)) TO '{path}'"""
    )


WRITERS = {
    "pyarrow": with_pyarrow(),
    "old": with_pyarrow(
        version="1.0",
        coerce_timestamps="us",
        allow_truncated_timestamps=True,
        data_page_version="1.0",
        use_compliant_nested_type=False,
    ),
    "spark": with_pyarrow(use_deprecated_int96_timestamps=True, store_schema=False, row_group_size=20),
    "indexed": with_pyarrow(
        write_page_index=True,
        write_page_checksum=True,
        bloom_filter_options={"n": {"ndv": 99}},
        sorting_columns=[pq.SortingColumn(0)],
        row_group_size=20,
        max_rows_per_page=7,
    ),
    "options": with_pyarrow(
        compression={"n": "gzip", "odd": "brotli", "at": "lz4", "wide": "zstd"},
        use_dictionary=False,
        column_encoding={"n": "DELTA_BINARY_PACKED", "odd": "BYTE_STREAM_SPLIT"},
        store_decimal_as_integer=True,
        write_time_adjusted_to_utc=True,
    ),
    "extensions": with_extensions,
    "pandas": with_pandas,
    "polars": with_polars,
    "duckdb": with_duckdb,
}


@pytest.fixture(params=WRITERS)
def original(request, tmp_path):
    WRITERS[request.param](tmp_path / "original.parquet")
    return tmp_path / "original.parquet"


@pytest.mark.slow
def test_any_history_of_cuts_is_undone(original, tmp_path):
    history = History(original, tmp_path)
    names = history.layout.names
    assert len(DUCK.from_arrow(read(original)).to_arrow_table()) == ROWS
    history.take(range(0, 20, 3))
    assert_same(original, history.path, history.ids)
    blanked = [column.name for column in history.layout.columns if column.blankable]
    history.take([50], blanked, range(30, 55))
    assert read(history.path, blanked).slice(23, 1).to_pylist() == [dict.fromkeys(blanked)]
    history.take([1, 31], names[::2], drop=True)
    assert read(history.path).column_names == pq.read_schema(history.path).names == list(names[1::2])
    history.take(history.ids)
    assert survey(history.path).rows == 0
    assert_same(original, history.restore())


def test_duckdb_alone_joins_a_part_to_the_hot_file(original, tmp_path):
    out = History(original, tmp_path).take(range(1, ROWS, 2))
    assert {c for (c,) in duck(f"SELECT compression FROM parquet_metadata('{out.rows}')")} == {"ZSTD"}
    both = f"""SELECT * EXCLUDE (__row_id) FROM (
        SELECT *, 2 * file_row_number AS __row_id FROM '{out.hot}' UNION ALL FROM '{out.rows}'
    ) ORDER BY __row_id"""
    assert DUCK.sql(f"SELECT COLUMNS(*)::VARCHAR FROM ({both})").fetchall() == duck_rows(original)
    part = pa.Table.from_batches(FORMAT.read_part(out.rows))
    assert part["__row_id"].to_pylist() == list(range(1, ROWS, 2))
    assert part.drop_columns("__row_id").schema == read(original).schema


@pytest.mark.parametrize("column", ["n", "A", "small", "wide"])
def test_statistics_keep_the_order_of_the_real_type(column, tmp_path):
    pq.write_table(varied(), path := tmp_path / "f.parquet")
    hot = History(path, tmp_path).take([0, ROWS - 1]).hot
    chunks = pq.read_metadata(hot).row_group(0).to_dict()["columns"]
    found = next(chunk["statistics"] for chunk in chunks if chunk["path_in_schema"] == column)
    assert [found["min"], found["max"]] == varied()[column].take([1, ROWS - 2]).to_pylist()


def test_indexes_and_bloom_filters_still_find_rows(tmp_path):
    table = pa.table({"n": np.arange(4000) * 2})
    options = {
        "write_page_index": True,
        "max_rows_per_page": 100,
        "bloom_filter_options": {"n": {"ndv": 1000}},
    }
    pq.write_table(table, path := tmp_path / "f.parquet", row_group_size=1000, **options)
    hot = History(path, tmp_path).take([0, 2500]).hot
    for value, groups in ((3000, 1), (7000, 1), (4998, 1), (5000, 0)):
        probe = f"SELECT sum(NOT bloom_filter_excludes) FROM parquet_bloom_probe('{hot}', 'n', {value})"
        assert duck(probe) == [(groups,)]
    data = hot.read_bytes()
    with reader.open_parquet(hot) as opened:
        for group in opened.groups():
            (chunk,) = group[RowGroup.CHUNKS]
            index = thrift.decode(data, {OffsetIndex.PAGES: {}}, chunk[ColumnChunk.OFFSET_INDEX])[0]
            first = index[OffsetIndex.PAGES][0][OffsetIndex.PAGE_OFFSET]
            assert first == chunk[ColumnChunk.META][ColumnMetaData.DATA_PAGE]


def test_sorted_row_groups_are_never_joined(tmp_path):
    table = pa.table({"key": [*range(10)] * 3, "other": range(30)})
    pq.write_table(table, path := tmp_path / "f.parquet", 10, sorting_columns=[pq.SortingColumn(0)])
    history = History(path, tmp_path)

    def assert_sorted():
        file = pq.ParquetFile(history.path)
        for number in range(file.num_row_groups):
            keys = file.read_row_group(number)["key"].to_pylist()
            assert keys == sorted(keys)
            assert file.metadata.row_group(number).sorting_columns

    for rows in ([8, 9, 10, 11], [0, 12, 19, 20]):
        history.take(rows)
        assert_sorted()
    for _ in range(2):
        history.restore(history.parts[-1:])
        assert_sorted()
    history.take(columns=["key"], cells=[3])
    assert not pq.read_metadata(history.path).row_group(0).sorting_columns
    assert_same(path, history.restore())


def test_int96_keeps_far_dates_and_nanoseconds_in_one_file(tmp_path):
    far = pa.array([datetime(9999, 12, 31), datetime(1, 1, 1), None], pa.timestamp("us"))
    fine = pa.array([1, 2, 3], pa.timestamp("ns"))
    path = tmp_path / "f.parquet"
    pq.write_table(pa.table({"far": far, "fine": fine}), path, use_deprecated_int96_timestamps=True)
    assert read(path)["far"].to_pylist() == far.to_pylist()
    assert survey(path).times == {}
    history = History(path, tmp_path)
    part = history.take([0]).rows
    assert next(FORMAT.read_part(part))["far"].to_pylist() == [datetime(9999, 12, 31)]
    assert_same(path, history.restore())


def test_dropping_a_column_updates_sparks_copy_of_the_schema(tmp_path):
    fields = [{"name": name, "type": "long"} for name in "ab"]
    table = pa.table({"a": [1], "b": [2]}, metadata={SPARK: json.dumps({"type": "struct", "fields": fields})})
    pq.write_table(table, path := tmp_path / "f.parquet")
    history = History(path, tmp_path)
    hot = history.take(columns=["a"], drop=True).hot
    assert json.loads(pq.read_metadata(hot).metadata[SPARK.encode()])["fields"] == fields[1:]
    assert_same(path, history.restore())


def test_survey_gives_kinds_and_times(tmp_path):
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    table = pa.table(
        {
            "day": [date(1969, 12, 31), None, date(1970, 1, 3)],
            "at": pa.array([noon, None, None], pa.timestamp("s", "UTC")),
            "unknown": [noon] * 3,
            "label": pa.array(["a"] * 3).dictionary_encode(),
            "half": np.ones(3, np.float16),
            "span": pa.array([1] * 3, pa.duration("s")),
        }
    )
    pq.write_table(table, path := tmp_path / "f.parquet", 1, write_statistics=["day", "at"])
    found = survey(path)
    assert [c.kind for c in found.layout.columns] == [
        "date",
        "timestamp",
        "timestamp",
        "text",
        "number",
        "other",
    ]
    assert found.times == {"day": (-86_400, 172_800), "at": (noon.timestamp(),) * 2}
    assert read(path, ["span", "day"]).column_names == ["span", "day"]
    assert sum(map(len, FORMAT.read(path, found.layout, []))) == 3


def test_appended_rows_come_last(tmp_path):
    pq.write_table(pa.table({"a": [0, 1, 2], "b": [0, 1, 2]}), path := tmp_path / "f.parquet")
    history = History(path, tmp_path)
    history.take([2], ["b"], drop=True)
    pq.write_table(pa.table({"a": [0, 1, 9]}), history.path)
    out = tmp_path / "out.parquet"
    FORMAT.rebuild(history.path, history.layout, history.ids, history.parts, out)
    assert pq.read_table(out).to_pydict() == {"a": [0, 1, 2, 9], "b": [0, 1, 2, None]}


@pytest.mark.parametrize("taken", [slice(0, None, 3), slice(5_000, 13_000)])
def test_many_batches_groups_and_threads(taken, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_SMALL_BYTES", 0)
    monkeypatch.setattr(reader, "_EAGER_FOOTER_BYTES", 0)
    monkeypatch.setattr("retention_agent.formats.parquet.rebuild.BATCH_BYTES", 60_000)
    rng = np.random.default_rng(0)
    words = pa.array([f"word{n}" for n in rng.integers(0, 50, 30_000)], mask=rng.random(30_000) < 0.1)
    table = pa.table({"x": rng.random(30_000), "word": words})
    pq.write_table(table, path := tmp_path / "f.parquet", row_group_size=4_000)
    history = History(path, tmp_path)
    history.take(range(30_000)[taken])
    assert pq.read_table(history.path).equals(table.take(list(history.ids)))
    history.take([14_000, 29_999], ["word"], range(20_000, 21_000))
    assert pq.read_table(history.restore()).equals(table)


def test_a_wide_row_group_is_read_in_bands(original, tmp_path, monkeypatch):
    whole = read(original)
    monkeypatch.setattr(wide_reader, "_LEAF_SET_BYTES", 500)
    monkeypatch.setattr("retention_agent.formats.parquet.typed.BATCH_BYTES", 500)
    assert repr(read(original).to_pylist()) == repr(whole.to_pylist())
    history = History(original, tmp_path)
    history.take(range(0, ROWS, 3))
    assert_same(original, history.restore())


def test_batches_of_long_repeated_strings_are_bounded(tmp_path):
    path = tmp_path / "f.parquet"
    DUCK.sql(f"COPY (SELECT repeat('x', 10_000) || n % 2 AS s FROM range(12_000) t(n)) TO '{path}'")
    sizes = [batch.nbytes for batch in FORMAT.read(path, survey(path).layout)]
    assert sum(sizes) > 120e6
    assert max(sizes) < 20e6


def test_a_dictionary_that_saves_nothing_is_left_out_and_duckdb_reads_the_part(tmp_path):
    rng, rows = np.random.default_rng(0), 200_000
    extremes = rng.integers(-(2**63), 2**63 - 1, rows, endpoint=True)
    extremes[:4] = [-(2**63), 2**63 - 1, 0, -(2**63)]
    table = pa.table(
        {"n": extremes, "u": extremes.view(np.uint64), "x": rng.normal(size=rows), "few": extremes % 7}
    )
    pq.write_table(table, tmp_path / "f.parquet")
    history = History(tmp_path / "f.parquet", tmp_path)
    out = history.take(range(rows // 2))
    chunks = map(pq.read_metadata(out.hot).row_group(0).column, range(4))
    assert [chunk.has_dictionary_page for chunk in chunks] == [False, False, False, True]
    part = DUCK.sql(f"SELECT * EXCLUDE (__row_id) FROM '{out.rows}'").to_arrow_table()
    assert part.to_pydict() == table.slice(0, rows // 2).to_pydict()
    assert pq.read_table(history.restore()).equals(table)
