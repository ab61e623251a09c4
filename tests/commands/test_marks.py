"""A thinned file says so, to `status --path` and to any reader, until it is restored."""

import json
import os
import shutil

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from retention_agent.cli.main import cli
from tests.site import Folder, Prefix, Site, orders

KEY = b"retention_agent"


def footer(data):
    return pq.read_metadata(pa.BufferReader(data)).metadata or {}


def mark(site, name="a.parquet"):
    return json.loads(footer(site.hot.read(name))[KEY])


def status(path, *more):
    """With no policy, and a state folder that has never been used."""
    answer = CliRunner().invoke(cli, ["status", "--path", str(path), *more], catch_exceptions=False)
    assert answer.exit_code == 0, answer.output
    assert not os.path.exists(os.environ["RETENTION_AGENT_STATE"])
    return json.loads(answer.stdout) if "--json" in more else answer.stdout


def write_with(writer, table, path):
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path))
    elif writer == "polars":
        pl.from_arrow(table).write_parquet(path)
    else:
        table.to_pandas().rename_axis("line").to_parquet(path)


@pytest.mark.parametrize("writer", ["duckdb", "polars", "pandas"])
@pytest.mark.slow
def test_the_footer_follows_runs_and_restores(site, writer):
    write_with(writer, orders(), site.hot.path / "a.parquet")
    original = footer(site.hot.read("a.parquet"))
    site.policy("id < 50")("run")
    site.policy([{"selector": "where", "sql": "id < 150"}, {"selector": "columns", "names": "noise"}])("run")
    expected = {"policy": "test", "kept": 0.25, "columns_removed": 1, "archive": str(site.cold.path)}
    assert mark(site).items() >= expected.items() and "noise" not in str(mark(site))
    site("restore", "--to", site.root / "out")
    assert footer((site.root / "out/a.parquet").read_bytes()) == original
    site("restore", "--where", "id < 10")
    assert (mark(site)["kept"], mark(site)["rows"]) == (0.3, 60)
    site("erase", "--where", "id IN (5, 20)")
    site("verify")
    site("restore")
    assert KEY not in footer(site.hot.read("a.parquet"))
    assert status(site.hot.path / "a.parquet", "--json")["mark"]["rows_deleted"] == 2


@pytest.mark.parametrize("writer", ["duckdb", "polars", "pandas"])
def test_a_restore_gives_the_original_footer(site, writer):
    write_with(writer, orders(), site.hot.path / "a.parquet")
    original = footer(site.hot.read("a.parquet"))
    runs = [site.policy(f"id < {n}")("run")["run"] for n in (50, 100, 150)]
    site("restore", "--run", runs[0], "--hold", "0s")
    assert mark(site)["kept"] == 0.5
    site.policy([{"selector": "files", "older_than": "0s"}])("run")
    site("restore")
    assert footer(site.hot.read("a.parquet")) == original
    assert status(site.hot.path / "a.parquet", "--json")["thinned"] is False


def test_a_key_that_the_owner_carried_along_goes_too(site):
    path = site.hot.path / "a.parquet"
    write_with("duckdb", orders(), path)
    pq.write_table(pq.read_table(path), site.root / "never-thinned.parquet")
    site.policy("id < 50")("run")
    pq.write_table(pq.read_table(path), path)
    assert KEY in pq.read_schema(path).metadata
    site("restore", "--to", site.root / "out")
    site.policy("id < 80")("run")
    assert mark(site)["kept"] == 0.6 and not pq.read_schema(path).metadata
    site("restore")
    for restored in (path, site.root / "out/a.parquet"):
        assert footer(restored.read_bytes()) == footer((site.root / "never-thinned.parquet").read_bytes())


def test_a_copy_keeps_the_first_mark_under_another_policy(site):
    site.policy("id < 50").hot.write("a.parquet", orders())
    site("run")
    other = Site(site.root / "other", Folder(site.root / "copy"))
    other.hot.write("a.parquet", site.hot.read("a.parquet"))
    runs = [other.policy(f"id < {n}", name="other")("run")["run"] for n in (80, 110)]
    assert mark(other)["policy"] == "other"
    other("restore", "--run", runs[0])
    other("restore")
    assert footer(other.hot.read("a.parquet")) == footer(site.hot.read("a.parquet"))


@pytest.mark.parametrize("writer", ["duckdb", "polars"])
def test_readers_see_one_schema(site, writer):
    for i in range(3):
        write_with(writer, orders(start=200 * i), site.hot.path / f"{i}.parquet")
    site.policy("id < 50 OR id BETWEEN 200 AND 300")("run")
    folder, files = site.hot.path, sorted(site.hot.path.iterdir())
    assert len({footer(file.read_bytes()).get(KEY) for file in files}) == 3
    assert pyarrow.dataset.dataset(folder).to_table().num_rows == len(pd.read_parquet(folder)) == 449
    assert len(pa.concat_tables(map(pq.read_table, files))) == len(pl.read_parquet(folder)) == 449
    assert len(duckdb.read_parquet(f"{folder}/*").fetchall()) == 449


def test_status_needs_only_the_files(any_site):
    site = any_site
    for i, name in enumerate(["x/a.parquet", "x/b.csv", "whole.parquet"]):
        site.hot.write(name, orders(start=200 * i))
    site.hot.write("_SUCCESS", b"")
    site.hot.write("broken.parquet", b"")
    site.policy("id < 50", source={"exclude": "broken.*"})("run")
    site.policy("id BETWEEN 200 AND 299", source={"exclude": "broken.*"}, action="delete")("run")
    root, server = site.hot.place["path"], site.hot.place.get("endpoint_url")
    options = ["--endpoint-url", server] if isinstance(site.hot, Prefix) else []
    a, b, whole, missing, folder = (
        status(f"{root}/{name}", "--json", *options)
        for name in ("x/a.parquet", "x/b.csv", "whole.parquet", "no.csv", "")
    )
    assert (a["thinned"], a["policy"], a["kept"], a["mark"]["archive"]) == (
        True,
        "test",
        0.75,
        site.cold.place["path"],
    )
    assert (b["rows_hot"], b["mark"]["rest"], b["mark"]["archive"]) == (100, "deleted", None)
    assert (whole["thinned"], missing["thinned"]) == (False, None)
    assert (folder["rows_hot"], folder["rows_original"], folder["kept"]) == (250, 400, 0.625)
    counts = {"files": 4, "files_thinned": 2, "files_unreadable": 1, "rows_deleted": 100}
    assert folder["folder"].items() >= counts.items()
    assert "2 of 4 files" in status(root, *options) and "is deleted" in status(f"{root}/x/b.csv", *options)
    assert site("status", "--path", "x")["folder"]["files"] == 2
    in_ledger = site("status", "--path", "x/a.parquet")
    assert in_ledger["undo"] and in_ledger["mark"] == a["mark"] and in_ledger["kept"] == 0.75


def test_a_copy_of_parquet_is_known_and_one_of_text_is_in_doubt(site):
    for name in ("a.parquet", "a.csv"):
        site.hot.write(name, orders())
    site.policy("id < 50", delete_after="30d")("run")
    for name in ("a.parquet", "a.csv"):
        shutil.copyfile(site.hot.path / name, site.root / name)
    shown = "".join(status(site.root / "a.parquet").split())  # long lines are wrapped
    assert all(
        words.replace(" ", "") in shown for words in ("test", "75%", str(site.cold.path), "is deleted from")
    )
    assert status(site.root / "a.csv", "--json")["thinned"] is None


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_the_mark_of_an_earlier_release_is_read(site, name):
    site.hot.write(name, orders())
    text = f"policy=old&source={site.hot.path}&ledger=/cold&seed=20250101T000000-abcd"
    os.setxattr(site.hot.path / name, "user.retention_agent", text.encode())
    found = status(site.hot.path / name, "--json")
    assert (found["thinned"], found["policy"], found["kept"]) == (True, "old", None)
    assert status(site.hot.path, "--json")["folder"]["files_without_figures"] == 1
    assert "`old`" in site.policy("id < 50")("run", code=4)["skipped"][0]["reason"]
