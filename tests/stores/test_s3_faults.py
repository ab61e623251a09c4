"""Replies that fail or get lost, servers that ignore conditions, and the lock."""

import threading
import traceback

import pytest
from botocore.retries.standard import ExponentialBackoff

from retention_agent.errors import FileError, LockedError
from retention_agent.policy.model import Place
from retention_agent.stores import layout
from retention_agent.stores.base import ChangedError, ExistsError, OutcomeUnknownError, StoreError
from retention_agent.stores.opening import open_store
from retention_agent.stores.s3 import lease, processes, uploads
from tests.servers import FaultProxy
from tests.stores.children import die, in_child
from tests.stores.sites import RUN, Prefix


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)


@pytest.fixture
def proxy(s3):
    with FaultProxy(s3.endpoint) as started:
        yield started


def behind(proxy, server, tmp_path, **options):
    site = Prefix(tmp_path, server, **options)
    site.endpoint = proxy.endpoint
    site.put("a", b"old")
    return site, site.store()


def test_reading_writes_nothing(s3, proxy, tmp_path):
    _, store = behind(proxy, s3, tmp_path)
    store.check(create=True)
    assert store.scan().num_rows == len(store.keys("")) == 1
    assert (store.enclosing_table(), store.versioned(), store.read("a")) == (None, False, b"old")
    assert int(store.describe("a")["mtime_ns"]) == store.stat("a").mtime_ns
    assert {method for method, _ in proxy.requests} == {"GET", "HEAD"}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("kind", ["fail", "timeout", "drop"])
def test_one_spoilt_reply_changes_nothing(s3, proxy, tmp_path, kind, remote):
    site, store = behind(proxy, s3, tmp_path, versioned=True)
    staged = site.stage(store, "a", b"new", remote=remote)
    faults = [proxy.inject(kind, "POST" if "upload" in staged.handle else "PUT", r"/a(\?|$)")]
    faults += [proxy.inject(kind, "PUT", "/own$"), proxy.inject(kind, "DELETE", "/a$")]
    entry = store.swap(staged)
    assert (entry, store.read("a"), store.old_bytes("a")) == (store.stat("a"), b"new", 3)
    store.create("own", b"x")
    store.delete(entry, RUN)
    assert site.contents() == {"own": b"x"}
    assert [fault.fired for fault in faults] == [1, 1, 1]


@pytest.mark.parametrize(("kind", "happened"), [("drop", True), ("fail", False)])
def test_an_outage_leaves_the_outcome_to_settle(s3, proxy, tmp_path, kind, happened):
    site, store = behind(proxy, s3, tmp_path)
    staged = site.stage(store, "a", b"new")
    proxy.inject(kind, "PUT", "/a$", action=lambda: proxy.inject("fail", times=None))
    with pytest.raises(OutcomeUnknownError):
        store.swap(staged)
    proxy.clear()
    assert store.settle(staged) is happened
    assert site.contents() == {"a": b"new" if happened else b"old"}


def test_an_owner_who_overwrites_an_unanswered_swap_does_not_make_it_undone(s3, proxy, tmp_path):
    site, store = behind(proxy, s3, tmp_path)
    staged = site.stage(store, "a", b"new")
    proxy.inject("drop", "PUT", "/a$")
    proxy.inject("pass", "PUT", "/a$", nth=2, action=lambda: site.put("a", b"new and more"))
    with pytest.raises(OutcomeUnknownError):
        store.swap(staged)
    assert store.settle(staged) is None


@pytest.mark.parametrize("conditions", ["heeded", "ignored"])
@pytest.mark.parametrize("method", ["PUT", "POST", "DELETE"])
def test_a_write_at_the_last_instant_wins(seaweedfs, tmp_path, method, conditions):
    with FaultProxy(seaweedfs.endpoint) as proxy:
        if conditions == "ignored":
            proxy.ignored_headers = {"if-match", "if-none-match"}
        site, store = behind(proxy, seaweedfs, tmp_path, versioned=conditions == "ignored")
        staged = site.stage(store, "a", b"new", remote=method == "POST")
        proxy.inject("pass", method, r"/a(\?|$)", action=lambda: site.put("a", b"theirs"))
        with pytest.raises(ChangedError):
            store.delete(staged.replaces, RUN) if method == "DELETE" else store.swap(staged)
        store.discard(staged)
    assert (site.contents(), site.uploads()) == ({"a": b"theirs"}, [])


def test_a_server_that_ignores_conditions_needs_a_quiet_hour(s3, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RIVALS_S", 0)
    proxy.ignored_headers = {"if-match", "if-none-match"}
    site, store = behind(proxy, s3, tmp_path)
    with pytest.raises(ChangedError, match="ignores conditions on put_object"):
        site.stage(store, "a", b"new")
    with pytest.raises(ChangedError, match="ignores conditions on delete_object"):
        store.delete(store.stat("a"), RUN)
    with store.lock("lock"), pytest.raises(ExistsError):
        store.create("a", b"own")
    monkeypatch.setattr(layout, "QUIET_NS", 0)
    store.swap(site.stage(store, "a", b"new"))
    assert site.contents() == {"a": b"new"}


def test_minio_ignores_the_condition_on_a_delete(minio, tmp_path):
    site = Prefix(tmp_path, minio)
    site.put("a", b"old")
    with pytest.raises(ChangedError, match="less than an hour"):
        site.store().delete(site.store().stat("a"), RUN)


@pytest.mark.parametrize("times", [1, None])
def test_an_upload_whose_id_got_lost_is_aborted(s3, proxy, tmp_path, monkeypatch, times):
    monkeypatch.setattr(uploads, "PUT_LIMIT", 1)
    site, store = behind(proxy, s3, tmp_path, versioned=True)
    theirs = site.client.create_multipart_upload(**site.at("a"))["UploadId"]
    proxy.inject("drop", "POST", r"/a\?uploads", times=times)
    if times:
        store.swap(site.stage(store, "a", b"new"))
    else:
        with pytest.raises(StoreError):
            site.stage(store, "a", b"new")
    assert site.uploads() == [theirs]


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


def test_a_lost_bucket_is_not_a_deleted_object(server):
    store = open_store(Place(path="s3://no-such-bucket/x", endpoint_url=server.endpoint))
    for act in (store.check, store.scan, lambda: store.stat("a")):
        with pytest.raises(StoreError, match="NoSuchBucket"):
            act()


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
        stalled._leases[0].good_until = 0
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
