"""What every store does alike."""

import dataclasses
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from retention_agent.errors import LockedError
from retention_agent.stores import layout
from retention_agent.stores.base import ChangedError, Entry, ExistsError, MissingError, Staged
from retention_agent.stores.opening import open_source, open_store
from tests.stores.sites import RUN

NAMES = ["a.csv", "a[1].csv", "dt=2027-01-02 03%3A00/a b+c.csv", "deep/er/é&<x>.csv", "_SUCCESS"]


@pytest.fixture(autouse=True)
def no_quiet_hour(monkeypatch):
    """MinIO ignores the condition on a delete. The wait for that has tests of its own."""
    monkeypatch.setattr(layout, "QUIET_NS", -(10**10))


def scanned(store):
    return {row.pop("key"): row for row in store.scan().to_pylist()}


def through_a_manifest(staged):
    fields = json.loads(json.dumps(dataclasses.asdict(staged)))
    return Staged(**fields | {"replaces": fields["replaces"] and Entry(**fields["replaces"])})


def test_scan_agrees_with_stat_and_keys(site):
    for name in NAMES:
        site.put(name, name.encode())
    store = pickle.loads(pickle.dumps(site.store()))
    store.check()
    rows = scanned(store)
    assert sorted(rows) == store.keys("") == sorted(NAMES)
    for key, row in rows.items():
        assert row.pop("problem") is None
        assert Entry(key, **row) == store.stat(key)
        assert store.read(key) == key.encode()
    assert store.keys("deep") == store.keys("deep/") == [NAMES[3]]
    assert store.keys("dee") == []
    assert store.folders() == ["deep", "dt=2027-01-02 03%3A00"]


def test_reading(site):
    site.put("a.csv.gz", b"0123456789")
    site.put("empty", b"")
    store = site.store()
    for start, length, expected in [
        (2, 3, b"234"),
        (7, None, b"789"),
        (8, 9, b"89"),
        (3, 0, b""),
        (10, 1, b""),
    ]:
        assert b"".join(store.chunks("a.csv.gz", start, length)) == expected
    with store.fetch("a.csv.gz", site.scratch) as path:
        assert (path.name, path.read_bytes()) == ("a.csv.gz", b"0123456789")
    assert list(site.scratch.glob("*")) == []
    assert (store.read("empty"), store.thaw("empty"), store.thaw("a.csv.gz")) == (b"", True, True)
    assert store.stat("no/such") is None
    for read in (store.read, store.describe):
        with pytest.raises(MissingError):
            read("no/such")


def test_own_files(site, tmp_path):
    store = open_store(site.place(), below="policy")
    store.check(create=True)
    assert (store.keys("ledger"), store.folders(), store.scan().num_rows) == ([], [], 0)
    (path := tmp_path / "part").write_bytes(b"rows")
    store.create("parts/1", path)
    store.create("ledger/empty", b"")
    store.create("ledger/1", b"first")
    with pytest.raises(ExistsError):
        store.create("ledger/1", b"first")
    store.remove("ledger/empty")
    store.remove("ledger/never")
    assert site.contents() == {"policy/parts/1": b"rows", "policy/ledger/1": b"first"}
    assert not path.exists()


def test_one_of_many_creators_wins(site):
    if site.name == "moto":
        pytest.skip("moto checks a condition and writes in two steps")
    store = open_store(site.place())

    def create(number):
        try:
            store.create("manifest", b"%d" % number)
        except ExistsError:
            return []
        return [b"%d" % number]

    with ThreadPoolExecutor(6) as pool:
        assert [won for wins in pool.map(create, range(6)) for won in wins] == [store.read("manifest")]


@pytest.mark.parametrize("remote", [False, True])
def test_swap(site, remote):
    key = NAMES[2]
    site.put(key, b"old content")
    site.put(layout.checksum_key(key), b"crc")
    store = site.store()
    before, like = store.stat(key), store.describe(key)
    staged = through_a_manifest(site.stage(store, key, b"new", remote=remote))
    assert store.read(key) == b"old content"
    assert len(scanned(store)) == len(store.keys("")) == 2
    after = site.store().swap(staged)
    assert after == store.stat(key)
    assert (after.size, after.mtime_ns) == (3, before.mtime_ns)
    assert before.token != after.token == scanned(store)[key]["token"]
    assert store.describe(key) | {"atime_ns": ""} == like | {"atime_ns": ""}
    assert store.settle(staged) is True
    assert site.contents() == {key: b"new"}
    assert list(site.scratch.glob("*")) == []


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("owners", [b"NEW CONTENT", None])
def test_the_owners_change_wins(site, remote, owners):
    site.put("a", b"old content")
    store = site.store()
    entry = store.stat("a")
    staged = site.stage(store, "a", b"thin", remote=remote)
    site.put("a", owners) if owners else site.delete("a")
    with pytest.raises(ChangedError):
        store.swap(staged)
    with pytest.raises(ChangedError):
        store.delete(entry, RUN)
    with pytest.raises(ChangedError):
        site.stage(store, "a", b"thin", entry)
    assert not store.settle(staged)
    store.discard(staged)
    assert site.contents() == ({"a": owners} if owners else {})


@pytest.mark.parametrize("remote", [False, True])
def test_a_whole_file_leaves_and_returns(site, remote):
    site.put("x/y/a", b"content")
    site.put("x/y/.a.crc", b"crc")
    store = site.store()
    entry, like = store.stat("x/y/a"), store.describe("x/y/a")
    store.delete(entry, RUN)
    assert site.contents() == {}
    first, second = (
        site.stage(store, "x/y/a", content, like, remote=remote) for content in (b"content", b"no")
    )
    back = store.swap(first)
    assert back == store.stat("x/y/a")
    assert back.mtime_ns == entry.mtime_ns
    with pytest.raises(ExistsError):
        store.swap(second)
    assert store.settle(first) is True
    assert not store.settle(second)
    store.sweep(RUN)
    assert site.contents() == {"x/y/a": b"content"}


def test_sweep_clears_one_run(site):
    site.put("x/a", b"old")
    store = site.store()
    dropped = site.stage(store, "x/a", b"1", run="run", remote=True)
    store.staging_path("x/a", "run", site.scratch).write_bytes(b"half")
    kept = site.stage(store, "x/a", b"2", run="run+2", remote=True)
    store.sweep("run")
    assert store.settle(dropped) is False
    store.swap(kept)
    assert site.contents() == {"x/a": b"2"}
    assert list(site.scratch.glob("*")) == []


def test_lock(site):
    one, other = open_store(site.place(), "p"), open_store(site.place(), "p")
    with one.lock("ledger/lock"):
        assert pickle.loads(pickle.dumps(one)).url == one.url
        with pytest.raises(LockedError), other.lock("ledger/lock"):
            pass
    with other.lock("ledger/lock"):
        other.create("ledger/1", b"")


def test_one_file_as_the_source(site):
    for key in ("a.csv", "a.csv.bak", "sub/b.csv"):
        site.put(key, b"content")
    store = open_source(site.place("a.csv"))
    assert (list(scanned(store)), store.keys(""), store.folders()) == (["a.csv"], ["a.csv"], [])
    like = store.describe("a.csv")
    store.delete(store.stat("a.csv"), RUN)
    store = open_source(site.place("a.csv"))
    store.check()
    assert scanned(store) == {}
    store.swap(site.stage(store, "a.csv", b"content", like))
    assert list(scanned(store)) == ["a.csv"]
    assert site.contents() == dict.fromkeys(["a.csv", "a.csv.bak", "sub/b.csv"], b"content")


def test_tables_above_the_source(site):
    logs = {"Delta": "_delta_log/0.json", "Hudi": ".hoodie/hoodie.properties", None: "metadata/notes.json"}
    for kind, log in (logs | {"Iceberg": "metadata/00001-a.metadata.json"}).items():
        site.put(f"{kind}/{log}", b"{}")
        site.put(f"{kind}/data/dt=1/a.parquet", b"")
        for below in ("", "data/dt=1", "data/dt=1/a.parquet"):
            assert open_source(site.place(f"{kind}/{below}")).enclosing_table() == kind
