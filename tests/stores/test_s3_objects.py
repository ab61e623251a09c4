"""Large objects and Glacier."""

import pytest

from retention_agent.stores.base import ColdError, StoreError
from retention_agent.stores.opening import open_store
from retention_agent.stores.problems import FileProblem
from retention_agent.stores.s3 import conditional_write
from tests.stores.sites import Prefix


def test_a_single_put_serves_where_multipart_ignores_conditions(moto, minio, tmp_path):
    size = conditional_write.MULTIPART_FROM
    assert not conditional_write.use_multipart(Prefix(tmp_path, moto).store().bucket, size)
    assert conditional_write.use_multipart(Prefix(tmp_path, minio).store().bucket, size)


def test_glacier(moto, tmp_path):
    site = Prefix(tmp_path, moto, versioned=True)
    store = open_store(site.place())
    store.create("part", b"rows")
    for _ in range(2):
        store.set_class("part", "DEEP_ARCHIVE")
    assert site.versions() == ["part"]
    assert "cold" in str(FileProblem[site.dataset().list()["problem"][0].as_py()])
    with pytest.raises(ColdError):
        store.read("part")
    assert [store.thaw("part"), store.thaw("part"), store.read("part")] == [False, True, b"rows"]


def test_servers_without_glacier(seaweedfs, minio, tmp_path):
    labelled = Prefix(tmp_path, seaweedfs)
    label, refusing = labelled.store(), Prefix(tmp_path, minio).store()
    for store in (label, refusing):
        store.create("part", b"rows")
    label.set_class("part", "GLACIER")
    assert (labelled.dataset().describe("part")["StorageClass"], label.thaw("part"), label.read("part")) == (
        "GLACIER",
        True,
        b"rows",
    )
    with pytest.raises(StoreError, match="storage_class"):
        refusing.set_class("part", "GLACIER")
