"""A table with a log is recognised alike, whether it lies above, at or below the source's root."""

import pytest

from tests.site import Prefix, Site, orders


@pytest.fixture(params=["disk", "s3"])
def site(request, tmp_path):
    """In place of this folder's `site`, which has no command line."""
    if request.param == "disk":
        return Site(tmp_path)
    return Site(tmp_path, Prefix(request.getfixturevalue("s3"), "hot"))


def run_beside(site, marker, source, code):
    site.hot.write(f"table/{marker}", b"1")
    site.hot.write("table/data/a.parquet", orders())
    return site.policy("id < 50", source={"path": site.hot.place["path"] + source})("run", code=code)


@pytest.mark.parametrize("source", ["", "/table", "/table/data"])
@pytest.mark.parametrize(
    ("marker", "kind"), [("_spark_metadata/0", "Spark streaming"), ("metadata/version-hint.text", "Iceberg")]
)
def test_a_log_protects_its_table_wherever_the_source_starts(site, marker, kind, source):
    result = run_beside(site, marker, source, code=4)
    assert [kind in skip["reason"] for skip in result["skipped"] if skip["path"].endswith("a.parquet")] == [
        True
    ]
    assert site.hot.table("table/data/a.parquet").equals(orders())


@pytest.mark.parametrize("source", ["", "/table", "/table/data"])
@pytest.mark.parametrize("marker", ["metadata/old-version-hint.text", "metadata/notes/a.metadata.json"])
def test_a_similar_name_is_no_log(site, marker, source):
    run_beside(site, marker, source, code=0)
    assert len(site.hot.table("table/data/a.parquet")) == 150


def test_a_file_that_was_thinned_before_its_log_was_seen_is_restored(site):
    run_beside(site, "notes.txt", "/table/data", code=0)
    site.hot.write("table/_spark_metadata/0", b"1")
    site.lose_state()
    site("restore")
    assert site.hot.table("table/data/a.parquet").equals(orders())
