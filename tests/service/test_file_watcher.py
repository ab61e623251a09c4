from types import SimpleNamespace

from retention_agent.service import file_watcher


def test_network_filesystems_are_recognised_by_the_topmost_mount(monkeypatch, tmp_path):
    mounts = [("/", "ext4"), (str(tmp_path), "autofs"), (str(tmp_path), "nfs4"), (f"{tmp_path}/ssd", "xfs")]
    listed = [SimpleNamespace(mountpoint=point, fstype=kind) for point, kind in mounts]
    monkeypatch.setattr(file_watcher.psutil, "disk_partitions", lambda all: listed)
    assert [file_watcher.is_remote(tmp_path / name) for name in ("data", "ssd/data", "ssd2")] == [
        True,
        False,
        True,
    ]
