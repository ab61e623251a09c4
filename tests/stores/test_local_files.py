"""Links, odd names, attributes, permissions and failing disks."""

import errno
import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile

import duckdb
import pytest

from retention_agent.errors import FileError
from retention_agent.policy.model import Place
from retention_agent.stores.base import ChangedError, MissingError, OutcomeUnknownError, StoreError
from retention_agent.stores.local import scanning, statx, tree
from retention_agent.stores.opening import open_source, open_store
from tests.stores.children import NOBODY, survives, unprivileged
from tests.stores.sites import RUN

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to change owners")


def problems(store):
    return {row["key"]: row["problem"] for row in store.scan().to_pylist()}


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
    store = folder.store()
    found = problems(store)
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
            folder.stage(store, key, b"")
        with pytest.raises(FileError, match=causes[key]):
            store.delete(store.stat(key), RUN)
    assert len(problems(store)) == 8
    assert not list(root.glob(".*"))


@pytest.mark.parametrize("has_statx", [True, False])
def test_scan_across_batches_and_with_a_time_beyond_int64(folder, monkeypatch, has_statx):
    monkeypatch.setattr(scanning, "BATCH", 4)
    monkeypatch.setattr(scanning, "BATCHES_BEFORE_COMPILING", 2)
    if not has_statx:
        monkeypatch.setattr(statx, "_statx", None)
    keys = [f"{number % 2}/{number}" for number in range(21)]
    for key in keys:
        folder.put(key, key.encode())
    os.utime(folder.root / keys[3], (10**10, 10**10))
    store = folder.store()
    rows = sorted(tuple(row.values())[:4] for row in store.scan().to_pylist())
    assert rows == [(e.key, e.size, e.mtime_ns, e.token) for e in map(store.stat, sorted(keys))]


def test_a_folder_swapped_for_a_link_is_not_followed(folder, tmp_path):
    folder.put("sub/a", b"old")
    store = folder.store()
    entry, staged = store.stat("sub/a"), folder.stage(store, "sub/a", b"new")
    (folder.root / "sub").rename(tmp_path / "outside")
    (folder.root / "sub").symlink_to(tmp_path / "outside")
    for act in (
        lambda: store.swap(staged),
        lambda: store.delete(entry, RUN),
        lambda: store.read("sub/a"),
        lambda: store.create("sub/b", b""),
        lambda: store.remove("sub/a"),
        lambda: store.remove("../outside/a"),
        lambda: store.staging_path("sub/a", RUN, folder.scratch),
    ):
        with pytest.raises(FileError):
            act()
    assert (tmp_path / "outside/a").read_bytes() == b"old"


def test_staged_files_are_hidden_and_private_whatever_the_name(folder):
    key = "é" * 125 + "a.csv"
    folder.put(key, b"n\n1\n2\n")
    store = folder.store()
    staged = folder.stage(store, key, b"n\n1\n")
    (hidden,) = folder.root.glob(".*")
    assert RUN in hidden.name
    assert hidden.stat().st_mode & 0o077 == 0
    for pattern in ("*", "**/*.csv"):
        assert duckdb.sql(f"FROM glob('{folder.root}/{pattern}')").fetchall() == [(str(folder.root / key),)]
    store.swap(staged)
    assert folder.contents() == {key: b"n\n1\n"}


def test_a_change_that_keeps_size_and_mtime_is_noticed(folder):
    path = folder.put("a", b"old")
    store, before = folder.store(), path.stat()
    staged = folder.stage(store, "a", b"o")
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"OLD")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ChangedError):
        store.swap(staged)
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
    store, before = folder.store(), attributes()
    entry = store.swap(folder.stage(store, "sub/a", b"new"))
    assert attributes() == before
    like = store.describe("sub/a")
    store.delete(entry, RUN)
    path.parent.rmdir()
    store.swap(folder.stage(store, "sub/a", b"new", like))
    assert attributes() == before
    assert (path.parent.stat().st_uid, path.parent.stat().st_mode) == (12, folder.root.stat().st_mode)


@as_root
def test_permissions_are_one_files_trouble(folder):
    for key in ("theirs", "mine", "closed/a", "blind/a", "readonly/a", "secret"):
        folder.put(key, b"old")
    os.chown(folder.root / "mine", NOBODY, NOBODY)
    for key, mode in {"": 0o777, "closed": 0o700, "blind": 0o744, "secret": 0o600, "mine": 0o440}.items():
        (folder.root / key).chmod(mode)
    place = Place(path="/")
    before = folder.contents()
    problems(folder.store())  # Imports all that the child needs.

    def work():
        store = open_source(place)
        found = problems(store)
        assert "can't be listed" in found["closed"]
        assert "permission denied" in found["blind/a"]
        for key, reason in {
            "theirs": "owner can't be kept",
            "readonly/a": "denied",
            "secret": "denied",
        }.items():
            with pytest.raises(FileError, match=reason):
                folder.stage(store, key, b"new")
        with pytest.raises(ChangedError, match="no lease"):
            store.delete(store.stat("theirs"), RUN)
        with pytest.raises(StoreError, match="closed"):
            store.keys("")
        store.swap(folder.stage(store, "mine", b"new"))

    unprivileged(work, folder.root)
    assert folder.contents() == before | {"mine": b"new"}


@pytest.mark.parametrize(("tier", "folders", "files"), [(0o755, 0o750, 0o640), (0o2777, 0o2770, 0o660)])
def test_own_files_are_closed_to_others(folder, tmp_path, tier, folders, files):
    folder.root.chmod(tier)
    (moved := tmp_path / "part").write_bytes(b"rows")
    store = open_store(folder.place(), "policy")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_disk, store.lock("ledger/lock"):
        store.create("parts/copied", type(moved)(shutil.copy(moved, other_disk)))
        store.create("parts/moved", moved)
        store.create("parts/bytes", b"rows")
        assert os.listdir(other_disk) == []
    assert {store.read(key) for key in store.keys("parts")} == {b"rows"}
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in folder.root.rglob("*")}
    assert modes == {(True, folders), (False, files)}


def test_a_killed_create_leaves_all_or_nothing(folder):
    store, steps = open_store(folder.place()), 0
    while not survives(lambda: store.create("a/b", b"whole"), steps):
        assert store.keys("") in ([], ["a/b"])
        store.sweep(RUN)
        assert folder.contents() in ({}, {"a/b": b"whole"})
        store.remove("a/b")
        steps += 1
    assert steps > 3


def test_a_vanished_root_stops_everything(folder):
    folder.put("a", b"old")
    tier, source = open_store(folder.place(), "policy"), folder.store()
    tier.check()
    shutil.rmtree(folder.root)
    for act in (
        source.scan,
        source.usage,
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


def test_a_tier_that_was_never_made_reads_as_empty(folder):
    tier = open_store(folder.place("new"))
    assert (tier.keys("ledger"), tier.stat("a")) == ([], None)
    with pytest.raises(MissingError):
        tier.read("a")
    tier.check(create=True)
    assert (folder.root / "new").stat().st_mode & 0o007 == 0
    assert 0 < tier.usage().free <= tier.usage().total


def test_a_missing_folder_with_a_dot_is_not_restored_into_its_parent(folder):
    with pytest.raises(StoreError, match="no such folder"):
        open_source(folder.place("table.parquet")).staging_path("part-0", RUN, folder.scratch)


def test_a_disk_that_is_not_mounted(folder, tmp_path, monkeypatch):
    (folder.root / "cold disk").mkdir()
    monkeypatch.setattr(tree, "FSTAB", tmp_path / "fstab")
    tree.FSTAB.write_text(f"# disks\n/dev/a / ext4 rw\n/dev/b {folder.root}/cold\\040disk xfs nofail\n")
    for below in ("cold disk", "cold disk/tier"):
        with pytest.raises(StoreError, match="not mounted"):
            open_store(folder.place(below)).check(create=True)
        with pytest.raises(StoreError, match="not mounted"):
            open_store(folder.place(below)).keys("ledger")
    open_store(folder.place("cold disk 2")).check(create=True)
    assert os.listdir(folder.root / "cold disk") == []


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EIO])
def test_a_failing_disk_is_the_whole_stores_trouble(folder, monkeypatch, code):
    folder.put("a", b"old")
    store = folder.store()
    staged = folder.stage(store, "a", b"new")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing(code))
        for act in (lambda: store.create("b", b"x"), lambda: folder.stage(store, "a", b"x")):
            with pytest.raises(StoreError, match=os.strerror(code)):
                act()
        with pytest.raises(OutcomeUnknownError):
            store.swap(staged)
    assert store.settle(staged) is True
    store.sweep(RUN)
    assert folder.contents() == {"a": b"new"}


def test_opening_a_folder_imports_nothing_heavy(folder):
    script = (
        "import sys, types; from retention_agent.stores.opening import open_store;"
        "open_store(types.SimpleNamespace(path=sys.argv[1], is_s3=False)).keys('ledger');"
        "assert not {'boto3', 'pyarrow', 'numpy', 'filelock'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, folder.root]).returncode == 0
