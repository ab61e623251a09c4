"""Deleted means gone: no value of a deleted row is left in any file that the agent can reach."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.engine.helpers import on_disk, versions
from tests.site import Prefix, Site, orders

SECRET = "zz-private"


def with_secrets(count=12_000):
    table = orders(count)
    people = [f"{SECRET}-{i % 3}" if i % 5 == 0 else f"public-{i % 7}" for i in range(count)]
    return table.append_column("person", pa.array(people).dictionary_encode())


def traces(blobs):
    """Raw bytes, and for Parquet also the decoded dictionaries and values."""
    found = []
    for name, data in blobs.items():
        if data.startswith(b"PAR1"):
            columns = [name for name in pq.read_schema(io.BytesIO(data)).names if name == "person"]
            table = pq.ParquetFile(io.BytesIO(data), read_dictionary=columns).read()
            chunks = (chunk for column in table.columns for chunk in column.chunks)
            data += repr([getattr(chunk, "dictionary", chunk).to_pylist() for chunk in chunks]).encode()
        found += [name] if SECRET.encode() in data else []
    return found


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_a_deleted_row_leaves_earlier_parts_and_the_reserve(site, name):
    site.hot.write(name, with_secrets())
    site.policy([{"selector": "columns", "names": "person"}], target="late", ignore=["id"])("run")
    assert any("reserve" in trace for trace in traces(on_disk(site)))
    site.policy("id % 5 = 0", action="delete", target="late", ignore=["id"])
    site("plan")
    assert site("apply")["bytes"]["archived"] == 0
    assert traces(on_disk(site)) == []
    assert "2,400 rows" in site("restore")["gaps"][0]["reason"]
    table = site.hot.table(name)
    assert (len(table), table["person"].null_count, traces(on_disk(site))) == (9600, 0, [])


def test_expiry_leaves_no_trace(site):
    site.hot.write("a.parquet", with_secrets())
    steps = [{"selector": "random", "fraction": 0.1}]
    site.policy(steps, target="late", guard={"enforce": False})("run")
    site.policy("id % 5 = 0")("run")
    assert site.policy("id % 5 = 0", delete_after="0s")("run")["upkeep"]["expired_parts"] == 2
    assert traces(on_disk(site)) == []


def test_protect_blocks_expiry(site):
    for name in ("a.csv", "audit/b.csv", "c.parquet"):
        site.hot.write(name, orders(start=100 if name == "a.csv" else 0))
    site.policy("id % 100 < 50")("run")
    result = site.policy("false", delete_after="0s", protect={"files": "audit/**", "rows": "id = 7"})("run")
    assert result["upkeep"]["expired_parts"] == 1
    assert [file["path"] for file in site("restore")["files"]] == ["audit/b.csv", "c.parquet"]


def test_deleting_needs_no_tier(site):
    site.hot.write("a.csv", orders())
    assert site.policy("id < 50", action="delete", tiers=[], ledger="ledger")("run")["rows"]["after"] == 150
    assert site("status")["deleted_rows"] == 50


@pytest.fixture(params=["seaweedfs", "minio", "moto"])
def versioned(request, tmp_path):
    server = request.getfixturevalue(request.param)
    site = Site(
        tmp_path,
        Prefix(server, "hot", server.bucket(versioned=True)),
        Prefix(server, "cold", server.bucket(versioned=True)),
    )
    site.hot.write("a.csv", with_secrets(200))
    return site


@pytest.mark.slow
def test_old_versions_are_pending_and_never_counted_as_reclaimed(versioned):
    result = versioned.policy("id % 5 = 0")("run")["bytes"]
    assert (result["reclaimed"], result["pending"]) == (0, result["before"])
    assert versioned("status")["reclaimed_bytes"] == 0
    assert "old_versions: purge" in versioned.policy("id % 5 = 0", action="delete")("run", code=2)["error"]
    versioned.policy("false", source={"old_versions": "purge"}, delete_after="0s")("run")
    assert traces(versions(versioned.hot) | versions(versioned.cold)) == []


def test_deleting_in_a_versioned_bucket_purges_the_old_version(versioned):
    result = versioned.policy("id % 5 = 0", source={"old_versions": "purge"}, action="delete")("run")["bytes"]
    left = versions(versioned.hot)
    assert (result["pending"], result["reclaimed"]) == (0, result["before"] - sum(map(len, left.values())))
    assert traces(left | versions(versioned.cold) | on_disk(versioned)) == []


def test_a_deleted_class_leaves_no_label(site):
    table = orders(600)
    site.hot.write("a.csv", table.append_column("kind", pa.array([SECRET, "a", "b"] * 200)))
    result = site.policy("id % 3 = 0", target="kind", action="delete")("run")
    assert (len(result["impact"]["classes"]), traces(on_disk(site))) == (3, [])
