"""What every blob store does alike."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from retention_agent.errors import LockedError
from retention_agent.stores.base import ExistsError
from retention_agent.stores.opening import open_store


def test_own_files(site, tmp_path):
    store = open_store(site.place(), below="policy")
    store.check(create=True)
    assert (store.keys("ledger"), store.folders(), site.dataset().list().num_rows) == ([], [], 0)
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


def test_lock(site):
    one, other = open_store(site.place(), "p"), open_store(site.place(), "p")
    with one.lock("ledger/lock"):
        assert pickle.loads(pickle.dumps(one)).url == one.url
        with pytest.raises(LockedError), other.lock("ledger/lock"):
            pass
    with other.lock("ledger/lock"):
        other.create("ledger/1", b"")
