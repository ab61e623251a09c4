"""Owners edit, re-save, re-sync and compact thinned files, and nothing is thinned twice or stranded."""

import io
import os
import time

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.engine.helpers import later
from tests.site import Folder, Prefix, Site, as_bytes, orders

RANDOM = [{"selector": "random", "fraction": 0.3}]
NOISE = [{"selector": "columns", "names": "noise"}]
NAMES = ["a.csv", "a.jsonl", "a.parquet"]


def ids(site, view="everything"):
    return sorted(row["id"] for row in site("query", f"SELECT id FROM {view}")["rows"])


def edit_line(site, name, line, old=b",", new=b",x"):
    lines = site.hot.read(name).splitlines(keepends=True)
    before, lines[line] = lines[line], lines[line].replace(old, new, 1)
    site.hot.write(name, b"".join(lines))
    return before, lines[line]


def resave(site, name, tool):
    data, sink, kind = io.BytesIO(site.hot.read(name)), io.BytesIO(), name.partition(".")[2]
    if tool == "pandas" and kind == "csv":
        pd.read_csv(data).to_csv(sink, index=False, lineterminator="\r\n")
    elif tool == "pandas" and kind == "jsonl":
        pd.read_json(data, lines=True, convert_dates=False).to_json(sink, orient="records", lines=True)
    elif tool == "pandas":
        pd.read_parquet(data).to_parquet(sink, compression="gzip")
    else:
        kind = kind.replace("jsonl", "ndjson")
        frame = getattr(pl, f"read_{kind}")(data)
        getattr(frame.select(frame.columns[::-1]).with_columns(extra=1), f"write_{kind}")(sink)
    site.hot.write(name, sink.getvalue())


@pytest.mark.slow
def test_survivors_of_an_edited_file_are_not_thinned_again(any_site):
    site = any_site.policy(RANDOM)
    site.hot.write("a.csv", orders(1000))
    expected = site.hot.read("a.csv")
    site("run")
    for line in (5, 300, 700):
        expected = expected.replace(*edit_line(site, "a.csv", line, b',"', b',"x'))
        assert (site("verify")["problems"], ids(site)) == ([], list(range(1000)))
        assert site("run")["rows"] == {"before": 700, "after": 700}
    site.lose_state()
    site("restore")
    assert (site.hot.read("a.csv"), site.cold.parts()) == (expected, [])


@pytest.mark.parametrize("tool", ["pandas", "polars"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_file_that_was_saved_again_gets_its_rows_and_cells_back(site, name, tool):
    site.policy(RANDOM + NOISE).hot.write(name, table := orders(1000))
    site("run")
    resave(site, name, tool)
    site("plan")
    assert site("apply")["rows"]["after"] == 700
    site("restore")
    restored = site.hot.table(name)
    for column in ("id", "city", "noise", "weight", "late"):
        assert restored[column].to_pylist() == table[column].to_pylist()
    assert site.cold.parts() == []


@pytest.mark.parametrize("change", ["drop", "rename", "recompute"])
def test_a_file_whose_owner_changed_a_whole_column_is_recognised(site, change):
    site.policy(RANDOM).hot.write("a.parquet", orders(1000))
    site("run")
    frame = site.hot.table("a.parquet").to_pandas()
    frame = {
        "drop": frame.drop(columns="distance"),
        "rename": frame.rename(columns={"distance": "km"}),
        "recompute": frame.assign(distance=frame.distance * 2),
    }[change]
    site.hot.write("a.parquet", frame.to_parquet())
    assert site("run")["rows"]["after"] == 700
    site("restore")
    assert site.hot.table("a.parquet")["id"].to_pylist() == list(range(1000))


@pytest.mark.parametrize("order", ["id", "distance"])
@pytest.mark.parametrize(("old", "new"), [("parquet", "parquet"), ("csv", "parquet"), ("csv", "csv")])
@pytest.mark.slow
def test_compaction_keeps_the_archive_attached(site, old, new, order):
    for i in range(6):
        site.hot.write(f"part-{i}.{old}", orders(500, start=500 * i))
    noise = site.policy(RANDOM + NOISE)("query", "SELECT id, noise FROM hot ORDER BY id")["rows"]
    kept = site("run")["rows"]["after"]
    site.hot.write(f"fresh.{old}", orders(100, start=5000))
    duckdb.sql(f"COPY (FROM '{site.hot.path}/*.{old}' ORDER BY {order}) TO '{site.root}/all.{new}'")
    for name in site.hot.names():
        site.hot.remove(name)
    os.rename(site.root / f"all.{new}", site.hot.path / f"part-0.{new}")
    assert site("verify")["problems"] == []
    assert site("run")["rows"] == {"before": kept + 100, "after": kept + 70}
    assert site("query", "SELECT id, noise FROM everything WHERE id < 5000 ORDER BY id")["rows"] == noise
    site("restore")
    restored = site.hot.table(f"part-0.{new}").select(["id", "noise"])
    assert (restored if order == "id" else restored.sort_by("id")).to_pylist()[:3000] == noise
    assert (len(restored), site.cold.parts()) == (3100, [])


def test_a_file_that_was_appended_to_another_is_followed(site):
    for name, start in (("a.csv", 0), ("b.csv", 1000)):
        site.hot.write(name, orders(1000, start))
    kept = site.policy(RANDOM)("run")["rows"]["after"]
    site.hot.write("a.csv", site.hot.read("a.csv") + site.hot.read("b.csv").partition(b"\n")[2])
    site.hot.remove("b.csv")
    assert site("run")["rows"]["after"] == kept
    site("restore")
    assert site.hot.table("a.csv")["id"].to_pylist() == list(range(2000))


def test_archived_rows_stay_out_of_a_partition_that_would_mislabel_them(site):
    site.policy(RANDOM).hot.write("a.parquet", table := orders(1000))
    site("run")
    duckdb.sql(
        f"COPY (FROM '{site.hot.path}/a.parquet') TO '{site.hot.path}' (FORMAT parquet,"
        " PARTITION_BY city, APPEND)"
    )
    site.hot.remove("a.parquet")
    assert site("run")["rows"]["after"] == 700
    site("restore")
    assert (
        site("query", "SELECT id, city FROM hot ORDER BY id")["rows"]
        == table.select(["id", "city"]).to_pylist()
    )


def test_partitions_that_became_a_column_go_back_with_their_rows(site):
    for k in (1, 2):
        site.hot.write(f"k={k}/a.parquet", orders(100, 100 * k))
    site.policy(RANDOM)("run")
    duckdb.sql(f"COPY (FROM '{site.hot.path}/*/*.parquet' ORDER BY id) TO '{site.hot.path}/all.parquet'")
    for k in (1, 2):
        site.hot.remove(f"k={k}/a.parquet")
    site("restore")
    assert site.hot.table("all.parquet")["k"].to_pylist() == [1] * 100 + [2] * 100


def test_a_large_file_under_a_rule_is_recognised_by_a_sample(site):
    site.policy("id % 50 = 0").hot.write("a.csv", orders(60_000))
    expected = site.hot.read("a.csv")
    assert site("run")["bytes"]["overhead"] < 150_000
    expected = expected.replace(*edit_line(site, "a.csv", 30_001, b',"', b',"x'))
    site("restore")
    assert site.hot.read("a.csv") == expected


def test_rows_are_paired_across_buckets(site, monkeypatch):
    monkeypatch.setattr("retention_agent.reconcile.digest_join._BYTES_A_ROW", 2_000_000)
    monkeypatch.setattr("retention_agent.reconcile.placement._WINDOW", 700)
    site.policy(RANDOM).hot.write("a.parquet", orders(10_000))
    site("run")
    table = site.hot.table("a.parquet")
    site.hot.write("a.parquet", table.slice(10))
    site("restore")
    assert site.hot.table("a.parquet")["id"].to_pylist() == sorted(
        {*range(10_000)} - {*table["id"][:10].to_pylist()}
    )


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
def test_other_rows_that_look_alike_by_chance_are_new(site, name):
    def flags(seed):
        return pa.table(dict(zip("abc", np.random.default_rng(seed).integers(0, 3, (3, 2000)), strict=True)))

    site.policy(RANDOM).hot.write("a.csv", flags(0))
    site("run")
    site.hot.remove("a.csv")
    site.hot.write(name, flags(1))
    assert site("run")["rows"] == {"before": 2000, "after": 1400}
    assert [problem["kind"] for problem in site("verify", code=1)["problems"]] == ["detached"]


def test_a_file_that_is_still_being_written_is_not_taken_for_the_whole(site):
    site.policy(RANDOM).hot.write("a.csv", orders(1000))
    site("run")
    whole = site.policy(RANDOM, source={"min_age": "1h"}).hot.read("a.csv").replace(b'"', b"")
    site.hot.write("a.csv", whole[: whole.index(b"\n", len(whole) // 2) + 1])
    site("run")
    site.hot.write("a.csv", whole)
    os.utime(site.hot.path / "a.csv", (time.time() - 7200,) * 2)
    assert site("run")["rows"] == {"before": 700, "after": 700}


def test_a_plan_is_refused_if_the_rewritten_file_changes_again(site):
    site.policy(RANDOM).hot.write("a.csv", orders(1000))
    site("run")
    edit_line(site, "a.csv", 5, b',"', b',"x')
    site("plan")
    edit_line(site, "a.csv", 6, b',"', b',"x')
    assert "run `plan` again" in site("apply", code=3)["reason"]
    assert site("run")["rows"]["after"] == 700


@pytest.mark.slow
def test_the_guard_keeps_its_reserve_through_a_compaction(site):
    for i in range(3):
        site.hot.write(f"{i}.parquet", orders(4000, 4000 * i))
    first = site.policy(RANDOM, target="late", ignore=["id"], guard={"enforce": False})("run")
    site.hot.write("all.parquet", pa.concat_tables(site.hot.table(f"{i}.parquet") for i in range(3)))
    for i in range(3):
        site.hot.remove(f"{i}.parquet")
    site.hot.write("new.parquet", orders(1000, 20_000))
    second = site("run")
    assert second["steps"][0]["rows"] == 300
    assert second["impact"]["reserve_rows"] >= 0.9 * first["impact"]["reserve_rows"] > 0


@pytest.mark.parametrize("fresh_bytes", [False, True])
@pytest.mark.parametrize("steps", [RANDOM, "id % 3 = 0", [{"selector": "files", "include": "a.*"}]], ids=str)
@pytest.mark.slow
def test_a_nightly_sync_leaves_one_copy(any_site, steps, fresh_bytes):
    site, content = any_site.policy(steps), as_bytes("a.csv", orders(300))
    site.hot.write("other.log", b"stays\n")
    for night in range(3):
        site.hot.write("a.csv", content.replace(b'"', b"", 2 * night * fresh_bytes))
        after = site("run")["rows"]["after"]
        assert (ids(site), len(site.cold.parts()), site("status")["archived_rows"]) == (
            list(range(300)),
            1,
            300 - after,
        )
        assert after <= 210


def test_a_nightly_sync_of_a_log_leaves_one_copy(site):
    site.policy([{"selector": "files", "include": "*.log"}])
    for night in (1, 1, 2):
        site.hot.write("a.log", b"line\n" * 10 * night)
        site("run")
        assert len(site.cold.parts()) == 1
    site("restore")
    assert site.hot.read("a.log") == b"line\n" * 20


def test_a_sync_over_cold_parts_waits_for_the_thaw(tmp_path, moto):
    site = Site(tmp_path, cold=Prefix(moto, "cold"))
    site.policy("id < 100", tiers=[site.cold.place | {"storage_class": "GLACIER"}]).hot.write(
        "a.csv", orders(300)
    )
    site("run")
    site.hot.write(
        "a.csv",
        orders(300).set_column(0, "id", pc.add(orders(300)["id"], 0.0)).append_column("x", pa.nulls(300)),
    )
    assert "thawed" in site("run", code=4)["skipped"][0]["reason"]
    assert site("run")["rows"]["after"] == 200
    assert site("status")["archived_rows"] == 100


def test_repeats_are_not_taken_for_rows_that_came_back(site):
    site.policy(["duplicates"])
    for name, table in {"a.csv": orders(100), "b.csv": orders(100), "c.csv": orders(100, 100)}.items():
        site.hot.write(name, table if name != "b.csv" else pa.concat_tables([table, orders(100, 500)]))
    site("run")
    site.hot.write("b.csv", pa.concat_tables(site.hot.table(name) for name in site.hot.names()))
    site.hot.remove("a.csv")
    site.hot.remove("c.csv")
    site("run")
    assert len(ids(site)) == 400


@pytest.mark.parametrize("columns", ["blank", "drop"])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_archived_values_come_back_after_an_edit(site, name, columns):
    site.policy(NOISE, forgotten_columns=columns).hot.write(name, orders())
    lines = site.hot.read(name).splitlines(keepends=True)
    site("run")
    city = site.hot.table(name)["city"][4 + name.endswith("l")].as_py().encode()
    edit_line(site, name, 5, city, b"Rome")
    site("restore", "--to", site.root / "out")
    out = Folder(site.root / "out")
    assert out.names() == [name] and out.table(name)["noise"].to_pylist() == orders()["noise"].to_pylist()
    assert [i for i, line in enumerate(out.read(name).splitlines(keepends=True)) if line != lines[i]] == [5]


@pytest.mark.parametrize("name", NAMES)
def test_archived_values_are_written_when_their_file_is_gone(site, name):
    site.policy(NOISE).hot.write(name, orders())
    site("run")
    site.hot.remove(name)
    site("restore", "--to", site.root / "out")
    assert Folder(site.root / "out").table(name)["noise"].to_pylist() == orders()["noise"].to_pylist()


def test_an_owners_own_values_win_and_the_archived_ones_are_kept(site):
    site.policy(NOISE).hot.write("a.parquet", orders())
    site("run")
    site.hot.write("a.parquet", site.hot.table("a.parquet").to_pandas().fillna({"noise": 0.5}).to_parquet())
    site.policy("false")("run")
    site("restore", "--to", site.root / "out")
    out = Folder(site.root / "out")
    assert sorted(len(set(out.table(name)["noise"].to_pylist())) for name in out.names()) == [1, 200]


def test_values_that_a_rewritten_file_cannot_hold_are_written_beside_it(site):
    site.policy("id < 5").hot.write(
        "a.csv", b"id,zip\n" + b"".join(b"%d,%s\n" % (i, b"K1A" if i < 5 else b"10001") for i in range(50))
    )
    site("run")
    site.hot.write("a.parquet", site.hot.table("a.csv"))
    site.hot.remove("a.csv")
    site.command("restore", "--to", site.root / "out")
    out = Folder(site.root / "out")
    assert sorted(id for name in out.names() for id in out.table(name)["id"].to_pylist()) == list(range(50))


def test_what_is_gone_can_be_dismissed_and_stays_until_it_expires(site):
    site.policy("id < 50", delete_after="1y")
    for name, start in (("a.csv", 0), ("b.csv", 1000)):
        site.hot.write(name, orders(start=start))
    site("run")
    assert "no detached file" in site("dismiss", "--file", "a.csv", code=2)["error"]
    site.hot.remove("a.csv")
    site("verify", code=1)
    assert site("dismiss", "--file", "a.*")["files"][0]["rows"] == 50
    assert site("dismiss", "--file", "a.csv")["status"] == "nothing_to_do"
    assert (site("verify")["problems"], site("restore")["skipped"], len(ids(site))) == ([], [], 200)
    assert site("query", "SELECT state FROM files WHERE path = 'a.csv'")["rows"] == [{"state": "dismissed"}]
    site("restore", "--to", site.root / "out")
    assert len(Folder(site.root / "out").table("a.csv")) == 50
    with later(366):
        assert (site("run")["upkeep"]["expired_parts"], site.cold.parts()) == (1, [])


def test_a_corrected_load_in_the_place_of_an_emptied_file_gets_no_bad_rows(site):
    site.policy("id < 100").hot.write("a.csv", bad := orders(100))
    site("run")
    site.hot.remove("a.csv")
    site.hot.write("a.csv", pa.concat_tables([bad.slice(0, 80), orders(20, 80)]))
    corrected = site.hot.read("a.csv")
    site.command("restore")
    assert site.hot.read("a.csv") == corrected


def noise_by_id(site, name):
    return {row["id"]: row["noise"] for row in site.hot.table(name).select(["id", "noise"]).to_pylist()}


def test_a_row_in_the_place_of_another_does_not_get_its_cells(site):
    site.policy(NOISE).hot.write("a.parquet", orders())
    site("run")
    stranger = orders(1, 7777).set_column(5, "noise", pa.nulls(1, pa.float64()))
    site.hot.write("a.parquet", pa.concat_tables([site.hot.table("a.parquet")[:-1], stranger]))
    assert "noise in 1 rows" in site("restore")["gaps"][0]["reason"]
    assert site.hot.table("a.parquet")["noise"].to_pylist() == [*orders()["noise"].to_pylist()[:-1], None]


def test_edited_rows_beside_a_deleted_one_get_their_cells(site):
    site.policy(NOISE).hot.write("a.parquet", orders())
    expected = noise_by_id(site, "a.parquet")
    site("run")
    frame = site.hot.table("a.parquet").to_pandas()
    frame.loc[20:30, "city"] = "Rome"
    site.hot.write("a.parquet", frame.drop(index=25).to_parquet(index=False))
    site("restore")
    assert noise_by_id(site, "a.parquet") == {id: noise for id, noise in expected.items() if id != 25}


@pytest.mark.parametrize("gone", [slice(0, 10), slice(500, 501), slice(990, 1000)], ids=str)
def test_equal_rows_keep_their_own_cells(site, gone):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 4, (1000, 2)), columns=["a", "b"])
    site.policy(NOISE).hot.write(
        "a.csv", (frame := frame.assign(noise=range(1000))).to_csv(index=False).encode()
    )
    site("run")
    thinned = pd.read_csv(site.hot.path / "a.csv")
    site.hot.write("a.csv", thinned.drop(index=thinned.index[gone]).to_csv(index=False).encode())
    site("restore")
    assert site.hot.table("a.csv")["noise"].to_pylist() == frame.drop(index=frame.index[gone]).noise.tolist()


def test_a_growing_export_leaves_one_copy_of_archived_cells(site):
    site.policy(NOISE)
    for rows in (200, 210, 220):
        site.hot.write("a.parquet", orders(300)[:rows])
        site("run")
        assert (len(site.cold.parts()), site.hot.table("a.parquet")["noise"].null_count) == (1, rows)


@pytest.mark.parametrize("rule", ["id < 1000", "id >= 100"])
def test_a_sync_that_begins_like_the_thinned_file_is_no_append(site, rule):
    site.policy(rule)
    for night in range(3):
        site.hot.write("a.csv", as_bytes("a.csv", orders(300)).replace(b"\n299,", b"\n%d," % (299 + night)))
        site("run")
        assert len(ids(site)) == 300


def test_rolling_back_to_an_edited_earlier_copy_keeps_the_first_runs_rows(site):
    site.policy("id < 50").hot.write("a.csv", orders(300))
    site("run")
    earlier = site.hot.read("a.csv")
    site.policy("id % 2 = 0")("run")
    site.hot.write("a.csv", earlier.replace(b'\n51,"', b'\n51,"x'))
    site("restore")
    assert site.hot.table("a.csv")["id"].to_pylist() == list(range(300))


@pytest.mark.parametrize("change", ["the window moves", "archived rows are corrected"])
def test_a_changed_export_doubles_no_row(site, change):
    table = orders(1300)
    site.policy("id < 500").hot.write("a.parquet", table[:1000])
    site("run")
    corrected = table.set_column(3, "distance", pc.add(table["distance"], 1000))
    again = table[300:] if change == "the window moves" else pa.concat_tables([corrected[:500], table[500:]])
    site.hot.write("a.parquet", again)
    site("restore")
    assert sorted(site.hot.table("a.parquet")["id"].to_pylist()) == list(range(1300))


def test_a_file_waits_while_its_digests_are_out_of_reach(site):
    site.policy(RANDOM).hot.write("a.csv", orders(1000))
    site("run")
    [name] = [name for name in site.cold.names() if "digests" in name]
    digests = site.cold.read(name)
    site.cold.remove(name)
    edit_line(site, "a.csv", 5, b',"', b',"x')
    assert "digests" in site("run", code=4)["skipped"][0]["reason"]
    site.cold.write(name, digests)
    assert (site("run")["rows"]["after"], len(ids(site))) == (700, 1000)


def test_a_file_that_was_saved_again_is_marked_again_and_can_be_adopted(site):
    site.policy(RANDOM).hot.write("a.csv", orders(1000))
    site("run")
    content = site.hot.read("a.csv").replace(b'"', b"")
    moved = Site(site.root, Folder(site.root / "new"))
    site.hot.remove("a.csv")
    moved.hot.write("a.csv", content)
    assert moved.policy(RANDOM)("adopt")["files"] == 1
    moved("run")
    other = Site(site.root / "other", moved.hot).policy(RANDOM, name="other")
    assert "`test`" in other("run", code=4)["skipped"][0]["reason"] and moved.hot.read("a.csv") == content


def test_the_digests_of_a_file_that_is_gone_for_good_go_too(site):
    for name, start in (("a.csv", 0), ("b.csv", 1000)):
        site.hot.write(name, orders(start=start))
    site.policy(RANDOM, action="delete")("run")
    site.hot.remove("a.csv")
    for days, left in ((0, 2), (29, 2), (31, 1)):
        with later(days):
            site("run")
        assert len([name for name in site.cold.names() if "/digests/" in name]) == left
