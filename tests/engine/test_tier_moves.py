"""Parts move down the tiers as the clock advances, come back, and expire."""

import io
import itertools
import shutil
import tarfile

import pytest

from tests.engine.helpers import NAMES, Chain, later
from tests.killing import KILLED, NOT_REACHED, interrupt
from tests.servers import FaultProxy
from tests.site import Folder, Prefix, Site, orders


def classes(prefix):
    """The storage class of each object that holds parts."""
    listing = prefix.client.list_objects_v2(Bucket=prefix.bucket, Prefix=f"{prefix.prefix}test/parts/")
    return [item["StorageClass"] for item in listing.get("Contents", ())]


@pytest.fixture
def chain(tmp_path, moto):
    return Chain(tmp_path, moto)


def test_data_passes_from_disk_to_s3_to_glacier_and_comes_back(chain):
    site, archived = chain.site, chain.site("status")["archived_bytes"]
    with later(29):
        assert (site("run")["status"], chain.counts()) == ("nothing_to_do", [3, 0, 0])
    with later(31):
        assert (site("plan")["upkeep"]["moved_parts"], chain.counts()) == (3, [3, 0, 0])
        assert (site("apply")["upkeep"]["moved_bytes"], chain.counts()) == (archived, [0, 3, 0])
        assert site("run")["status"] == "nothing_to_do"
    with later(91):
        site.lose_state()
        assert (site("run")["upkeep"]["moved_parts"], chain.counts()) == (3, [0, 0, 1])
        assert classes(chain.ice) == ["GLACIER"]
        assert site("run")["status"] == "nothing_to_do"
        [tier] = site("status")["tiers"]
        assert (tier["storage_class"], tier["bytes"], tier["objects"]) == ("GLACIER", archived, 1)
        assert "cold storage" in site("verify")["notes"][0]
        site.lose_state()
        assert site("restore", code=4)["status"] == "thawing"
        chain.assert_restores()


def test_data_in_glacier_expires_without_being_thawed(tmp_path, moto):
    chain = Chain(tmp_path, moto, delete_after="1y")
    with later(364):
        assert (chain.site("run")["upkeep"]["expired_parts"], chain.counts()) == (0, [0, 0, 1])
    with later(366):
        assert (chain.site("run")["upkeep"]["expired_parts"], chain.counts()) == (3, [0, 0, 0])
        assert sorted(gap["path"] for gap in chain.site("restore")["gaps"]) == NAMES
        assert chain.site("status")["deleted_rows"] == 200


def test_a_pack_is_a_tar_file_and_a_restored_part_leaves_it(chain):
    with later(91):
        chain.site("run")
        chain.site("restore", "--file", "a.csv", code=4)
        with tarfile.open(fileobj=io.BytesIO(chain.ice.read(*chain.ice.parts()))) as pack:
            assert b"line\n" * 99 in [pack.extractfile(member).read() for member in pack]
        chain.site("restore", "--file", "a.csv")
        assert (chain.site("status")["tiers"][0]["parts"], classes(chain.ice)) == (2, ["GLACIER"])
        assert chain.site("run")["status"] == "nothing_to_do"
        chain.assert_restores()


def test_a_restore_that_waits_for_one_pack_does_not_freeze_another_again(tmp_path, moto):
    chain = Chain(tmp_path, moto, delete_after="1y")
    site = chain.site.policy("id % 3 = 0", source={"include": "a.csv"}, tiers=chain.tiers, delete_after="1y")
    site("run")
    with later(91):
        site("run")
        site("restore", "--file", "b.parquet", code=4)
        assert len(site("restore", code=4)["files"]) == 2
        site("restore")
    site.assert_holds(chain.originals)


@pytest.mark.parametrize(("keys", "objects"), [({}, 1), ({"delete_after": "1y"}, 2)])
def test_runs_share_a_pack_unless_they_expire_apart(tmp_path, moto, keys, objects):
    chain = Chain(tmp_path, moto, **keys)
    chain.site.hot.write("d.csv", orders(start=1000))
    chain.site("run")
    with later(91):
        assert (chain.site("run")["upkeep"]["moved_parts"], chain.counts()) == (4, [0, 0, objects])


def test_a_protected_part_outlives_its_pack(tmp_path, moto):
    chain = Chain(tmp_path, moto, delete_after="1y")
    with later(91):
        chain.site("run")
    site = chain.policy(delete_after="1y", protect={"files": "a.csv"})
    with later(366):
        result = site("run")
        assert result["upkeep"]["expired_parts"] == 2
        assert any("thawing" in skip["reason"] for skip in result["skipped"])
        site("run")
        [part] = chain.ice.parts()
        assert part.endswith(".rows.parquet") and classes(chain.ice) == ["GLACIER"]
        site("restore", code=4)
        site("restore")
    assert site.hot.read("a.csv") == chain.originals["a.csv"]


def test_a_new_row_protection_is_checked_in_glacier_before_expiry(tmp_path, moto):
    chain = Chain(tmp_path, moto, delete_after="1y")
    with later(91):
        chain.site("run")
    site = chain.policy(delete_after="1y", protect={"rows": "id = 10"})
    with later(366):
        assert any("has thawed" in skip["reason"] for skip in site("run")["skipped"])
        site("run")
        assert site("status")["archived_rows"] == 200


def test_classes_change_within_one_prefix_and_leave_no_warm_version(tmp_path, moto):
    cold = Prefix(moto, "cold", moto.bucket(versioned=True))
    stages = [("STANDARD_IA", None), ("GLACIER", "30d"), ("GLACIER", "60d"), ("DEEP_ARCHIVE", "120d")]
    tiers = [cold.place | {"storage_class": name, "after": after} for name, after in stages]
    site = Site(tmp_path, cold=cold).policy("id < 50", tiers=tiers)
    site.hot.write("a.csv", orders())
    originals = site.hot.snapshot()
    for days, status, kept_as in [
        (0, "applied", "STANDARD_IA"),
        (31, "applied", "GLACIER"),
        (61, "nothing_to_do", "GLACIER"),
        (121, "nothing_to_do", "GLACIER"),
        (122, "applied", "DEEP_ARCHIVE"),
    ]:
        with later(days):
            assert (site("run")["status"], classes(cold)) == (status, [kept_as])
    versions = cold.client.list_object_versions(Bucket=cold.bucket, Prefix="cold/test/parts/")["Versions"]
    assert [version["StorageClass"] for version in versions] == ["DEEP_ARCHIVE"]
    assert site("report")["history"]
    site.command("restore")
    site("restore")
    site.assert_holds(originals)


def test_a_damaged_part_stays_and_the_others_move(chain):
    damaged = chain.site.cold.parts()[0]
    chain.site.cold.write(damaged, b"?" + chain.site.cold.read(damaged)[1:])
    with later(91):
        result = chain.site("run", code=4)
        assert (result["upkeep"]["moved_parts"], chain.site.cold.parts()) == (2, [damaged])
        assert "damaged" in result["skipped"][0]["reason"]
        assert chain.site("run", code=4)["upkeep"]["moved_parts"] == 0


def test_the_old_copy_stays_if_the_new_one_does_not_read_back(chain, moto):
    def spoil():
        for name in chain.warm.parts():
            chain.warm.write(name, b"spoilt")

    with FaultProxy(moto.endpoint) as proxy, later(31):
        chain.tiers[1]["endpoint_url"] = proxy.endpoint
        proxy.inject("pass", method="GET", path="/test/parts/", times=None, action=spoil)
        assert "did not read back" in chain.policy()("run", code=1)["error"]
        assert chain.counts() == [3, 0, 0]
        proxy.clear()
        chain.assert_restores()


@pytest.mark.parametrize("planned_before", [False, True])
def test_nothing_expires_from_a_later_tier_that_is_not_mounted(site, tmp_path, planned_before):
    far = Folder(tmp_path / "far")
    site.policy("id < 50", tiers=[site.cold.place, far.place | {"after": "0s"}], delete_after="1y")
    site.hot.write("a.csv", orders())
    site("run")
    with later(366):
        if planned_before:
            site("plan")
        shutil.move(far.path / "test", tmp_path / "unmounted")
        assert "mounted" in site("apply" if planned_before else "run", code=1)["error"]
        shutil.move(tmp_path / "unmounted", far.path / "test")
        assert (site("run")["upkeep"]["expired_parts"], far.parts()) == (1, [])


def test_a_part_in_a_tier_that_left_the_policy_is_not_called_expired(chain):
    with later(31):
        chain.site("run")
        site = chain.policy(tiers=chain.tiers[:1], delete_after="1d")
        assert "add that tier back" in site("run", code=4)["skipped"][0]["reason"]
        assert site("status")["deleted_rows"] == 0


def test_one_path_on_two_servers_is_a_mistake(site):
    tiers = [{"path": "s3://b/p", "endpoint_url": f"http://127.0.0.1:{port}"} for port in (1, 2)]
    answer = site.policy("id < 50", tiers=[tiers[0], tiers[1] | {"after": "1d"}]).command("validate")
    assert answer.code == 2 and "another server" in answer.err


@pytest.mark.parametrize(("start", "goal"), [(0, 1), (1, 2)], ids=["disk to S3", "S3 to Glacier"])
@pytest.mark.slow
def test_a_kill_at_any_step_of_a_move_loses_nothing(tmp_path, moto, start, goal):
    """The killed process has a clock of its own, so the moves are brought forward instead."""
    bucket = moto.bucket()

    def due(chain, position):
        tiers = [chain.tiers[0], *(tier | {"after": "0s"} for tier in chain.tiers[1 : position + 1])]
        return chain.policy(tiers=tiers, limits={"max_fraction": 1, "workers": 1})

    for step in itertools.count(1):
        chain = Chain(tmp_path / str(step), moto, NAMES[-goal:], bucket)
        if start:
            due(chain, start)("run")
        code = interrupt(due(chain, goal), "run", step=step)
        if code == NOT_REACHED:
            break
        assert code == KILLED
        if step % 2:
            chain.site("run")
            assert chain.counts() == ([0, 1, 0] if goal == 1 else [0, 0, 1])
        chain.assert_restores()
    assert step > 5
