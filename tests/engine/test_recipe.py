"""The manual's way of getting data back with DuckDB alone."""

import re

import duckdb
import pyarrow.parquet as pq

from tests.site import REPOSITORY, orders


def test_duckdb_alone_rebuilds_a_file_that_three_runs_thinned(site, monkeypatch):
    site.hot.write("a.parquet", orders())
    site.hot.write("b.parquet", orders(start=200))
    for forget in ("id % 3 = 0", [{"selector": "columns", "names": "noise"}], "city = 'Oslo'"):
        assert site.policy(forget, name="orders")("run")["files_changed"] == 2
    monkeypatch.chdir(site.root)
    with duckdb.connect() as connection:
        for sql in re.findall(r"```sql\n(.*?)```", (REPOSITORY / "docs/promises.md").read_text(), re.DOTALL):
            connection.execute(sql)
    assert pq.read_table("original.parquet").to_pydict() == orders().to_pydict()
