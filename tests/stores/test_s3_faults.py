"""Replies that fail or get lost, and the lock."""

import threading
import traceback

import pytest

from retention_agent.errors import FileError, LockedError
from retention_agent.policy.model import Place
from retention_agent.stores.base import StoreError
from retention_agent.stores.opening import open_store
from retention_agent.stores.s3 import lease, processes, uploads
from tests.stores.children import die, in_child
from tests.stores.sites import RUN, Prefix

pytestmark = pytest.mark.usefixtures("no_backoff")


def behind(proxy, server, tmp_path, **options):
    site = Prefix(tmp_path, server, **options)
    site.endpoint = proxy.endpoint
    site.put("a", b"old")
    return site, site.store()


def test_a_download_resumes(s3, proxy, tmp_path):
    site, store = behind(proxy, s3, tmp_path)
    site.put("big", content := bytes(range(256)) * 12_000)
    proxy.inject("cut", "GET", "/big", times=2)
    assert store.read("big") == content
    proxy.inject("cut", "GET", "/big", times=None)
    with pytest.raises(StoreError):
        store.read("big")


def test_one_denied_key_is_not_a_denied_store(s3, proxy, tmp_path):
    _, store = behind(proxy, s3, tmp_path)
    proxy.inject("deny", path="/a$", times=None)
    with pytest.raises(FileError, match="denied"):
        store.stat("a")
    proxy.inject("deny", times=None)
    with pytest.raises(StoreError, match="AccessDenied"):
        store.stat("a")


def test_no_secret_reaches_a_message(s3, proxy):
    proxy.inject("timeout", times=None)
    secret = "hunter" + "2"
    for endpoint in (proxy.endpoint.replace("//", f"//user:{secret}@"), f"user:{secret}@127.0.0.1 "):
        with pytest.raises(StoreError) as raised:
            open_store(Place(path="s3://bucket", endpoint_url=endpoint)).check()
        assert secret not in "".join(traceback.format_exception(raised.value))


def test_what_a_dead_process_left_is_taken_over_at_once(server, tmp_path):
    site = Prefix(tmp_path, server, versioned=True)
    store = site.store()

    def work():
        with store.lock("lock"):
            uploads.Upload.start(store.bucket, "a", {})
            die()

    assert not in_child(work)
    with store.lock("lock"):
        store.sweep(RUN)
    assert (site.versions(), site.uploads()) == ([], [])


def test_a_lock_from_another_machine_lasts_until_it_expires(s3, tmp_path, monkeypatch):
    site = Prefix(tmp_path, s3)
    stalled, store = site.store(), site.store()
    monkeypatch.setattr(lease, "this_process", lambda: "elsewhere-999999999")
    assert not processes.is_dead(lease.this_process())
    with stalled.lock("lock"):
        with pytest.raises(LockedError), store.lock("lock"):
            pass
        monkeypatch.setattr(lease, "EXPIRY_S", -2)
        stalled._leases[0].valid_until = 0
        with store.lock("lock"), pytest.raises(LockedError, match="took the lock over"):
            stalled.create("manifest", b"")
    assert site.contents() == {}


def test_the_heartbeat_goes_on_after_a_failure(s3, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_S", 0.01)
    site, store = behind(proxy, s3, tmp_path)
    renewed = threading.Event()
    with store.lock("lock"):
        proxy.inject("fail", "PUT", "/lock", times=3)
        proxy.inject("pass", "PUT", "/lock", nth=6, action=renewed.set)
        assert renewed.wait(30)
    assert site.contents() == {"a": b"old"}
