"""Replies that fail or get lost, and servers that ignore conditions."""

import pytest

from retention_agent.datasets import base
from retention_agent.datasets.opening import open_source
from retention_agent.policy.model import Place
from retention_agent.stores.base import ChangedError, ExistsError, OutcomeUnknownError, StoreError
from retention_agent.stores.opening import open_store
from retention_agent.stores.s3 import lease, uploads
from tests.servers import FaultProxy
from tests.stores.sites import RUN, Prefix

pytestmark = pytest.mark.usefixtures("no_backoff")


def behind(proxy, server, tmp_path, **options):
    site = Prefix(tmp_path, server, **options)
    site.endpoint = proxy.endpoint
    site.put("a", b"old")
    return site, site.dataset()


def test_reading_writes_nothing(s3, proxy, tmp_path):
    _, dataset = behind(proxy, s3, tmp_path)
    dataset.check(create=True)
    assert dataset.list().num_rows == len(dataset.keys("")) == 1
    assert (dataset.enclosing_table(), dataset.old_versions() is not None, dataset.read("a")) == (
        None,
        False,
        b"old",
    )
    assert int(dataset.describe("a")["mtime_ns"]) == dataset.stat("a").mtime_ns
    assert {method for method, _ in proxy.requests} == {"GET", "HEAD"}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("kind", ["fail", "timeout", "drop"])
def test_one_failed_reply_changes_nothing(s3, proxy, tmp_path, kind, remote):
    site, dataset = behind(proxy, s3, tmp_path, versioned=True)
    staged = site.stage(dataset, "a", b"new", remote=remote)
    faults = [proxy.inject(kind, "POST" if "upload" in staged.handle else "PUT", r"/a(\?|$)")]
    faults += [proxy.inject(kind, "PUT", "/own$"), proxy.inject(kind, "DELETE", "/a$")]
    entry = dataset.commit(staged)
    assert (entry, dataset.read("a"), dataset.old_versions().size("a")) == (dataset.stat("a"), b"new", 3)
    site.store().create("own", b"x")
    dataset.delete(entry, RUN)
    assert site.contents() == {"own": b"x"}
    assert [fault.fired for fault in faults] == [1, 1, 1]


@pytest.mark.parametrize(("kind", "happened"), [("drop", True), ("fail", False)])
def test_an_outage_leaves_the_outcome_to_resolve(s3, proxy, tmp_path, kind, happened):
    site, dataset = behind(proxy, s3, tmp_path)
    staged = site.stage(dataset, "a", b"new")
    proxy.inject(kind, "PUT", "/a$", action=lambda: proxy.inject("fail", times=None))
    with pytest.raises(OutcomeUnknownError):
        dataset.commit(staged)
    proxy.clear()
    assert dataset.resolve(staged) is happened
    assert site.contents() == {"a": b"new" if happened else b"old"}


def test_an_owner_who_overwrites_an_unanswered_swap_does_not_make_it_undone(s3, proxy, tmp_path):
    site, dataset = behind(proxy, s3, tmp_path)
    staged = site.stage(dataset, "a", b"new")
    proxy.inject("drop", "PUT", "/a$")
    proxy.inject("pass", "PUT", "/a$", nth=2, action=lambda: site.put("a", b"new and more"))
    with pytest.raises(OutcomeUnknownError):
        dataset.commit(staged)
    assert dataset.resolve(staged) is None


@pytest.mark.parametrize("conditions", ["supported", "ignored"])
@pytest.mark.parametrize("method", ["PUT", "POST", "DELETE"])
def test_a_write_at_the_last_instant_wins(seaweedfs, tmp_path, method, conditions):
    with FaultProxy(seaweedfs.endpoint) as proxy:
        if conditions == "ignored":
            proxy.ignored_headers = {"if-match", "if-none-match"}
        site, dataset = behind(proxy, seaweedfs, tmp_path, versioned=conditions == "ignored")
        staged = site.stage(dataset, "a", b"new", remote=method == "POST")
        proxy.inject("pass", method, r"/a(\?|$)", action=lambda: site.put("a", b"theirs"))
        with pytest.raises(ChangedError):
            dataset.delete(staged.replaces, RUN) if method == "DELETE" else dataset.commit(staged)
        dataset.discard(staged)
    assert (site.contents(), site.uploads()) == ({"a": b"theirs"}, [])


def test_a_server_that_ignores_conditions_needs_an_idle_hour(s3, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "COMPETING_WRITE_S", 0)
    proxy.ignored_headers = {"if-match", "if-none-match"}
    site, dataset = behind(proxy, s3, tmp_path)
    with pytest.raises(ChangedError, match="ignores conditions on put_object"):
        site.stage(dataset, "a", b"new")
    with pytest.raises(ChangedError, match="ignores conditions on delete_object"):
        dataset.delete(dataset.stat("a"), RUN)
    with (store := site.store()).lock("lock"), pytest.raises(ExistsError):
        store.create("a", b"own")
    monkeypatch.setattr(base, "MIN_IDLE_NS", 0)
    dataset.commit(site.stage(dataset, "a", b"new"))
    assert site.contents() == {"a": b"new"}


def test_minio_ignores_the_condition_on_a_delete(minio, tmp_path):
    site = Prefix(tmp_path, minio)
    site.put("a", b"old")
    with pytest.raises(ChangedError, match="less than an hour"):
        site.dataset().delete(site.dataset().stat("a"), RUN)


@pytest.mark.parametrize("times", [1, None])
def test_an_upload_whose_id_got_lost_is_aborted(s3, proxy, tmp_path, monkeypatch, times):
    monkeypatch.setattr(uploads, "PUT_LIMIT", 1)
    site, dataset = behind(proxy, s3, tmp_path, versioned=True)
    theirs = site.client.create_multipart_upload(**site.at("a"))["UploadId"]
    proxy.inject("drop", "POST", r"/a\?uploads", times=times)
    if times:
        dataset.commit(site.stage(dataset, "a", b"new"))
    else:
        with pytest.raises(StoreError):
            site.stage(dataset, "a", b"new")
    assert site.uploads() == [theirs]


def test_a_lost_bucket_is_not_a_deleted_object(server):
    place = Place(path="s3://no-such-bucket/x/", endpoint_url=server.endpoint)
    store, dataset = open_store(place), open_source(place)
    for act in (store.check, dataset.list, lambda: store.stat("a"), lambda: dataset.stat("a")):
        with pytest.raises(StoreError, match="NoSuchBucket"):
            act()
