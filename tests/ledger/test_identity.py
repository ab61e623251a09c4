"""A ledger belongs to one source, and no policy harms another's files or archive."""

import errno
import json
import os
import shutil

import pytest
from click.testing import CliRunner

from retention_agent import api
from retention_agent.cli.main import cli
from retention_agent.errors import UsageError
from tests.engine.helpers import released_site
from tests.site import Folder, Prefix, Site, as_bytes, orders

RANDOM = [{"selector": "random", "fraction": 0.3}]
EVERY_FILE = [{"selector": "files", "older_than": "0s"}]
MARK = "user.retention_agent"


def beside(folder, name):
    """Another folder next to this one, or another prefix in its bucket."""
    if not isinstance(folder, Prefix):
        return Folder(folder.path.parent / name)
    server = type("Server", (), {"client": folder.client, "endpoint": folder.place["endpoint_url"]})
    return Prefix(server, name, folder.bucket)


def copy(folder, to):
    """As `cp -a` or `aws s3 cp`, which keep the marks."""
    if not isinstance(folder, Prefix):
        shutil.copytree(folder.path, to.path, dirs_exist_ok=True)
    for name in folder.names() if isinstance(folder, Prefix) else ():
        origin = {"Bucket": folder.bucket, "Key": folder.prefix + name}
        folder.client.copy_object(Bucket=to.bucket, Key=to.prefix + name, CopySource=origin)
    return to


def empty(folder):
    for name in folder.names():
        folder.remove(name)


def move(folder, to):
    copy(folder, to)
    empty(folder)
    return to


def metadata(folder, name):
    head = folder.client.head_object(Bucket=folder.bucket, Key=folder.prefix + name)
    return {key.lower(): value for key, value in head["Metadata"].items()}


def is_marked(folder, name):
    if isinstance(folder, Prefix):
        return "retention-agent" in metadata(folder, name)
    return MARK in os.listxattr(folder.path / name)


def thin(site, names=("a.csv",), steps=RANDOM, **keys):
    """Gives the originals."""
    for i, name in enumerate(names):
        site.hot.write(name, orders(start=1000 * i))
    originals = site.hot.snapshot()
    assert site.policy(steps, **keys)("run")["files_changed"] == len(names)
    return originals


def assert_restores(site, originals):
    site("restore")
    site.assert_holds(originals)


def other_site(site, hot, cold=None):
    """With a policy file and a state folder of its own."""
    return Site(site.root / "other", hot, cold or beside(site.cold, "other-cold"))


def init(source):
    return CliRunner().invoke(cli, ["init", str(source), "--json"], catch_exceptions=False)


@pytest.fixture
def released(tmp_path):
    return released_site(1, tmp_path)


def test_a_second_source_is_refused_the_ledger(any_site):
    originals = thin(any_site)
    other = other_site(any_site, beside(any_site.hot, "us"), any_site.cold)
    other.hot.write("a.csv", orders(seed=1))
    other.policy(RANDOM, delete_after="0s")
    for command in ("run", "plan", "restore", "verify", "status", "report", "index"):
        assert "belongs to the source" in other(command, code=2)["error"]
    assert "still there" in other("adopt", code=2)["error"]
    assert_restores(any_site, originals)
    assert other.policy(RANDOM, name="us")("run")["status"] == "applied"


def test_a_link_to_the_same_tier_is_no_moved_pair(site):
    thin(site)
    other = Site(site.root / "other")
    other.cold.path.rmdir()
    other.cold.path.symlink_to(site.cold.path)
    assert "belongs to the source" in other.policy(RANDOM)("run", code=2)["error"]


def test_init_names_sources_apart(tmp_path):
    for name in ("logs.eu", "logs.us"):
        Folder(tmp_path / name).write("a.b.csv.gz", orders())
    sources = ("logs.eu", "logs.us", "logs.us/a.b.csv.gz")
    assert [json.loads(init(tmp_path / s).stdout)["name"] for s in sources] == ["logs-eu", "logs-us", "a-b"]


def test_the_same_place_may_be_spelt_differently(any_site):
    originals, path = thin(any_site), any_site.hot.place["path"]
    if not isinstance(any_site.hot, Prefix):
        (any_site.root / "link").symlink_to(path)
        path = any_site.root / "link"
    assert any_site.policy(RANDOM, source={"path": f"{path}/"})("run")["status"] == "nothing_to_do"
    assert_restores(any_site, originals)


@pytest.mark.parametrize("how", [copy, move])
@pytest.mark.slow
def test_a_pair_that_moved_together_needs_nothing(any_site, how):
    site, originals = any_site, thin(any_site)
    new = other_site(
        site, how(site.hot, beside(site.hot, "n/hot")), how(site.cold, beside(site.cold, "n/cold"))
    )
    assert new.policy(RANDOM)("run")["status"] == "nothing_to_do"
    assert_restores(new, originals)
    if how is copy:
        assert_restores(site, originals)


def test_a_moved_pair_may_be_reached_through_a_link(tmp_path):
    originals = thin(Site(tmp_path / "old"))
    (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "link").symlink_to(tmp_path / "new/hot")
    site = Site(tmp_path / "new").policy(RANDOM, source={"path": str(tmp_path / "link")})
    assert_restores(site, originals)


def test_policies_of_one_name_keep_to_their_own_parts_in_a_common_tier(site):
    far, other = Folder(site.root / "far"), Site(site.root / "other")
    originals = thin(site, tiers=[site.cold.place, far.place | {"after": "0s"}])
    kept, tiers = far.parts(), [other.cold.place, far.place | {"after": "0s"}]
    thin(other, tiers=tiers)
    assert len(far.parts()) == 2
    other.policy(RANDOM, tiers=tiers, delete_after="0s")("run")
    assert far.parts() == kept
    assert_restores(site, originals)


def test_a_copy_may_not_share_parts_with_its_original(site):
    far, twin = Folder(site.root / "far"), Site(site.root / "twin")
    originals = thin(site, tiers=[site.cold.place, far.place | {"after": "0s"}])
    copy(site.hot, twin.hot)
    copy(site.cold, twin.cold)
    twin.policy(RANDOM, tiers=[twin.cold.place, far.place | {"after": "0s"}], delete_after="0s")
    for command in ("run", "restore", "adopt"):
        assert "same parts" in twin(command, code=2)["error"]
    own = copy(far, Folder(twin.root / "far"))
    assert_restores(twin.policy(RANDOM, tiers=[twin.cold.place, own.place | {"after": "0s"}]), originals)
    assert_restores(site, originals)


def test_a_moved_source_is_adopted(any_site):
    site, originals = any_site, thin(any_site, ("a.csv", "b.parquet", "c.csv"))
    old, site.hot = site.hot, copy(site.hot, beside(site.hot, "moved"))
    assert "adopt" in site.policy(RANDOM)("run", code=2)["error"]
    assert "still there" in site("adopt", code=2)["error"]
    empty(old)
    site.hot.remove("c.csv")
    with api.open_workspace(site.policy_file, site.state) as workspace:
        assert len(workspace.ledger.read(any_source=True).files) == 3
    result = site("adopt")
    assert (result["status"], result["files"], result["detached"], result["parts"]) == ("adopted", 2, 1, 3)
    assert (site("run")["status"], site("adopt")["status"]) == ("nothing_to_do",) * 2
    assert "adopted" in [past["status"] for past in site("report")["history"]]
    site("restore", code=4)
    site.assert_holds({name: originals[name] for name in ("a.csv", "b.parquet")})


def test_other_files_are_not_adopted(site):
    thin(site)
    shutil.rmtree(site.hot.path)
    site.hot = Folder(site.root / "unrelated")
    site.hot.write("a.csv", orders(seed=5))
    assert "only 0 of" in site.policy(RANDOM)("adopt", code=2)["error"]
    site("run", code=2)


def test_a_ledger_of_whole_files_is_not_adopted_from_a_source_that_is_there(site):
    thin(site, steps=EVERY_FILE)
    other = other_site(site, Folder(site.root / "us"), site.cold).policy(EVERY_FILE)
    assert "still there" in other("adopt", code=2)["error"]
    site.hot.path.rmdir()
    assert "belongs to" in other.command("adopt").out


def test_a_copied_tier_is_adopted_and_its_original_retired(any_site):
    site, originals = any_site, thin(any_site)
    stale = other_site(site, site.hot, site.cold).policy(RANDOM)
    site.cold = copy(site.cold, beside(site.cold, "moved"))
    assert "is a copy" in site.policy(RANDOM)("run", code=2)["error"]
    [part] = site.cold.parts()
    site.cold.remove(part)
    assert "no tier has the part" in site("adopt", code=2)["error"]
    site.cold.write(part, stale.cold.read(part))
    assert site("adopt")["status"] == "adopted"
    assert [tier["tier"] for tier in site("status")["tiers"]] == [site.cold.place["path"]]
    assert "is a copy" in stale("run", code=2)["error"]
    assert_restores(site, originals)


def test_a_release_1_ledger_is_tied_to_its_source(released):
    other = other_site(released, copy(released.hot, Folder(released.root / "us")), released.cold)
    assert "belongs to the source" in other.policy(RANDOM, name="released")("run", code=2)["error"]
    shutil.rmtree(released.hot.path)
    assert (other("adopt")["files"], other("verify")["problems"]) == (3, [])


@pytest.mark.parametrize("edit", ["tier in front", "ledger added", "ledger removed"])
@pytest.mark.slow
def test_the_ledger_is_found_after_an_edit(any_site, edit):
    site, new = any_site, beside(any_site.cold, "new")
    two = {"tiers": [new.place, site.cold.place | {"after": "30d"}]}
    originals = thin(site, **(two | {"ledger": site.cold.place} if edit == "ledger removed" else {}))
    site.policy(RANDOM, **({"ledger": new.place} if edit == "ledger added" else two))
    site.lose_state()
    site.hot.write("b.csv", orders(start=500))
    assert site("run")["rows"] == {"before": 340, "after": 280}
    assert not [name for name in new.names() if "/ledger/" in name]
    assert_restores(site, originals | {"b.csv": as_bytes("b.csv", orders(start=500))})


def test_two_histories_are_refused(site):
    other = Site(site.root / "other")
    thin(site)
    thin(other)
    site.policy(RANDOM, tiers=[site.cold.place, other.cold.place | {"after": "1d"}])
    assert "two different histories" in site("run", code=2)["error"]


@pytest.mark.parametrize("evidence", ["state folder", "marks"])
@pytest.mark.slow
def test_a_wholly_other_tier_is_refused_until_the_archive_is_discarded(any_site, evidence):
    site, old = any_site, any_site.cold
    thin(site, steps=RANDOM if evidence == "marks" else EVERY_FILE)
    site.hot.write("b.csv", orders(start=500))
    site.cold = beside(old, "new")
    if evidence == "marks":
        site.lose_state()
    before = site.policy(RANDOM).hot.snapshot()
    for command in ("run", "restore", "run", "adopt"):
        assert "--discarded test" in site(command, code=2)["error"]
    assert "still there" in site("adopt", "--discarded", "test", code=2)["error"]
    assert site.hot.snapshot() == before
    empty(old)
    assert site("adopt", "--discarded", "test")["released_files"] == len(before) - 1
    assert site("run")["files_changed"] == len(before)
    assert_restores(site, before)


def test_an_archive_that_was_removed_on_purpose_can_be_started_again(site):
    thin(site)
    shutil.rmtree(site.cold.path / "test")
    assert "--discarded test" in site("run", code=1)["error"]
    site.lose_state()
    assert "--discarded test" in site("run", code=2)["error"]
    assert "given up" in site.command("adopt", "--discarded", "test").out
    assert site("run")["rows"] == {"before": 140, "after": 98}


def test_a_look_at_the_source_does_not_hide_that_its_ledger_is_absent(site):
    originals = thin(site)
    site.cold.path.rename(site.root / "away")
    site.lose_state()
    site("index")
    assert "mounted" in site("run", code=1)["error"] and not site.cold.path.exists()
    (site.root / "away").rename(site.cold.path)
    assert_restores(site, originals)


def test_after_a_full_restore_the_tier_may_change(site):
    assert_restores(site, thin(site))
    site.cold = Folder(site.root / "new")
    assert site.policy(RANDOM)("run")["status"] == "applied"


def test_a_release_1_state_folder_tells_of_the_old_tier(site):
    thin(site, steps=EVERY_FILE)
    [note] = site.state.glob("*/about.json")
    note.write_text(json.dumps({key: json.loads(note.read_text())[key] for key in ("ledger", "policy")}))
    site.cold = Folder(site.root / "new")
    assert "has run on this source" in site.policy(EVERY_FILE)("restore", code=2)["error"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.slow
def test_a_file_is_marked_until_all_is_restored(any_site, name):
    site = any_site
    thin(site, [name], "id < 50")
    second = site.policy("id < 99")("run")["run"]
    site("restore", "--run", second)
    assert is_marked(site.hot, name)
    site("restore")
    assert not is_marked(site.hot, name)


def test_a_file_that_was_thinned_and_then_taken_whole_comes_back_unmarked(any_site):
    originals = thin(any_site)
    any_site.policy(EVERY_FILE)("run")
    assert_restores(any_site, originals)
    assert not is_marked(any_site.hot, "a.csv")


def test_a_filesystem_without_attributes_does_not_fail_the_rewrite(site, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EOPNOTSUPP, "not supported")

    for call in ("setxattr", "getxattr", "listxattr"):
        monkeypatch.setattr(f"retention_agent.datasets.local.attributes.{call}", unsupported)
    assert_restores(site, thin(site))


@pytest.mark.parametrize("length", [1900, 2020])
def test_full_metadata_does_not_fail_the_rewrite(tmp_path, s3, length):
    site, notes = Site(tmp_path, Prefix(s3, "hot")), {"notes": "x" * length}
    body = as_bytes("a.csv", orders())
    s3.client.put_object(Bucket=site.hot.bucket, Key="hot/a.csv", Body=body, Metadata=notes)
    assert site.policy(RANDOM)("run")["files_changed"] == 1
    found = metadata(site.hot, "a.csv")
    assert found["notes"] == notes["notes"] and sum(map(len, [*found, *found.values()])) <= 2048
    assert_restores(site, {"a.csv": body})


@pytest.mark.parametrize("steps", [RANDOM, EVERY_FILE, "id >= 0"], ids=["selector", "files", "where"])
@pytest.mark.parametrize("below", ["", "/sub"])
@pytest.mark.slow
def test_another_policys_thinned_files_are_left_alone(any_site, steps, below):
    site, other = any_site, other_site(any_site, any_site.hot)
    other.policy(steps, name="other", action="delete", source={"path": site.hot.place["path"] + below})
    site.hot.write("sub/a.csv", orders())
    other("index")
    originals = thin(site, ["sub/a.csv", "sub/b.parquet"])
    skips = other("run", code=4)["skipped"]
    assert len(skips) == 2 and all("the policy `test`" in skip["reason"] for skip in skips)
    assert "still there" in other("adopt", "--discarded", "test", code=2)["error"]
    assert_restores(site, originals)


def test_a_mark_protects_a_file_that_is_no_table_by_its_name_and_whose_source_has_moved(tmp_path):
    site = Site(tmp_path / "old")
    thin(site)
    (site.hot.path / "a.csv").rename(site.hot.path / "a.csv.1")
    site.root.rename(tmp_path / "new")
    other = Site(tmp_path / "other", Folder(tmp_path / "new/hot"))
    [skip] = other.policy(EVERY_FILE, name="other", action="delete")("run", code=4)["skipped"]
    assert "the policy `test`" in skip["reason"] and other.hot.names() == ["a.csv.1"]


def test_policies_with_disjoint_files_share_a_folder(any_site):
    site, other = any_site, other_site(any_site, any_site.hot)
    for name in ("a.csv", "b.csv"):
        site.hot.write(name, orders())
    originals = site.hot.snapshot()
    site.policy(RANDOM, source={"include": "a.csv"})("run")
    other.policy(RANDOM, name="other", source={"include": "b.csv"})("run")
    assert [len(site.hot.table(name)) for name in originals] == [140, 140]
    other("restore")
    assert_restores(site, originals)


def test_a_copy_of_thinned_data_is_new_data(any_site):
    thin(any_site)
    other = other_site(any_site, copy(any_site.hot, beside(any_site.hot, "hot2")))
    assert is_marked(other.hot, "a.csv")
    assert other.policy(RANDOM)("run")["rows"] == {"before": 140, "after": 98}


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_file_in_the_place_of_an_emptied_one_is_new(any_site, name):
    site, corrected = any_site, as_bytes(name, orders(100, start=500))
    thin(site, [name], "id < 200")
    site.hot.remove(name)
    site.hot.write(name, corrected)
    site("restore", code=4)
    assert site.hot.read(name) == corrected


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_an_append_to_an_emptied_file_continues_it(site, name):
    original = thin(site, [name], "id < 200")[name]
    more = b"".join(as_bytes(name, orders(5, start=500)).splitlines(keepends=True)[-5:])
    with open(site.hot.path / name, "ab") as file:
        file.write(more)
    site.lose_state()
    assert_restores(site, {name: original + more})


def test_a_thinned_file_renamed_over_an_emptied_one_keeps_its_own_rows(site):
    originals = thin(site, ["a.csv", "b.csv"], "id < 1050")
    (site.hot.path / "b.csv").rename(site.hot.path / "a.csv")
    site("restore", code=4)
    assert site.hot.snapshot() == {"a.csv": originals["b.csv"]}


@pytest.mark.parametrize("inside", ["", "/cold", "/cold/test", "/cold/test/ledger", "/far/test/parts", "run"])
@pytest.mark.slow
def test_no_policy_takes_an_archive_for_data(any_site, inside):
    site, vault = any_site, beside(any_site.cold, "vault")
    cold, far = (vault.place | {"path": f"{vault.place['path']}/{name}"} for name in ("cold", "far"))
    if not isinstance(vault, Prefix):
        site.state = vault.path / "state"
    originals = thin(site, tiers=[cold, far | {"after": "0s"}])
    site("plan")
    archive = vault.snapshot()
    inside = "/" + vault.parts()[0].rpartition("/")[0] if inside == "run" else inside
    own = ["ledger/20240101.json", "parts/2024/x.csv"] if not inside else []
    for name in own:
        vault.write(name, b"a\n1\n")
    source = {"path": vault.place["path"] + inside}
    other = other_site(site, vault).policy(EVERY_FILE, name="other", action="delete", source=source)
    assert other("run")["files_changed"] == len(own)
    assert vault.snapshot() == archive
    assert_restores(site, originals)


def test_init_and_query_pass_over_a_release_1_archive(released):
    assert "no files" in init(released.cold.path).stderr
    released.cold.write("own.csv", orders())
    other = other_site(released, released.cold).policy(RANDOM)
    assert other("query", "SELECT count(*) AS n FROM hot")["rows"] == [{"n": 200}]


@pytest.mark.slow
def test_the_demo_deletes_only_what_it_made(tmp_path):
    from retention_agent.commands.demo import run_demo
    from retention_agent.runtime.progress import no_progress

    folder = Folder(tmp_path / "demo")
    policy = folder.path / "policy.yaml"
    run_demo(folder.path, no_progress)
    api.restore(policy, state=tmp_path / "state")
    folder.write("notes.txt", b"mine")
    assert run_demo(folder.path, no_progress).restored_exactly and folder.read("notes.txt") == b"mine"

    def assert_refused():
        before = folder.snapshot()
        with pytest.raises(UsageError, match="added or changed"):
            run_demo(folder.path, no_progress)
        assert folder.snapshot() == before

    folder.write("sensors/mine.csv", orders())
    assert_refused()
    folder.remove("sensors/mine.csv")
    Folder(tmp_path / "mine").write("a.csv", orders(2000))
    text = policy.read_text()
    edited = text.replace("path: sensors", "path: ../mine").replace("name: demo", "name: mine")
    policy.write_text(edited.replace("target: fault", "").replace("auto", json.dumps(RANDOM)))
    assert api.run(policy).status == "applied"
    policy.write_text(text)
    assert_refused()
