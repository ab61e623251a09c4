"""Other people's files: links, tables, live writers, and changes between runs."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from retention_agent import load_policy
from retention_agent.ledger.journal import Journal
from tests.site import Folder, Site, as_bytes, orders, spawn

APPENDER = """
import os, sys, time
path, stop, count = sys.argv[1], sys.argv[2], 0
while not os.path.exists(stop) and count < 500_000:
    with open(path, "a") as file:
        file.write(f"{1000 + count},x\\n")
    count += 1
    time.sleep(0.0005 if count % 40 else 1.0)
print(count)
"""


@pytest.fixture
def thinned(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    site("run")
    return site


def test_a_rewritten_file_keeps_its_owner_mode_times_and_attributes(site):
    site.policy([{"selector": "where", "sql": "id < 50"}, {"selector": "files", "include": "*.log"}])
    paths = [site.hot.path / name for name in ("a.csv", "b.log")]
    for path in paths:
        site.hot.write(path.name, as_bytes("a.csv", orders()))
        os.chown(path, *((1234, 5678) if os.geteuid() == 0 else (-1, -1)))
        path.chmod(0o640)
        os.setxattr(path, "user.team", b"data")
        os.utime(path, ns=(10**18, 10**18 + 7))

    def looks(path):
        status = path.stat()
        return (
            status.st_uid,
            status.st_gid,
            status.st_mode,
            status.st_mtime_ns,
            os.getxattr(path, "user.team"),
        )

    before = looks(paths[0])
    assert site("run")["files_changed"] == 2 and looks(paths[0]) == before
    site("restore")
    assert [looks(path) for path in paths] == [before] * 2


@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("below", ["", "/table", "/table/data"])
def test_a_table_with_a_log_is_left_alone(any_site, marker, kind, below):
    site = any_site
    site.hot.write(f"table/{marker}", b"{}")
    site.hot.write("table/data/a.parquet", orders())
    before = site.hot.snapshot()
    steps = [{"selector": "where", "sql": "id < 50"}, {"selector": "files", "include": "*.json"}]
    result = site.policy(steps, source={"path": site.hot.place["path"] + below})("run", code=4)
    assert all(kind in skip["reason"] for skip in result["skipped"]) and site.hot.snapshot() == before


def test_markers_are_untouched_and_nothing_stale_is_left(site):
    markers = {
        "_SUCCESS": b"",
        "_temporary/0/a.parquet": orders(),
        ".a.parquet.crc": b"crc",
        "dask/_metadata": b"m",
    }
    for name, content in (markers | {"a.parquet": orders(), "dask/b.parquet": orders()}).items():
        site.hot.write(name, content)
    before = site.hot.snapshot()
    [skip] = site.policy("id < 50")("run", code=4)["skipped"]
    assert skip["path"] == "dask/b.parquet" and "_metadata" in skip["reason"]
    assert {name for name in before if site.hot.snapshot().get(name) != before[name]} == {
        "a.parquet",
        ".a.parquet.crc",
    }
    assert ".a.parquet.crc" not in site.hot.names()


def test_links_are_neither_followed_nor_replaced(site):
    outside = Folder(site.root / "outside")
    for name in ("a.csv", "b.csv"):
        outside.write(name, orders())
    before = outside.snapshot()
    (site.hot.path / "soft.csv").symlink_to(outside.path / "a.csv")
    (site.hot.path / "folder").symlink_to(outside.path)
    os.link(outside.path / "b.csv", site.hot.path / "hard.csv")
    result = site.policy("id < 50")("run")
    assert {"soft.csv", "hard.csv"} <= {
        skip["path"] for skip in result["skipped"] if "link" in skip["reason"]
    }
    assert outside.snapshot() == before and (site.hot.path / "soft.csv").is_symlink()


def test_a_thinned_file_that_gained_a_hard_link_is_not_called_detached(thinned):
    os.link(thinned.hot.path / "a.csv", thinned.root / "backup.csv")
    assert thinned("verify")["problems"] == []
    thinned("restore", "--to", thinned.root / "out")
    assert Folder(thinned.root / "out").read("a.csv") == as_bytes("a.csv", orders())


def test_a_change_of_the_same_size_and_time_after_the_plan_is_noticed(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    site("plan")
    status, changed = (site.hot.path / "a.csv").stat(), site.hot.read("a.csv").replace(b"Oslo", b"Rome")
    site.hot.write("a.csv", changed)
    os.utime(site.hot.path / "a.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "changed since the plan" in site("apply", code=4)["skipped"][0]["reason"]
    assert (site.hot.read("a.csv"), site.cold.parts()) == (changed, [])


def test_a_file_that_is_open_for_writing_is_left_alone(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    with open(site.hot.path / "a.csv", "a"):
        assert site("run", code=4)["skipped"][0]["reason"] == "open for writing"
    assert (len(site.hot.table("a.csv")), site.cold.parts(), site.hot.names()) == (200, [], ["a.csv"])


@pytest.mark.slow
def test_a_process_that_appends_throughout_loses_no_line(site):
    site.policy("id % 2 = 0").hot.write("a.csv", b"id,note\n0,x\n1,x\n")
    stop, applied, deadline = site.root / "stop", 0, time.monotonic() + 100
    writer = subprocess.Popen(
        [sys.executable, "-c", APPENDER, site.hot.path / "a.csv", stop], stdout=subprocess.PIPE
    )
    try:
        while applied < 5 and time.monotonic() < deadline:
            applied += site.command("run", "--json").json["status"] == "applied"
    finally:
        stop.touch()
        count = int(writer.communicate()[0])
    site("restore")
    assert applied == 5 and site.hot.table("a.csv")["id"].to_pylist() == [0, 1, *range(1000, 1000 + count)]


@pytest.mark.slow
def test_two_agents_with_different_state_folders_exclude_each_other(any_site):
    site = any_site.policy("id < 50")
    site.hot.write("a.csv", orders())
    site("plan")
    with Journal(load_policy(site.policy_file)).lock():
        assert spawn("run", site.policy_file, "--state", site.root / "other").code == 5
        assert site("status")["last_run"] is None
    assert spawn("run", site.policy_file, "--state", site.root / "other").code == 0
    assert "ledger has changed" in site("apply", code=3)["reason"]


@pytest.mark.parametrize("new", ["b.csv", "sub/a.csv", "a.csv.1"])
def test_a_renamed_file_is_not_thinned_again_and_is_restored_where_it_is(site, new):
    site.policy([{"selector": "random", "fraction": 0.5}]).hot.write("a.csv", orders())
    original = site.hot.read("a.csv")
    site("run")
    os.renames(site.hot.path / "a.csv", site.hot.path / new)
    assert site("run")["status"] == "nothing_to_do"
    site.lose_state()
    site("restore")
    assert site.hot.snapshot() == {new: original}


def test_an_owners_rewrite_wins_and_its_parts_are_restored_only_elsewhere(thinned):
    thinned.hot.write("a.csv", b"id\n900\n")
    assert [(p["kind"], p["path"]) for p in thinned("verify", code=1)["problems"]] == [("detached", "a.csv")]
    assert "--to" in thinned("restore", code=4)["skipped"][0]["reason"]
    thinned("restore", "--to", thinned.root / "out")
    out = Folder(thinned.root / "out")
    [earlier] = [name for name in out.names() if name != "a.csv"]
    assert (thinned.hot.read("a.csv"), out.read(earlier)) == (
        b"id\n900\n",
        as_bytes("a.csv", orders().slice(0, 50)),
    )


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz", "a.jsonl"])
def test_the_archive_can_be_read_out_when_the_source_is_gone(site, name):
    site.hot.write(name, orders())
    site.policy(
        [{"selector": "where", "sql": "id < 20"}, {"selector": "columns", "names": "noise"}],
        forgotten_columns="drop",
    )
    site("run")
    site.policy("id >= 150")("run")
    shutil.rmtree(site.hot.path)
    assert "only its archived rows" in site("restore", "--to", site.root / "out")["gaps"][0]["reason"]
    table = Folder(site.root / "out").table(name)
    assert table["id"].to_pylist() == [*range(20), *range(150, 200)] and table["noise"].null_count == 0


def test_an_original_that_its_owner_put_back_is_not_taken_for_an_append(site):
    site.policy("id >= 150").hot.write("a.csv", orders())
    original = site.hot.read("a.csv")
    site("run")
    site.hot.write("a.csv", original)
    site("restore")
    assert (site.hot.read("a.csv"), site.cold.parts()) == (original, [])


@pytest.mark.parametrize("what", ["source missing", "source empty", "tier missing", "tier empty"])
def test_an_absent_disk_stops_the_run_and_nothing_expires(thinned, what):
    folder = (thinned.hot if "source" in what else thinned.cold).path
    thinned.policy("id < 100", delete_after="0s")
    folder.rename(thinned.root / "away")
    if "empty" in what:
        folder.mkdir()
    assert "mounted" in thinned("run", code=1)["error"]
    assert not folder.exists() or list(folder.iterdir()) == []
    shutil.rmtree(folder, ignore_errors=True)
    (thinned.root / "away").rename(folder)
    thinned("restore")
    assert thinned.hot.read("a.csv") == as_bytes("a.csv", orders())


def test_a_tier_that_vanishes_during_a_run_loses_nothing(site):
    from retention_agent import RetentionError, run

    site.policy("id < 50", limits={"workers": 1, "max_fraction": 1})
    for i in range(6):
        site.hot.write(f"{i}.csv", orders())
    originals = site.hot.snapshot()

    def unmount(activity, done, total):
        if (activity, done) == ("Rewriting", 2):
            site.cold.path.rename(site.root / "away")

    with pytest.raises(RetentionError, match="mounted"):
        run(site.policy_file, state=site.state, progress=unmount)
    assert not site.cold.path.exists()
    (site.root / "away").rename(site.cold.path)
    site("restore")
    assert (site.hot.snapshot(), site.cold.parts()) == (originals, [])


def test_everything_can_be_moved_to_another_place(thinned, tmp_path_factory):
    moved = Site(tmp_path_factory.mktemp("moved"))
    for name in ("hot", "cold"):
        shutil.copytree(thinned.root / name, moved.root / name, dirs_exist_ok=True)
        shutil.rmtree(thinned.root / name)
    moved.policy("id < 50")("restore")
    assert (moved.hot.read("a.csv"), moved.cold.parts()) == (as_bytes("a.csv", orders()), [])


def test_a_policy_under_a_new_name_does_not_thin_the_survivors(thinned):
    assert "`test` already keeps a ledger" in thinned.policy("id < 99", name="other")("run", code=2)["error"]


def test_a_rotated_file_is_followed(thinned):
    with open(thinned.hot.path / "a.csv", "ab") as file:
        file.write(extra := as_bytes("a.csv", orders(5, start=500)).partition(b"\n")[2])
    (thinned.hot.path / "a.csv").rename(thinned.hot.path / "a.csv.1")
    thinned.hot.write("a.csv", b"id\n900\n")
    thinned("restore")
    assert thinned.hot.snapshot() == {"a.csv": b"id\n900\n", "a.csv.1": as_bytes("a.csv", orders()) + extra}


def test_restore_never_writes_into_a_snapshot_or_a_marker(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    site.hot.write("b.jsonl", orders(10))
    site("run")
    site.hot.write(".snapshot/a.csv", site.hot.read("a.csv"))
    for name in ("other/_SUCCESS", "other/empty.jsonl"):
        site.hot.write(name, b"")
    for name in ("a.csv", "b.jsonl"):
        site.hot.remove(name)
    before = site.hot.snapshot()
    assert (len(site("restore", code=4)["skipped"]), site.hot.snapshot()) == (2, before)


def test_a_hold_outlasts_its_owners_edits(site):
    site.policy([{"selector": "files", "include": "*.log"}]).hot.write("a.log", b"one\n")
    site("run")
    site("restore", "--file", site.hot.path / "a.log")
    site.hot.write("a.log", b"two\n")
    assert "on hold" in site("run")["reason"]
    site("restore", "--hold", "0s")
    assert site("run")["files_changed"] == 1


@pytest.mark.parametrize("dropped", [["a"], ["id", "b"], ["b", "c"]])
def test_rows_appended_after_a_drop_keep_their_columns(site, dropped):
    site.hot.write("a.csv", b"id,a,b,c\n1,2,3,4\n")
    site.policy([{"selector": "columns", "names": dropped}], forgotten_columns="drop")("run")
    row = {"id": "5", "a": '"6,6"', "b": "7", "c": "8"}
    with open(site.hot.path / "a.csv", "a") as file:
        file.write("\n" + ",".join(value for name, value in row.items() if name not in dropped) + "\n")
    site("restore")
    expected = ",".join("" if name in dropped else value for name, value in row.items())
    assert site.hot.read("a.csv").decode() == f"id,a,b,c\n1,2,3,4\n\n{expected}\n"


def test_a_dropped_column_is_not_a_mistake_once_its_file_is_rewritten(site):
    site.hot.write("a.csv", orders())
    site.policy([{"selector": "columns", "names": "noise"}], forgotten_columns="drop")("run")
    site.hot.write("a.csv", b"id\n1\n")
    assert site("run")["status"] == "nothing_to_do"
