"""`read` and `query --parquet` give all the data with its types, or say what is missing."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import retention_agent
from retention_agent import RetentionError
from retention_agent.commands import query_export
from tests.site import orders


@pytest.fixture
def thinned(site):
    site.hot.write("a.parquet", orders())
    site.hot.write("b.csv", orders(start=200))
    site.policy("id % 2 = 0")("run")
    return site


def read(site, *arguments, **options):
    return retention_agent.read(site.policy_file, *arguments, state=site.state, **options)


def scratch(site):
    return list(site.state.glob("*/scratch-*"))


def test_every_library_takes_the_reader(thinned):
    original = pa.concat_tables([orders(), orders(start=200)])
    assert isinstance(reader := read(thinned), pa.RecordBatchReader)
    assert reader.read_all().sort_by("id").equals(original)
    assert (
        len(read(thinned, "hot").read_pandas())
        == len(pd.DataFrame.from_arrow(read(thinned, "forgotten")))
        == 200
    )
    assert pl.from_arrow(read(thinned, "hot", ["id", "_weight"], "id < 4 -- few")).rows() == [(1, 1), (3, 1)]
    assert duckdb.from_arrow(read(thinned, columns="id")).sum("id").fetchall() == [(sum(range(400)),)]


@pytest.mark.parametrize("end", ["exhaust", "close", "drop", "drop unread"])
def test_the_reader_streams_and_cleans_up(thinned, monkeypatch, end):
    monkeypatch.setattr(query_export, "_BATCH_ROWS", 50)
    reader = read(thinned)
    assert end == "drop unread" or len(reader.read_next_batch()) == 50
    assert scratch(thinned)
    if end == "exhaust":
        assert len(reader.read_all()) == 350
    elif end == "close":
        reader.close()
        with pytest.raises(pa.ArrowInvalid):
            reader.read_all()
    else:
        del reader
    assert not scratch(thinned)


def test_a_program_may_end_with_a_reader_open(thinned):
    thinned.hot.write("c.parquet", orders(200_000, start=400))
    code = "import sys, retention_agent as r; x = r.read(sys.argv[1], state=sys.argv[2]); x.read_next_batch()"
    command = [sys.executable, "-c", code, thinned.policy_file, thinned.state]
    done = subprocess.run(command, capture_output=True, timeout=100, check=False)
    assert (done.returncode, done.stderr, scratch(thinned)) == (0, b"", [])


@pytest.mark.parametrize(
    "options", [{"view": "cold"}, {"columns": ["nope"]}, {"columns": []}, {"where": "id <"}]
)
def test_a_mistake_is_raised_at_once(thinned, options):
    with pytest.raises(RetentionError):
        read(thinned, **options)
    assert not scratch(thinned)


def test_missing_data_is_never_passed_over(thinned):
    thinned("erase", "--where", "id = 1")
    with pytest.warns(UserWarning, match="gone for good"):
        assert len(read(thinned).read_all()) == 399
    thinned.cold.remove(thinned.cold.parts()[0])
    with pytest.raises(RetentionError, match="not all the data can be read"):
        read(thinned)
    assert (
        thinned("query", "FROM everything", "--parquet", thinned.root / "out", code=4)["rows_written"] == 299
    )


def test_a_file_that_changes_in_mid_stream_raises(site):
    for i in range(2):
        site.hot.write(f"{i}.parquet", orders(400_000, start=400_000 * i))
    reader = read(site.policy("id < 0", limits={"memory": "500MB"}), "hot")
    site.hot.write("1.parquet", orders(5))
    with pytest.raises(pa.ArrowException, match=r"1\.parquet"):
        reader.read_all()
    assert not scratch(site)


def test_parquet_keeps_the_types(site):
    table = pa.table(
        {
            "n": pa.array([1, 2], pa.int16()),
            "price": pa.array([Decimal("1.10"), None], pa.decimal128(9, 2)),
            "at": pa.array([datetime(2024, 1, 2, 3, tzinfo=UTC)] * 2, pa.timestamp("us", "UTC")),
            "exact": pa.array([1_700_000_000_123_456_789] * 2, pa.timestamp("ns", "UTC")),
            "took": [timedelta(days=40, microseconds=7)] * 2,
            "tags": [["=x"], []],
            "raw": [b"\xff", b""],
        }
    )
    site.policy("n = 1").hot.write("a.parquet", table)
    site("run")
    out = site.root / "out.parquet"
    assert site("query", "FROM everything ORDER BY n", "--parquet", out)["rows_written"] == 2
    assert pq.read_table(out).equals(table), pq.read_schema(out)
    assert "Wrote 0 rows" in site.command("query", "FROM hot WHERE false", "--parquet", out).out
    assert pq.read_table(out).schema.equals(table.schema)


def test_parquet_appears_whole_or_not_at_all(thinned):
    out = thinned.root / "out/result.parquet"
    out.parent.mkdir()
    out.write_bytes(b"earlier")
    sql = "SELECT if(range < 900000, range, error('late')) FROM range(1000000)"
    assert "late" in thinned("query", sql, "--parquet", out, code=2)["error"]
    assert [file.read_bytes() for file in out.parent.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(
    "name", ["hot/a.parquet", "cold/x.parquet", "link/x.parquet", "no/x.parquet", "state"]
)
def test_parquet_is_never_written_among_the_data(thinned, name):
    (thinned.root / "link").symlink_to(thinned.hot.path)
    before = thinned.hot.snapshot(), thinned.cold.snapshot()
    thinned("query", "FROM hot", "--parquet", thinned.root / name, code=2)
    assert (thinned.hot.snapshot(), thinned.cold.snapshot()) == before
