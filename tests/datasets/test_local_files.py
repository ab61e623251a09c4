"""Links, odd names, attributes, permissions and failing disks."""

import errno
import os
import shutil
import struct

import duckdb
import pytest

from retention_agent.datasets.local import listing, statx
from retention_agent.datasets.opening import open_source
from retention_agent.errors import FileError
from retention_agent.policy.model import Place
from retention_agent.stores.base import ChangedError, OutcomeUnknownError, StoreError
from retention_agent.stores.opening import open_store
from retention_agent.stores.problems import FileProblem
from tests.stores.children import NOBODY, unprivileged
from tests.stores.sites import RUN

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to change owners")


def problems(dataset):
    return {
        row["key"]: row["problem"] and str(FileProblem[row["problem"]]) for row in dataset.list().to_pylist()
    }


def acl(reader):
    entries = [(1, 6, -1), (2, 4, reader), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def test_what_is_not_a_plain_file_is_a_problem(folder):
    plain, root = folder.put("sub/plain", b"x"), folder.root
    (root / "link").symlink_to(plain)
    (root / "folder-link").symlink_to(plain.parent)
    os.link(folder.put("hard", b"x"), root / "harder")
    os.mkfifo(root / "fifo")
    folder.put(os.fsdecode(b"sub/caf\xe9"), b"x")
    folder.put(os.fsdecode(b"\xff/a"), b"x")
    dataset = folder.dataset()
    found = problems(dataset)
    assert found.pop("sub/plain") is None
    causes = {
        "link": "symbolic",
        "folder-link": "symbolic",
        "hard": "hard",
        "harder": "hard",
        "fifo": "regular",
    }
    causes |= {r"sub/caf\xe9": "UTF-8", r"\xff/a": "UTF-8"}
    assert found.keys() == causes.keys()
    assert all(cause in found[key] for key, cause in causes.items())
    for key in ("link", "hard", "fifo"):
        with pytest.raises(FileError, match=causes[key]):
            folder.stage(dataset, key, b"")
        with pytest.raises(FileError, match=causes[key]):
            dataset.delete(dataset.stat(key), RUN)
    assert len(problems(dataset)) == 8
    assert not list(root.glob(".*"))


@pytest.mark.parametrize("has_statx", [True, False])
def test_scan_across_batches_and_with_a_time_beyond_int64(folder, monkeypatch, has_statx):
    monkeypatch.setattr(listing, "BATCH_FILES", 4)
    monkeypatch.setattr(listing, "BATCHES_BEFORE_COMPILING", 2)
    if not has_statx:
        monkeypatch.setattr(statx, "_statx", None)
    keys = [f"{number % 2}/{number}" for number in range(21)]
    for key in keys:
        folder.put(key, key.encode())
    os.utime(folder.root / keys[3], (10**10, 10**10))
    dataset = folder.dataset()
    rows = sorted(tuple(row.values())[:4] for row in dataset.list().to_pylist())
    assert rows == [(e.key, e.size, e.mtime_ns, e.token) for e in map(dataset.stat, sorted(keys))]


def test_a_folder_swapped_for_a_link_is_not_followed(folder, tmp_path):
    folder.put("sub/a", b"old")
    dataset = folder.dataset()
    entry, staged = dataset.stat("sub/a"), folder.stage(dataset, "sub/a", b"new")
    (folder.root / "sub").rename(tmp_path / "outside")
    (folder.root / "sub").symlink_to(tmp_path / "outside")
    for act in (
        lambda: dataset.commit(staged),
        lambda: dataset.delete(entry, RUN),
        lambda: dataset.read("sub/a"),
        lambda: folder.store().create("sub/b", b""),
        lambda: folder.store().remove("sub/a"),
        lambda: folder.store().remove("../outside/a"),
        lambda: dataset.staging_path("sub/a", RUN, folder.scratch),
    ):
        with pytest.raises(FileError):
            act()
    assert (tmp_path / "outside/a").read_bytes() == b"old"


def test_staged_files_are_hidden_and_private_whatever_the_name(folder):
    key = "é" * 125 + "a.csv"
    folder.put(key, b"n\n1\n2\n")
    dataset = folder.dataset()
    staged = folder.stage(dataset, key, b"n\n1\n")
    (hidden,) = folder.root.glob(".*")
    assert RUN in hidden.name
    assert hidden.stat().st_mode & 0o077 == 0
    for pattern in ("*", "**/*.csv"):
        assert duckdb.sql(f"FROM glob('{folder.root}/{pattern}')").fetchall() == [(str(folder.root / key),)]
    dataset.commit(staged)
    assert folder.contents() == {key: b"n\n1\n"}


def test_a_change_that_keeps_size_and_mtime_is_noticed(folder):
    path = folder.put("a", b"old")
    dataset, before = folder.dataset(), path.stat()
    staged = folder.stage(dataset, "a", b"o")
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"OLD")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ChangedError):
        dataset.commit(staged)
    assert path.read_bytes() == b"OLD"


@as_root
@pytest.mark.parametrize("own_acl", [True, False])
def test_attributes_survive_a_swap_and_a_round_trip(folder, own_acl):
    def attributes():
        status = path.stat()
        named = {name: os.getxattr(path, name) for name in os.listxattr(path)}
        return status.st_uid, status.st_gid, status.st_mode, status.st_mtime_ns, named

    path = folder.put("sub/a", b"old")
    os.chown(folder.root, 12, 34)
    os.chown(path, 12, 34)
    path.chmod(0o2750)
    os.setxattr(path, "user.origin", b"\xff\0")
    os.setxattr(path.parent, "system.posix_acl_default", acl(77))
    if own_acl:
        os.setxattr(path, "system.posix_acl_access", acl(56))
    dataset, before = folder.dataset(), attributes()
    entry = dataset.commit(folder.stage(dataset, "sub/a", b"new"))
    assert attributes() == before
    like = dataset.describe("sub/a")
    dataset.delete(entry, RUN)
    path.parent.rmdir()
    dataset.commit(folder.stage(dataset, "sub/a", b"new", like))
    assert attributes() == before
    assert (path.parent.stat().st_uid, path.parent.stat().st_mode) == (12, folder.root.stat().st_mode)


@as_root
def test_permissions_are_one_files_error(folder):
    for key in ("theirs", "mine", "closed/a", "blind/a", "readonly/a", "secret"):
        folder.put(key, b"old")
    os.chown(folder.root / "mine", NOBODY, NOBODY)
    for key, mode in {"": 0o777, "closed": 0o700, "blind": 0o744, "secret": 0o600, "mine": 0o440}.items():
        (folder.root / key).chmod(mode)
    place = Place(path="/")
    before = folder.contents()
    problems(folder.dataset())  # Imports all that the child needs.

    def work():
        dataset = open_source(place)
        found = problems(dataset)
        assert "can't be listed" in found["closed"]
        assert "permission denied" in found["blind/a"]
        for key, reason in {
            "theirs": "owner can't be kept",
            "readonly/a": "denied",
            "secret": "denied",
        }.items():
            with pytest.raises(FileError, match=reason):
                folder.stage(dataset, key, b"new")
        with pytest.raises(ChangedError, match="no lease"):
            dataset.delete(dataset.stat("theirs"), RUN)
        with pytest.raises(StoreError, match="closed"):
            dataset.keys("")
        dataset.commit(folder.stage(dataset, "mine", b"new"))

    unprivileged(work, folder.root)
    assert folder.contents() == before | {"mine": b"new"}


def test_a_vanished_root_stops_everything(folder):
    folder.put("a", b"old")
    tier, source = open_store(folder.place(), "policy"), folder.dataset()
    tier.check()
    shutil.rmtree(folder.root)
    for act in (
        source.list,
        lambda: source.stat("a"),
        lambda: source.staging_path("a", RUN, folder.scratch),
        lambda: tier.keys(""),
        lambda: tier.remove("a"),
        lambda: tier.create("a", b""),
        lambda: tier.lock("lock").__enter__(),
        lambda: open_store(folder.place("deeper")).check(create=True),
    ):
        with pytest.raises(StoreError, match=str(folder.root)):
            act()
    assert not folder.root.exists()


def test_a_missing_folder_with_a_dot_is_not_restored_into_its_parent(folder):
    with pytest.raises(StoreError, match="no such folder"):
        open_source(folder.place("table.parquet")).staging_path("part-0", RUN, folder.scratch)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EIO])
def test_a_failing_disk_is_the_whole_stores_error(folder, monkeypatch, code):
    folder.put("a", b"old")
    dataset = folder.dataset()
    staged = folder.stage(dataset, "a", b"new")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing(code))
        for act in (lambda: folder.store().create("b", b"x"), lambda: folder.stage(dataset, "a", b"x")):
            with pytest.raises(StoreError, match=os.strerror(code)):
                act()
        with pytest.raises(OutcomeUnknownError):
            dataset.commit(staged)
    assert dataset.resolve(staged) is True
    dataset.sweep(RUN)
    assert folder.contents() == {"a": b"new"}
