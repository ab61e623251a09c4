"""Attributes, versions, holds, large objects and listings."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from retention_agent.datasets.opening import open_source
from retention_agent.errors import FileError
from retention_agent.stores.base import ChangedError, ExistsError
from retention_agent.stores.problems import FileProblem
from retention_agent.stores.s3 import listing, uploads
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
    dataset, before = site.dataset(), attributes(site, "a")
    entry = dataset.commit(site.stage(dataset, "a", b"new", remote=remote))
    assert attributes(site, "a") == before
    like = dataset.describe("a") | {"mtime_ns": "1234"}
    dataset.delete(entry, RUN)
    dataset.commit(site.stage(dataset, "a", b"back", like, remote=remote))
    dataset.commit(site.stage(dataset, "a", b"again", remote=remote))
    assert attributes(site, "a") == before
    assert (dataset.stat("a").mtime_ns, dataset.read("a")) == (1234, b"again")


def test_tags_that_change_after_staging_are_not_lost(s3, tmp_path):
    site = Prefix(tmp_path, s3)
    site.put("a", b"old")
    staged = site.stage(dataset := site.dataset(), "a", b"new")
    site.client.put_object_tagging(**site.at("a"), Tagging={"TagSet": [{"Key": "keep", "Value": "yes"}]})
    with pytest.raises(ChangedError):
        dataset.commit(staged)


def test_versions(server, tmp_path):
    site = Prefix(tmp_path, server, versioned=True)
    for key, content in [("a", b"12345"), ("a", b"1234"), ("a2", b"1"), ("a2", b"2")]:
        site.put(key, content)
    dataset = site.dataset()
    entry = dataset.commit(site.stage(dataset, "a", b"1", remote=True))
    assert (dataset.old_versions() is not None, dataset.old_versions().size("a")) == (True, 9)
    dataset.old_versions().purge("a")
    assert (dataset.old_versions().size("a"), dataset.read("a")) == (0, b"1")
    dataset.delete(entry, RUN)
    assert (dataset.stat("a"), dataset.old_versions().size("a")) == (None, 1)
    dataset.old_versions().purge("a")
    with (store := site.store()).lock("lock"):
        store.create("own", b"x")
    store.remove("own")
    assert site.versions() == ["a2", "a2"]
    assert Prefix(tmp_path, server).dataset().old_versions() is None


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
    dataset = site.dataset()
    staged = site.stage(dataset, "late", b"new")
    site.client.put_object_legal_hold(**site.at("late"), LegalHold={"Status": "ON"})
    with pytest.raises(FileError, match="legal hold"):
        dataset.commit(staged)
    with pytest.raises(FileError, match="Object Lock until"):
        site.stage(dataset, "locked", b"new")
    with pytest.raises(FileError, match="Object Lock until"):
        dataset.delete(dataset.stat("locked"), RUN)
    with pytest.raises(FileError, match="version can't be removed"):
        site.store().remove("locked")
    dataset.commit(site.stage(dataset, "free", b"new"))
    assert site.contents() == {"free": b"new", "late": b"old", "locked": b"old"}


def test_objects_too_large_for_one_request(server, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "PUT_LIMIT", 5 << 20)
    for name in ("PART_SIZE", "COPY_PART_SIZE"):
        monkeypatch.setattr(uploads, name, 5 << 20)
    site, content = Prefix(tmp_path, server, versioned=True), os.urandom(6 << 20)
    dataset, path = site.dataset(), tmp_path / "part"
    path.write_bytes(content)
    site.store().create("a", path)
    path.write_bytes(content[::-1])
    with pytest.raises(ExistsError):
        site.store().create("a", path)
    entry = dataset.commit(site.stage(dataset, "a", content[1:]))
    assert entry == dataset.stat("a")
    assert entry.token.endswith("-2")
    site.store().set_class("a", "REDUCED_REDUNDANCY")
    assert dataset.read("a") == content[1:]
    assert (site.uploads(), site.versions()) == ([], ["a"])


def test_sweep_leaves_other_peoples_uploads(server, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "PUT_LIMIT", 1)
    site = Prefix(tmp_path, server, versioned=True)
    site.put("a", b"old")
    theirs = [site.client.create_multipart_upload(**site.at("a"))["UploadId"]]
    site.stage(site.dataset(), "a", b"new", remote=True)
    theirs.append(site.client.create_multipart_upload(**site.at("a"))["UploadId"])
    assert len(site.uploads()) == 3
    site.dataset().sweep(RUN)
    assert (sorted(site.uploads()), site.versions()) == (sorted(theirs), ["a"])


def test_pages_and_folder_markers(server, tmp_path, monkeypatch):
    real = listing.first_page
    monkeypatch.setattr(listing, "first_page", lambda *a, **k: real(*a, **{"MaxKeys": 3} | k))
    site, keys = Prefix(tmp_path, server), [f"{folder} +/{name}" for folder in "abcd" for name in "xy"]
    for key in (*keys, "a +/", "empty/"):
        site.put(key, b"")
    site.client.put_object(Bucket=site.bucket, Key="lake/data2/other", Body=b"")
    dataset = site.dataset()
    assert sorted(dataset.list()["key"].to_pylist()) == dataset.keys("") == keys
    assert site.store().folders()[:4] == ["a +", "b +", "c +", "d +"]


def test_keys_that_no_folder_could_hold_are_problems(moto, tmp_path):
    site = Prefix(tmp_path, moto)
    site.put("a//b", b"")
    assert "rename it" in str(FileProblem[site.dataset().list()["problem"][0].as_py()])


def test_an_emptied_prefix_with_a_suffix_is_restored_in_place(s3, tmp_path):
    site = Prefix(tmp_path, s3)
    dataset = open_source(site.place("table.parquet"))
    dataset.commit(site.stage(dataset, "part-0", b"back", {}))
    assert site.contents() == {"table.parquet/part-0": b"back"}
