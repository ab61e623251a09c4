"""Attributes, versions, holds, large objects, listings and Glacier."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from retention_agent.errors import FileError
from retention_agent.stores.base import ChangedError, ColdError, ExistsError, StoreError
from retention_agent.stores.opening import open_source, open_store
from retention_agent.stores.s3 import listing, uploads, writing
from tests.stores.sites import RUN, Prefix

HEADERS = {
    "ContentType": "text/csv",
    "ContentEncoding": "gzip",
    "CacheControl": "max-age=5",
    "ContentDisposition": 'attachment; filename="a.csv"',
    "ContentLanguage": "fr",
    "Expires": datetime(2040, 1, 2, tzinfo=UTC),
}


def attributes(site, key):
    head = site.client.head_object(**site.at(key))
    kept = {
        name: head.get(name) for name in (*HEADERS, "StorageClass", "ServerSideEncryption", "SSEKMSKeyId")
    }
    tags = sorted(tuple(tag.values()) for tag in site.client.get_object_tagging(**site.at(key))["TagSet"])
    grants = site.client.get_object_acl(**site.at(key))["Grants"]
    grants = {
        (grant["Permission"], grant["Grantee"].get("URI"), grant["Grantee"].get("ID")) for grant in grants
    }
    return kept, {name.lower(): value for name, value in head["Metadata"].items()}["team"], tags, grants


@pytest.mark.parametrize("remote", [False, True])
def test_attributes_survive_a_swap_and_a_round_trip(server, tmp_path, remote):
    site = Prefix(tmp_path, server, versioned=True)
    extras = {
        "seaweedfs": {"StorageClass": "STANDARD_IA"},
        "minio": {"StorageClass": "REDUCED_REDUNDANCY"},
        "moto": {"ACL": "public-read", "ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "key-1"},
    }[server.name]
    site.put("a", b"old", Metadata={"team": "ops"}, Tagging="cost=a%20b%2Bc&keep=", **HEADERS, **extras)
    store, before = site.store(), attributes(site, "a")
    entry = store.swap(site.stage(store, "a", b"new", remote=remote))
    assert attributes(site, "a") == before
    like = store.describe("a") | {"mtime_ns": "1234"}
    store.delete(entry, RUN)
    store.swap(site.stage(store, "a", b"back", like, remote=remote))
    store.swap(site.stage(store, "a", b"again", remote=remote))
    assert attributes(site, "a") == before
    assert (store.stat("a").mtime_ns, store.read("a")) == (1234, b"again")


def test_tags_that_change_after_staging_are_not_lost(s3, tmp_path):
    site = Prefix(tmp_path, s3)
    site.put("a", b"old")
    staged = site.stage(store := site.store(), "a", b"new")
    site.client.put_object_tagging(**site.at("a"), Tagging={"TagSet": [{"Key": "keep", "Value": "yes"}]})
    with pytest.raises(ChangedError):
        store.swap(staged)


def test_versions(server, tmp_path):
    site = Prefix(tmp_path, server, versioned=True)
    for key, content in [("a", b"12345"), ("a", b"1234"), ("a2", b"1"), ("a2", b"2")]:
        site.put(key, content)
    store = site.store()
    entry = store.swap(site.stage(store, "a", b"1", remote=True))
    assert (store.versioned(), store.old_bytes("a")) == (True, 9)
    store.purge("a")
    assert (store.old_bytes("a"), store.read("a")) == (0, b"1")
    store.delete(entry, RUN)
    assert (store.stat("a"), store.old_bytes("a")) == (None, 1)
    store.purge("a")
    with store.lock("lock"):
        store.create("own", b"x")
    store.remove("own")
    assert site.versions() == ["a2", "a2"]
    assert not Prefix(tmp_path, server).store().versioned()


def test_holds(server, tmp_path):
    site = Prefix(tmp_path, server, object_lock=True)
    until = datetime.now(UTC) + timedelta(days=1)
    site.put("free", b"old")
    site.put("late", b"old")
    site.put(
        "locked",
        b"old",
        ObjectLockMode="GOVERNANCE",
        ObjectLockRetainUntilDate=until,
        ChecksumAlgorithm="CRC32",
    )
    store = site.store()
    staged = site.stage(store, "late", b"new")
    site.client.put_object_legal_hold(**site.at("late"), LegalHold={"Status": "ON"})
    with pytest.raises(FileError, match="legal hold"):
        store.swap(staged)
    with pytest.raises(FileError, match="Object Lock until"):
        site.stage(store, "locked", b"new")
    with pytest.raises(FileError, match="Object Lock until"):
        store.delete(store.stat("locked"), RUN)
    with pytest.raises(FileError, match="version can't be removed"):
        store.remove("locked")
    store.swap(site.stage(store, "free", b"new"))
    assert site.contents() == {"free": b"new", "late": b"old", "locked": b"old"}


def test_objects_too_large_for_one_request(server, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "PUT_LIMIT", 5 << 20)
    for name in ("PART_SIZE", "COPY_PART_SIZE"):
        monkeypatch.setattr(uploads, name, 5 << 20)
    site, content = Prefix(tmp_path, server, versioned=True), os.urandom(6 << 20)
    store, path = site.store(), tmp_path / "part"
    path.write_bytes(content)
    store.create("a", path)
    path.write_bytes(content[::-1])
    with pytest.raises(ExistsError):
        store.create("a", path)
    entry = store.swap(site.stage(store, "a", content[1:]))
    assert entry == store.stat("a")
    assert entry.token.endswith("-2")
    store.set_class("a", "REDUCED_REDUNDANCY")
    assert store.read("a") == content[1:]
    assert (site.uploads(), site.versions()) == ([], ["a"])


def test_a_single_put_serves_where_multipart_ignores_conditions(moto, minio, tmp_path):
    size = writing.MULTIPART_FROM
    assert not writing.goes_in_parts(Prefix(tmp_path, moto).store().bucket, size)
    assert writing.goes_in_parts(Prefix(tmp_path, minio).store().bucket, size)


def test_sweep_leaves_other_peoples_uploads(server, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "PUT_LIMIT", 1)
    site = Prefix(tmp_path, server, versioned=True)
    site.put("a", b"old")
    theirs = [site.client.create_multipart_upload(**site.at("a"))["UploadId"]]
    site.stage(site.store(), "a", b"new", remote=True)
    theirs.append(site.client.create_multipart_upload(**site.at("a"))["UploadId"])
    assert len(site.uploads()) == 3
    site.store().sweep(RUN)
    assert (sorted(site.uploads()), site.versions()) == (sorted(theirs), ["a"])


def test_pages_and_folder_markers(server, tmp_path, monkeypatch):
    real = listing.first_page
    monkeypatch.setattr(listing, "first_page", lambda *a, **k: real(*a, **{"MaxKeys": 3} | k))
    site, keys = Prefix(tmp_path, server), [f"{folder} +/{name}" for folder in "abcd" for name in "xy"]
    for key in (*keys, "a +/", "empty/"):
        site.put(key, b"")
    site.client.put_object(Bucket=site.bucket, Key="lake/data2/other", Body=b"")
    store = site.store()
    assert sorted(store.scan()["key"].to_pylist()) == store.keys("") == keys
    assert store.folders()[:4] == ["a +", "b +", "c +", "d +"]


def test_keys_that_no_folder_could_hold_are_problems(moto, tmp_path):
    site = Prefix(tmp_path, moto)
    site.put("a//b", b"")
    assert "rename it" in site.store().scan()["problem"][0].as_py()


def test_an_emptied_prefix_with_a_suffix_is_restored_in_place(s3, tmp_path):
    site = Prefix(tmp_path, s3)
    store = open_source(site.place("table.parquet"))
    store.swap(site.stage(store, "part-0", b"back", {}))
    assert site.contents() == {"table.parquet/part-0": b"back"}


def test_glacier(moto, tmp_path):
    site = Prefix(tmp_path, moto, versioned=True)
    store = open_store(site.place())
    store.create("part", b"rows")
    for _ in range(2):
        store.set_class("part", "DEEP_ARCHIVE")
    assert site.versions() == ["part"]
    assert "cold" in store.scan()["problem"][0].as_py()
    with pytest.raises(ColdError):
        store.read("part")
    assert [store.thaw("part"), store.thaw("part"), store.read("part")] == [False, True, b"rows"]


def test_servers_without_glacier(seaweedfs, minio, tmp_path):
    label, refusing = Prefix(tmp_path, seaweedfs).store(), Prefix(tmp_path, minio).store()
    for store in (label, refusing):
        store.create("part", b"rows")
    label.set_class("part", "GLACIER")
    assert (label.describe("part")["StorageClass"], label.thaw("part"), label.read("part")) == (
        "GLACIER",
        True,
        b"rows",
    )
    with pytest.raises(StoreError, match="storage_class"):
        refusing.set_class("part", "GLACIER")
