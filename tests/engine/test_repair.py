"""With any one file of the archive damaged or missing, all else restores, and `repair` gets runs going."""

import json
import shutil

import pytest
from blake3 import blake3

from tests.engine.helpers import flip, later, released_site
from tests.killing import KILLED, interrupt
from tests.site import Folder, Prefix, Site, as_bytes, orders

STEPS = [{"selector": "files", "include": "*.log"}, {"selector": "random", "fraction": 0.3}]
SNAPSHOT = "test/ledger/snapshot"


def manifests(site):
    return {name: json.loads(site.cold.read(name)) for name in site.cold.names() if "/ledger/0" in name}


def fill(site):
    for name, content in {"a.csv": orders(), "b.parquet": orders(start=200), "c.log": b"line\n" * 9}.items():
        site.hot.write(name, content)
    return site.hot.snapshot()


def copy_of(site, folder):
    for name in ("hot", "cold"):
        shutil.copytree(site.root / name, folder / name)
    return Site(folder)


@pytest.mark.parametrize("snapshot", [True, False], ids=["snapshot", "no snapshot"])
@pytest.mark.slow
def test_any_one_manifest_may_be_damaged_or_missing(site, snapshot):
    originals = fill(site.policy(STEPS))
    site("run")
    site("restore", "--file", "a.csv", "--hold", "0s")
    steps = [{"selector": "where", "sql": "id % 7 = 0"}, {"selector": "columns", "names": "noise"}]
    tiers = [{"path": "cold"}, {"path": "far", "after": "0s"}]
    site.policy(steps, source={"path": "hot"}, tiers=tiers)("run")
    thinned = site.hot.snapshot()
    for turn, name in enumerate(manifests(site)):
        copy = copy_of(site, site.root / str(turn))
        shutil.copytree(site.root / "far", copy.root / "far")
        shutil.copy(site.policy_file, copy.policy_file)
        flip(copy.cold, name) if turn % 2 or name == max(manifests(site)) else copy.cold.remove(name)
        if not snapshot:
            copy.cold.remove(SNAPSHOT)
        for command, code in (("status", 0), ("verify", 1)):
            assert name.removeprefix("test/") in [
                problem["part"] for problem in copy(command, code=code)["problems"]
            ]
        if snapshot:
            assert name[5:] in copy("restore", "--to", copy.root / "out")["gaps"][0]["reason"]
            Site(copy.root, Folder(copy.root / "out")).assert_holds(originals)
        else:
            assert "`repair`" in copy("run", code=1)["error"]
        assert name[5:] in copy("repair")["lost"][0]["reason"]
        assert (copy("status")["problems"], copy("verify")["problems"]) == ([], []), name
        assert copy("run")["files_changed"] == 0 and copy.hot.snapshot() == thinned
        copy("restore")
        copy.assert_holds(originals)


@pytest.mark.slow
def test_any_one_manifest_of_format_1_may_be_damaged(tmp_path):
    released = released_site(1, tmp_path)
    originals = Folder(released.root / "originals").snapshot()
    for turn, name in enumerate(manifests(released)):
        copy = copy_of(released, released.root / str(turn))
        shutil.copy(released.policy_file, copy.policy_file)
        flip(copy.cold, name)
        copy("repair")
        copy("restore", "--to", copy.root / "out")
        # In this format only its `prepare` knew the name of a file that was taken whole.
        for unnamed in copy.root.glob("out/_unknown/*.file.log"):
            unnamed.rename(copy.root / "out/d.log")
        Site(copy.root, Folder(copy.root / "out")).assert_holds(originals)


@pytest.mark.parametrize("since", ["prepare", "begin", "the start"])
@pytest.mark.slow
def test_parts_whose_manifests_are_gone_are_taken_in_again(any_site, since):
    site = any_site.policy(STEPS)
    originals = fill(site)
    site("run")
    site.policy("id % 7 = 0")("run")
    found, parts, thinned = manifests(site), site.cold.parts(), site.hot.snapshot()
    first = max(name for name in found if found[name]["phase"] == since) if since != "the start" else ""
    for name in (SNAPSHOT, *(name for name in found if name >= first)):
        site.cold.remove(name)
    assert "`repair`" in site.command("run").err and site("status")["problems"]
    site.lose_state()
    site.policy(STEPS).command("run")
    assert (site.cold.parts(), site.hot.snapshot()) == (parts, thinned)
    site("repair", "--dry-run")
    assert site("repair")["lost"] == []
    assert site("run")["files_changed"] == 0
    site("restore")
    site.assert_holds(originals)
    assert site.cold.parts() == []


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.parametrize("harm", ["damaged", "missing"])
@pytest.mark.slow
def test_the_other_part_of_a_file_comes_back(site, harm, lost, name):
    site.hot.write(name, orders())
    originals, parts = site.hot.snapshot(), []
    for rule in ("id < 50", "id >= 150"):
        site.policy(rule)("run")
        parts += set(site.cold.parts()) - set(parts)
    backup = site.cold.read(parts[lost])
    flip(site.cold, parts[lost]) if harm == "damaged" else site.cold.remove(parts[lost])
    assert [(p["kind"], p["path"]) for p in site("status")["problems"]] == [(harm, name)]
    assert "repair" in site.command("status").out
    assert harm in site("restore", code=4)["gaps"][0]["reason"]
    assert site.hot.table(name)["id"].to_pylist() == list(range(150) if lost else range(50, 200))
    assert "50 rows" in site("repair")["lost"][0]["reason"]
    assert (site("status")["lost_rows"], site("verify")["status"]) == (50, "ok")
    assert "lost" in site("restore")["gaps"][0]["reason"] and (parts[lost] in site.cold.parts()) == (
        harm == "damaged"
    )
    site.cold.write(parts[lost], backup)
    site("repair")
    site("restore")
    site.assert_holds(originals)


@pytest.mark.parametrize("columns", ["blank", "drop"])
@pytest.mark.parametrize("kind", ["rows", "cells", "file"])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.slow
def test_what_lies_under_or_over_a_lost_part_comes_back(site, name, kind, columns):
    site.hot.write(name, orders())
    site.hot.write("other.log", b"")
    parts = []
    for steps in (
        "id < 50",
        [{"selector": "columns", "names": "noise"}],
        "id >= 150",
        [{"selector": "files", "include": name}],
    ):
        site.policy(steps, forgotten_columns=columns)("run")
        parts += set(site.cold.parts()) - set(parts)
    site.cold.remove([part for part in parts if f".{kind}." in part][-1])
    site("restore", code=4)
    rows = {"rows": range(150), "cells": range(200), "file": [*range(50), *range(150, 200)]}[kind]
    noise = orders()["noise"].to_pylist()
    expected = [{"id": id, "noise": None if kind == "cells" and id >= 50 else noise[id]} for id in rows]
    assert site.hot.table(name).select(["id", "noise"]).to_pylist() == expected


@pytest.mark.parametrize("record", ["reserve", "baseline", "digests"])
@pytest.mark.slow
def test_a_damaged_record_stops_no_restore_and_is_started_afresh(site, record):
    site.policy(STEPS[1:], target="late", ignore=["id"], guard={"enforce": False}).hot.write(
        "a.parquet", orders(12_000)
    )
    site("run")
    [name] = [name for name in site.cold.names() if record in name.removeprefix("test/")]
    flip(site.cold, name)
    assert [problem["part"] for problem in site("status")["problems"]] == [name.removeprefix("test/")]
    assert site("restore", "--to", site.root / "out")["files"][0]["rows"] == 3600
    site.hot.write("b.parquet", orders(6000, 20_000))
    if record != "digests":
        assert "`repair`" in site.command("run").err
    site("repair")
    result = site("run")
    assert result["steps"][0]["rows"] == 1800 and site("verify")["problems"] == []
    assert any("earlier measurements were lost" in note for note in result["notes"]) == (record == "baseline")


def test_lost_digests_are_taken_anew_from_a_file_that_was_appended_to_and_renamed(site):
    site.policy("id % 2 = 1").hot.write("a.csv", orders())
    site("run")
    site.cold.remove(next(name for name in site.cold.names() if "/digests/" in name))
    with open(site.hot.path / "a.csv", "ab") as file:
        file.write(as_bytes("a.csv", orders(20, 1000)).partition(b"\n")[2])
    (site.hot.path / "a.csv").rename(site.hot.path / "b.csv")
    site("repair")
    site.hot.write("all.parquet", site.hot.table("b.csv"))
    site.hot.remove("b.csv")
    site("restore")
    assert sorted(site.hot.table("all.parquet")["id"].to_pylist()) == [*range(200), *range(1000, 1020)]


def test_repair_removes_the_digests_of_a_file_whose_only_part_is_lost(site):
    site.policy("id % 2 = 1").hot.write("a.csv", orders())
    site("run")
    site.cold.remove(next(name for name in site.cold.names() if "/parts/" in name))
    site("repair")
    assert [name for name in site.cold.names() if "/digests/" in name] == []


def test_a_damaged_snapshot_costs_nothing(site):
    originals = fill(site.policy(STEPS))
    site("run")
    flip(site.cold, SNAPSHOT)
    assert site("verify", code=1)["problems"][0]["part"] == "ledger/snapshot"
    assert (site("repair")["lost"], site("verify")["problems"], site("repair")["status"]) == (
        [],
        [],
        "nothing_to_do",
    )
    site("restore")
    site.assert_holds(originals)


@pytest.mark.slow
def test_a_killed_run_whose_file_was_edited_since_leaves_one_copy(tmp_path):
    for step in range(1, 60):
        site = Site(tmp_path / str(step)).policy(STEPS)
        site.hot.write("a.csv", orders())
        if interrupt(site, "run", step=step) != KILLED:
            break
        site.hot.write("a.csv", site.hot.read("a.csv").replace(b'"', b""))
        assert site("run")["rows"]["after"] == 140
        site("restore")
        assert site.hot.table("a.csv")["id"].to_pylist() == list(range(200))
    assert step > 10


def test_a_part_under_object_lock_is_left_and_noted(tmp_path, moto):
    site = Site(tmp_path, cold=Prefix(moto, "cold", moto.bucket(object_lock=True))).policy("id < 50")
    site.hot.write("a.csv", orders())
    site("run")
    [part] = site.cold.parts()

    def hold(status):
        site.cold.client.put_object_legal_hold(
            Bucket=site.cold.bucket, Key=f"cold/{part}", LegalHold={"Status": status}
        )

    hold("ON")
    assert "Object Lock" in site("restore")["notes"][0]
    site.hot.write("b.csv", orders())
    assert site("run")["files_changed"] == 1 and site("verify")["problems"] == []
    assert site("erase", "--where", "id = 7", code=4)["remaining"]["archive"] == 1
    hold("OFF")
    assert site("run")["notes"] == [] and part not in site.cold.parts()


@pytest.mark.parametrize("edit", [(b'"version":3', b'"version":4'), (b'"phase"', b'"novel":1,"phase"')])
def test_a_later_version_or_an_unknown_key_is_refused(site, edit):
    fill(site.policy(STEPS))
    site("run")
    name = max(manifests(site))
    body = site.cold.read(name).rpartition(b',"checksum"')[0].replace(*edit)
    site.cold.write(name, body + b',"checksum":"%s"}\n' % blake3(body).hexdigest().encode())
    for command in ("run", "restore", "repair"):
        assert "upgrade" in site(command, code=1)["error"]


def lose_manifests(site, first):
    for name in (
        SNAPSHOT,
        *(name for name, manifest in manifests(site).items() if manifest["number"] >= first),
    ):
        site.cold.remove(name)
    site.lose_state()


def test_an_identical_file_elsewhere_does_not_make_a_part_spare(site):
    for name in ("x/a.csv", "y/a.csv"):
        site.hot.write(name, orders())
    originals = site.hot.snapshot()
    site.policy("id < 50", protect={"files": "y/**"})("run")
    lose_manifests(site, 2)
    site("repair")
    site("restore")
    site.assert_holds(originals)


def test_an_older_backup_copied_over_the_tier_does_not_cost_a_later_whole_file(site):
    site.policy(STEPS).hot.write("a.log", b"one\n")
    site("run")
    backup = site.cold.snapshot()
    site("restore", "--hold", "0s")
    site.hot.write("a.log", b"one\ntwo\n")
    site("run")
    lose_manifests(site, 1)
    for name, content in backup.items():
        site.cold.write(name, content)
    site("repair")
    site.command("restore")
    assert site.hot.read("a.log") == b"one\ntwo\n"


def test_an_intact_copy_stands_in_for_a_damaged_part(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    originals = site.hot.snapshot()
    site("run")
    backup = {name: site.cold.read(name) for name in site.cold.parts()}
    far = Folder(site.root / "far")
    site.policy("id < 50", tiers=[site.cold.place, far.place | {"after": "0s"}])("run")
    flip(far, *far.parts())
    for name, content in backup.items():
        site.cold.write(name, content)
    assert site("repair")["lost"] == []
    site("restore")
    site.assert_holds(originals)


def test_a_restore_does_not_hide_parts_that_no_manifest_names(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    site("run")
    first = len(manifests(site)) + 1
    site.hot.write("b.csv", orders())
    site("run")
    lose_manifests(site, first)
    with later(1):
        for _ in range(2):
            assert "`repair`" in site("restore", code=4)["skipped"][0]["reason"]
        assert site("status")["problems"] and "`repair`" in site("run", code=1)["error"]


def test_a_stray_file_that_cannot_be_read_stops_no_run_after_a_repair(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    site("run")
    [part] = site.cold.parts()
    site.cold.write("test/parts/Thumbs.db", b"?")
    site.cold.write(torn := part.replace(part.split(".")[1], "0" * 8), b"torn")
    site("run", code=1)
    assert torn.endswith(site("repair")["lost"][0]["path"]) and site("repair")["status"] == "nothing_to_do"
    assert site("run")["status"] == "nothing_to_do" and torn in site.cold.parts()


def test_a_damaged_part_expires_like_any_other(site):
    site.policy("id < 50", delete_after="1y").hot.write("a.csv", orders())
    site("run")
    flip(site.cold, *site.cold.parts())
    site("repair")
    with later(366):
        assert (site("run")["upkeep"]["expired_parts"], site.cold.parts()) == (1, [])


def test_rows_of_an_earlier_format_outlive_a_lost_whole_file(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    site("run")
    site.hot.write("a.parquet", site.hot.table("a.csv"))
    site.hot.remove("a.csv")
    site.policy([{"selector": "files", "include": "*.parquet"}])("run")
    site.cold.remove(*(part for part in site.cold.parts() if ".file." in part))
    assert "`restore --to DIR`" in site("restore", code=4)["gaps"][0]["reason"] and site.hot.names() == []
    site("restore", "--to", site.root / "out", code=4)
    assert Folder(site.root / "out").table("a.csv").equals(orders()[:50])
