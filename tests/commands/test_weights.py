"""`_weight` adds up to the original rows, or is NULL."""

import numpy as np
import pyarrow as pa
import pytest
from pyroaring import BitMap
from pytest import approx

from tests.commands.test_query import ask
from tests.site import orders

RANDOM = {"selector": "random", "fraction": 0.75}
UNGUARDED = {"target": "city", "ignore": ["id"], "guard": {"enforce": False, "models": ["knn"]}}


def total(site, where="true"):
    return ask(site, f"SELECT sum(_weight) FROM hot WHERE {where}")[0][0]


def distinct(site, where="true"):
    return [w for (w,) in ask(site, f"SELECT DISTINCT _weight FROM hot WHERE {where} ORDER BY 1")]


def test_only_sampled_rows_stand_for_others(site):
    site.hot.write("a.csv", orders(1000))
    steps = [{"selector": "where", "sql": "id < 100"}, RANDOM, {"selector": "random", "fraction": 0.2}]
    site.policy(steps, protect={"rows": "id >= 900"})("run")
    with open(site.hot.path / "a.csv", "a") as file:
        file.write('5000,"Oslo",2020-01-01,1,1,1,true\n')
    site.hot.write("b.parquet", orders(400, start=1000))
    assert distinct(site, "id >= 900") == [1] and max(distinct(site)) == approx(5, rel=0.05)
    assert total(site) == approx(1301)
    site.policy([RANDOM], source={"include": "b.*"}, action="delete")("run")
    site.lose_state()
    assert distinct(site.policy([RANDOM]), "_file = 'b.parquet'") == [4] and total(site) == approx(1301)


def test_each_file_of_a_balanced_sample_adds_up(site):
    for i, count in enumerate((600, 250)):
        site.hot.write(f"{i}.parquet", orders(count, start=1000 * i))
    site.policy([{"selector": "balanced", "fraction": 0.8}])("run")
    assert distinct(site) == approx([5] * len(distinct(site)), rel=0.1)
    assert [total(site, "id < 1000"), total(site, "id >= 1000")] == approx([600, 250])


def test_rules_and_duplicates_do_not_sample(site):
    site.hot.write("a.parquet", pa.concat_tables([orders(), orders()]))
    site.policy([{"selector": "where", "sql": "id < 50"}, {"selector": "duplicates"}])("run")
    assert distinct(site) == [1] and total(site) == 150


def test_spared_classes_and_rows_without_a_label_count_once(site):
    for i in range(2):
        table = orders(1000, start=1000 * i)
        city = np.array(table["city"].to_pylist(), object)
        city[:200], city[200:202] = None, "Rare"
        site.hot.write(f"{i}.parquet", table.set_column(1, "city", pa.array(city, pa.string())))
    site.policy([{"selector": "random", "fraction": 0.5}], **UNGUARDED)("run")
    true = dict(ask(site, "SELECT city, count(*) FROM everything GROUP BY 1"))
    weighted = dict(ask(site, "SELECT city, sum(_weight) FROM hot GROUP BY 1"))
    assert (weighted[None], weighted["Rare"]) == (400, 4) and weighted == approx(true, rel=0.02)
    assert total(site) == approx(2000)


def test_another_selector_leaves_no_weight_until_it_is_undone(site):
    site.hot.write("a.parquet", orders(1000))
    site.policy([{"selector": "pca", "axis": "rows", "fraction": 0.5}, RANDOM], protect={"rows": "id < 9"})(
        "run"
    )
    assert (distinct(site, "id < 9"), distinct(site, "id >= 9")) == ([1], [None])
    site("restore")
    assert distinct(site) == [1]


@pytest.mark.parametrize("command", ["restore", "erase"])
def test_weights_follow_a_condition(site, command):
    site.hot.write("a.parquet", orders(1000))
    site.policy([RANDOM])("run")
    site(command, "--where", "id < 300")
    assert total(site, "id >= 300") == approx(700)
    assert total(site, "id < 300") == (300 if command == "restore" else None)


def test_weights_follow_a_compaction(site):
    for name, start, fraction in (("a", 0, 0.75), ("b", 1000, 0.5)):
        site.hot.write(f"{name}.parquet", orders(1000, start=start))
        site.policy([RANDOM | {"fraction": fraction}], protect={"rows": "id < 200"})("run")
    tables = [site.hot.table("b.parquet"), orders(50, start=2000), site.hot.table("a.parquet")]
    site.hot.write("all.parquet", pa.concat_tables(tables))
    for name in ("a.parquet", "b.parquet"):
        site.hot.remove(name)
    for _ in range(2):
        ranges = ask(site, "SELECT DISTINCT id // 200 > 0, id // 1000, _weight FROM hot ORDER BY ALL")
        assert [weight for _, _, weight in ranges] == [1, 4, 2, 1]
        site.policy("id < 0")("run")


@pytest.mark.parametrize(("action", "files"), [("archive", 2), ("delete", 1)])
def test_a_rewrite_that_parts_rows_from_their_take_leaves_no_weight(site, action, files):
    site.hot.write("a.parquet", orders(1000))
    site.policy([RANDOM], action=action)("run")
    table = site.hot.table("a.parquet")
    site.hot.remove("a.parquet")
    for i in range(files):
        site.hot.write(f"{i}.parquet", table.slice(i * 250 // files, 250 // files))
    assert distinct(site) == [None]


def test_the_ledger_of_an_earlier_release_gives_no_weight(site, monkeypatch):
    monkeypatch.setattr("retention_agent.planner.file_plans._pool", lambda *_: BitMap())
    site.hot.write("a.parquet", orders(1000))
    site.policy([RANDOM], protect={"rows": "id < 9"})("run")
    assert distinct(site) == [1, None]


def test_weights_without_the_ledger_are_a_gap(site):
    site.hot.write("a.parquet", orders(1000))
    site.cold.path.rmdir()
    assert total(site.policy([RANDOM])) == 1000
    site("run")
    site.lose_state()
    site.cold.path.rename(site.root / "unmounted")
    assert "not mounted" in site("query", "SELECT sum(_weight) FROM hot", code=4)["gaps"][0]["reason"]


def test_it_is_shown_only_by_name_and_yields_to_a_real_column(site):
    site.policy("n > 9").hot.write("a.csv", b"n\n1\n")
    for sql, columns in {
        "FROM hot": ["n"],
        "SELECT * FROM hot WHERE _weight = 1 AND 'it''s' <> '';": ["n"],
        "SELECT *, _weight FROM hot": ["n", "_weight"],
        "SELECT h.*, _weight AS w FROM hot h JOIN files ON true": ["n", "w"],
        "SELECT * EXCLUDE (_weight) FROM hot": ["n"],
        "FROM (SELECT _weight FROM hot)": ["_weight"],
    }.items():
        assert site("query", sql)["columns"] == columns
    site.hot.write("b.csv", b"n,_Weight\n2,70\n")
    assert ask(site, "SELECT * FROM hot ORDER BY _weight") == [(2, 70), (1, None)]
