"""What every dataset does alike."""

import dataclasses
import json
import pickle

import pytest

from retention_agent.datasets import base
from retention_agent.datasets.base import Staged
from retention_agent.datasets.opening import open_source
from retention_agent.stores.base import ChangedError, Entry, ExistsError, MissingError
from retention_agent.stores.problems import FileProblem
from tests.stores.sites import RUN

NAMES = ["a.csv", "a[1].csv", "dt=2027-01-02 03%3A00/a b+c.csv", "deep/er/é&<x>.csv", "_SUCCESS"]


@pytest.fixture(autouse=True)
def no_idle_hour(monkeypatch):
    """MinIO ignores the condition on a delete. The wait for that has tests of its own."""
    monkeypatch.setattr(base, "MIN_IDLE_NS", -(10**10))


def scanned(dataset):
    return {row.pop("key"): row for row in dataset.list().to_pylist()}


def through_a_manifest(staged):
    fields = json.loads(json.dumps(dataclasses.asdict(staged)))
    return Staged(**fields | {"replaces": fields["replaces"] and Entry(**fields["replaces"])})


def test_scan_agrees_with_stat_and_keys(site):
    for name in NAMES:
        site.put(name, name.encode())
    dataset = pickle.loads(pickle.dumps(site.dataset()))
    dataset.check()
    rows = scanned(dataset)
    assert sorted(rows) == dataset.keys("") == sorted(NAMES)
    for key, row in rows.items():
        assert row.pop("problem") is None
        assert Entry(key, **row) == dataset.stat(key)
        assert dataset.read(key) == key.encode()
    assert dataset.keys("deep") == dataset.keys("deep/") == [NAMES[3]]
    assert dataset.keys("dee") == []
    assert site.store().folders() == ["deep", "dt=2027-01-02 03%3A00"]


def test_reading(site):
    site.put("a.csv.gz", b"0123456789")
    site.put("empty", b"")
    dataset = site.dataset()
    for start, length, expected in [
        (2, 3, b"234"),
        (7, None, b"789"),
        (8, 9, b"89"),
        (3, 0, b""),
        (10, 1, b""),
    ]:
        assert b"".join(dataset.chunks("a.csv.gz", start, length)) == expected
    with dataset.fetch("a.csv.gz", site.scratch) as path:
        assert (path.name, path.read_bytes()) == ("a.csv.gz", b"0123456789")
    assert list(site.scratch.glob("*")) == []
    assert (dataset.read("empty"), site.store().thaw("empty"), site.store().thaw("a.csv.gz")) == (
        b"",
        True,
        True,
    )
    assert dataset.stat("no/such") is None
    for read in (dataset.read, dataset.describe):
        with pytest.raises(MissingError):
            read("no/such")


@pytest.mark.parametrize("remote", [False, True])
def test_swap(site, remote):
    key = NAMES[2]
    site.put(key, b"old content")
    site.put(base.checksum_key(key), b"crc")
    dataset = site.dataset()
    before, like = dataset.stat(key), dataset.describe(key)
    staged = through_a_manifest(site.stage(dataset, key, b"new", remote=remote))
    assert dataset.read(key) == b"old content"
    assert len(scanned(dataset)) == len(dataset.keys("")) == 2
    after = site.dataset().commit(staged)
    assert after == dataset.stat(key)
    assert (after.size, after.mtime_ns) == (3, before.mtime_ns)
    assert before.token != after.token == scanned(dataset)[key]["token"]
    assert dataset.describe(key) | {"atime_ns": ""} == like | {"atime_ns": ""}
    assert dataset.resolve(staged) is True
    assert site.contents() == {key: b"new"}
    assert list(site.scratch.glob("*")) == []


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("owners", [b"NEW CONTENT", None])
def test_the_owners_change_wins(site, remote, owners):
    site.put("a", b"old content")
    dataset = site.dataset()
    entry = dataset.stat("a")
    staged = site.stage(dataset, "a", b"thin", remote=remote)
    site.put("a", owners) if owners else site.delete("a")
    with pytest.raises(ChangedError):
        dataset.commit(staged)
    with pytest.raises(ChangedError):
        dataset.delete(entry, RUN)
    with pytest.raises(ChangedError):
        site.stage(dataset, "a", b"thin", entry)
    assert not dataset.resolve(staged)
    dataset.discard(staged)
    assert site.contents() == ({"a": owners} if owners else {})


@pytest.mark.parametrize("remote", [False, True])
def test_a_whole_file_leaves_and_returns(site, remote):
    site.put("x/y/a", b"content")
    site.put("x/y/.a.crc", b"crc")
    dataset = site.dataset()
    entry, like = dataset.stat("x/y/a"), dataset.describe("x/y/a")
    dataset.delete(entry, RUN)
    assert site.contents() == {}
    first, second = (
        site.stage(dataset, "x/y/a", content, like, remote=remote) for content in (b"content", b"no")
    )
    back = dataset.commit(first)
    assert back == dataset.stat("x/y/a")
    assert back.mtime_ns == entry.mtime_ns
    with pytest.raises(ExistsError):
        dataset.commit(second)
    assert dataset.resolve(first) is True
    assert not dataset.resolve(second)
    dataset.sweep(RUN)
    assert site.contents() == {"x/y/a": b"content"}


def test_sweep_clears_one_run(site):
    site.put("x/a", b"old")
    dataset = site.dataset()
    dropped = site.stage(dataset, "x/a", b"1", run="run", remote=True)
    dataset.staging_path("x/a", "run", site.scratch).write_bytes(b"half")
    kept = site.stage(dataset, "x/a", b"2", run="run+2", remote=True)
    dataset.sweep("run")
    assert dataset.resolve(dropped) is False
    dataset.commit(kept)
    assert site.contents() == {"x/a": b"2"}
    assert list(site.scratch.glob("*")) == []


def test_one_file_as_the_source(site):
    for key in ("a.csv", "a.csv.bak", "sub/b.csv"):
        site.put(key, b"content")
    dataset = open_source(site.place("a.csv"))
    assert (list(scanned(dataset)), dataset.keys("")) == (["a.csv"], ["a.csv"])
    like = dataset.describe("a.csv")
    dataset.delete(dataset.stat("a.csv"), RUN)
    dataset = open_source(site.place("a.csv"))
    dataset.check()
    assert scanned(dataset) == {}
    dataset.commit(site.stage(dataset, "a.csv", b"content", like))
    assert list(scanned(dataset)) == ["a.csv"]
    assert site.contents() == dict.fromkeys(["a.csv", "a.csv.bak", "sub/b.csv"], b"content")


def test_tables_above_the_source(site):
    logs = {"Delta": "_delta_log/0.json", "Hudi": ".hoodie/hoodie.properties", None: "metadata/notes.json"}
    for kind, log in (logs | {"Iceberg": "metadata/00001-a.metadata.json"}).items():
        site.put(f"{kind}/{log}", b"{}")
        site.put(f"{kind}/data/dt=1/a.parquet", b"")
        for below in ("", "data/dt=1", "data/dt=1/a.parquet"):
            assert open_source(site.place(f"{kind}/{below}")).enclosing_table() is (
                kind and FileProblem[f"{kind.upper()}_TABLE"]
            )
