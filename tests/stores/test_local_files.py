"""Modes, kills and missing disks."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile

import pytest

from retention_agent.stores.base import MissingError, StoreError
from retention_agent.stores.local import tree
from retention_agent.stores.opening import open_store
from tests.stores.children import survives
from tests.stores.sites import RUN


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


def test_a_tier_that_was_never_made_reads_as_empty(folder):
    tier = open_store(folder.place("new"))
    assert (tier.keys("ledger"), tier.stat("a")) == ([], None)
    with pytest.raises(MissingError):
        tier.read("a")
    tier.check(create=True)
    assert (folder.root / "new").stat().st_mode & 0o007 == 0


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


def test_opening_a_folder_imports_nothing_heavy(folder):
    script = (
        "import sys, types; from retention_agent.stores.opening import open_store;"
        "open_store(types.SimpleNamespace(path=sys.argv[1], is_s3=False)).keys('ledger');"
        "assert not {'boto3', 'pyarrow', 'numpy', 'filelock'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, folder.root]).returncode == 0
