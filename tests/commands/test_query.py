"""`query` gives the original data back, or names what it lacks."""

import csv
import io
import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from retention_agent import api
from retention_agent.catalog.row_sources import _restore_cells
from retention_agent.formats import rowset
from tests.site import Prefix, Site, orders

FAR = {"selector": "where", "sql": "distance > 60"}
NAMES = ["year=2020/a.parquet", "year=2020/b.csv", "year=2021/c.jsonl.gz", "year=2021/whole.tsv"]


def ask(site, sql, code=0):
    return [tuple(row.values()) for row in site("query", sql, code=code)["rows"]]


@pytest.mark.parametrize("how", ["blank", "drop"])
@pytest.mark.slow
def test_everything_is_the_original_through_several_runs(any_site, how):
    site, sql = any_site, "SELECT id, city, day, distance, weight, noise, late, year FROM {} ORDER BY id"
    for i, name in enumerate(NAMES):
        site.hot.write(name, orders(60, start=60 * i))
    site.policy([FAR])
    original = ask(site, sql.format("hot"))
    assert [row[3] for row in original] == [
        value for i in range(4) for value in orders(60, start=60 * i)["distance"].to_pylist()
    ]
    for steps in (
        [FAR, {"selector": "columns", "names": ["noise"]}],
        [{"selector": "where", "sql": "distance > 40"}, {"selector": "columns", "names": ["noise", "city"]}],
        [{"selector": "files", "include": "whole.*"}],
    ):
        site.policy(steps, forgotten_columns=how)("run")
    site.lose_state()
    assert ask(site, sql.format("everything")) == original
    gone = [row for row in original if row[3] > 40 or row[0] >= 180]
    assert ask(site, sql.format("forgotten")) == gone
    assert ask(site, "SELECT count(*) FROM hot") == [(240 - len(gone),)]
    assert ask(site, "SELECT count(*) FROM everything a JOIN everything b USING (id)") == [(240,)]
    assert ask(site, "SELECT count(COLUMNS('^(city|id)$')) FROM hot")[0][1:] == (
        (0,) if how == "blank" else ()
    )


def test_cells_are_merged_across_batches_of_other_sizes():
    def batches(ids, size, column):
        for start in range(0, len(ids), size):
            some = ids[start : start + size]
            yield some, pa.table({"x": pa.array(column(some), pa.int64())})

    rows, cells = (pa.array(range(0, 200, step)).to_numpy() for step in (2, 3))
    shared = rowset.from_ids(rows) & rowset.from_ids(cells)
    for size, other in ((7, 3), (3, 50), (1, 1)):
        mended = _restore_cells(
            batches(rows, size, lambda ids: [None] * len(ids)), batches(cells, other, list), shared
        )
        values = [value for _, table in mended for value in table["x"].to_pylist()]
        assert values == [row if row % 3 == 0 else None for row in rows]


def test_differing_schemas_and_exact_types_survive(site):
    site.hot.write("a.parquet", pa.table({"n": [1], "price": [Decimal("1.10")], "tags": [["x"]]}))
    site.hot.write("b.csv", b"N,day\n1.5,2024-02-03\n")
    assert ask(site.policy("n > 9"), "SELECT n, price, tags, day FROM hot ORDER BY n") == [
        (1.0, 1.1, '["x"]', None),
        (1.5, None, None, "2024-02-03"),
    ]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT count(DISTINCT h) FROM hot h", 3),
        ("SELECT count(*) FROM hot a NATURAL JOIN hot b", 3),
        ("SELECT sum(second) FROM hot t(first, second)", 6),
        ("SELECT sum(#2) FROM hot", 6),
        ("SELECT count(*) FROM (DESCRIBE hot); -- two", 2),
    ],
)
def test_columns_that_the_sql_uses_without_naming_are_read(site, sql, expected):
    site.hot.write("a.csv", b"p,q\n1,1\n1,2\n1,3\n")
    assert ask(site.policy("q > 9"), sql) == [(expected,)]


def test_damaged_missing_detached_and_unreadable_are_named(site):
    for i, name in enumerate("abcd"):
        site.hot.write(f"{name}.csv", orders(50, start=50 * i))
    site.policy([FAR])("run")
    parts = dict(ask(site, "SELECT file, part FROM events"))
    site.cold.write(f"test/{parts['a.csv']}", b"damaged")
    site.cold.remove(f"test/{parts['b.csv']}")
    assert site("query", "SELECT count(*) FROM hot")["complete"]
    site.hot.write("c.csv", orders(5, start=900))
    site.hot.write("e.parquet", b"not Parquet")
    answer = site("query", "SELECT count(*) FILTER (id BETWEEN 150 AND 199) AS d FROM everything", code=4)
    assert (answer["rows"], answer["complete"]) == ([{"d": 50}], False)
    assert [gap["path"] for gap in answer["gaps"]] == ["a.csv", "b.csv", "c.csv", "e.parquet"]
    written = site.command("query", "FROM everything", "--csv")
    assert written.code == 4 and "a.csv" in written.err and "Missing" not in written.out
    assert sorted(ask(site, "SELECT state FROM files WHERE path = 'c.csv'")) == [("detached",), ("intact",)]


def test_an_absent_ledger_is_not_an_empty_archive(site):
    site.hot.write("a.csv", orders(50))
    site.policy([FAR])("run")
    site.lose_state()
    site.cold.path.rename(site.root / "unmounted")
    assert "not mounted" in site("query", "FROM everything", code=4)["gaps"][0]["reason"]


def test_cold_packed_parts_thaw_only_when_asked(tmp_path, moto):
    site = Site(tmp_path, cold=Prefix(moto, "cold"))
    for i in range(3):
        site.hot.write(f"{i}.csv", orders(50, start=50 * i))
    site.policy([FAR], tiers=[site.cold.place | {"storage_class": "GLACIER"}])("run")
    for _ in range(2):
        gaps = site("query", "SELECT count(*) FROM everything", code=4)["gaps"]
        assert len(gaps) == 3 and "--thaw" in gaps[0]["reason"]
    site.command("query", "SELECT count(*) FROM everything", "--thaw")
    assert ask(site, "SELECT count(DISTINCT id) FROM everything") == [(150,)]
    assert ask(site, "SELECT DISTINCT storage_class FROM events WHERE action = 'moved'") == [("GLACIER",)]


def test_events_answer_an_audit(site):
    site.hot.write("a.csv", orders(50))
    texts = []
    for command, steps, keys in (
        ("run", "id < 10", {}),
        ("restore", "id < 10", {}),
        ("run", "id < 5", {"action": "delete"}),
        ("run", "id < 8", {}),
        ("run", "id < 8", {"delete_after": "0s"}),
    ):
        site.policy(steps, **keys)(command, *(("--hold", "0s") if command == "restore" else ()))
        texts.append(site.policy_file.read_text())
    found = ask(
        site, "SELECT action, rows, policy_text, file, step, user IS NOT NULL FROM events ORDER BY time"
    )
    actions = [("archived", 10), ("restored", 10), ("deleted", 5), ("archived", 3), ("expired", 3)]
    assert found == [(*a, text, "a.csv", "1:where", True) for a, text in zip(actions, texts, strict=True)]
    answer = site("query", "SELECT count(*) AS n FROM everything")
    assert (answer["rows"], len(answer["gaps"]), answer["complete"]) == ([{"n": 42}], 2, False)
    assert ask(site, "SELECT count(*), max(city) FROM forgotten") == [(0, None)]


def test_origin_columns_say_where_a_row_went(site):
    site.hot.write("a.csv", orders(20, start=100))
    run = site.policy([{"selector": "where", "sql": f"id = {n}"} for n in (103, 107)])("run")["run"]
    assert ask(
        site, "SELECT _file, _row, _run, _step FROM everything WHERE id IN (107, 108) ORDER BY id"
    ) == [
        ("a.csv", 7, run, "2:where"),
        ("a.csv", 8, None, None),
    ]


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('{root}/policy.yaml')",
        "FROM '{root}/hot/a.csv'",
        "COPY hot TO '{root}/hot/out.csv'",
        "SELECT 1; SELECT 2",
        "SET enable_external_access = true",
        "DELETE FROM hot",
        "SELECT nothing FROM hot",
        "SELEC 1",
        "",
    ],
)
def test_sql_can_only_read_the_views(site, sql):
    site.hot.write("a.csv", orders(5))
    before = site.hot.snapshot()
    assert site.policy([FAR])("query", sql.format(root=site.root), code=2)["status"] == "failed"
    assert site.hot.snapshot() == before


def test_text_stays_text_in_csv_and_terminal(site):
    texts = ["=1+1", "@x", "a\r=2", "\x1b[2J[red]"]
    site.hot.write("a.parquet", pa.table({"=1+1": texts, "n": [-1] * 4, "day": [date(2024, 1, 2)] * 4}))
    out = io.StringIO(newline="")
    api.query(site.policy("n > 0").policy_file, "FROM hot", csv=out)
    rows = list(csv.reader(io.StringIO(out.getvalue(), newline="")))
    assert rows[:2] == [["'=1+1", "n", "day"], ["'=1+1", "-1", "2024-01-02"]]
    assert [row[0] for row in rows[2:]] == ["'@x", *texts[2:]]
    assert "\\x1b[2J[red]" in site.command("query", "FROM hot").out
    assert "first 100 rows" in site.command("query", "FROM range(500)").out
    strict = site.command("query", "SELECT 'nan'::DOUBLE AS x, sum(n) AS n FROM hot", "--json").out
    assert json.loads(strict)["rows"] == [{"x": "nan", "n": -4}] and "-4.0" not in strict
