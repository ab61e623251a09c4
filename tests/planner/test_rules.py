"""Rules, protection and limits."""

import os
import time
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

import retention_agent
from retention_agent.catalog.context import TaskContext
from tests.site import orders


def ids(site, name="a.csv"):
    return site.hot.table(name)["id"].to_pylist()


def age(site, name, days):
    os.utime(site.hot.path / name, (time.time() - days * 86_400,) * 2)


def test_protect_keeps_rows_for_which_it_is_true_or_null(site):
    site.hot.write("a.csv", b"id,kind,note\n1,keep,x\n2,,y\n3,other,z\n4,other,w\n")
    steps = [{"selector": "where", "sql": "id < 4"}, {"selector": "columns", "names": "note"}]
    site.policy(steps, protect={"rows": "kind = 'keep'"}, forgotten_columns="drop")("run")
    assert site.hot.read("a.csv") == b"id,kind,note\n1,keep,x\n2,,y\n4,other,\n"


def test_protect_beats_files_and_columns_rules(site):
    for name in ("audit/a.csv", "b.csv", "c.csv"):
        site.hot.write(name, orders(start=200 if name == "c.csv" else 0))
    before = site.hot.snapshot()
    steps = [{"selector": "files", "include": "*.csv"}, {"selector": "columns", "names": "noise"}]
    site.policy(steps, protect={"files": ["audit/**"], "rows": "id = 7", "columns": ["noise"]})("run")
    assert site.hot.snapshot() == {name: before[name] for name in ("audit/a.csv", "b.csv")}


def test_no_step_mistakes_the_agents_blanks_for_data(site):
    site.hot.write("a.csv", orders())
    site.policy([{"selector": "columns", "names": ["id", "noise", "distance", "weight", "day"]}])("run")
    site.policy([{"selector": "where", "sql": "noise IS NULL"}, "duplicates"])
    assert site("run")["rows"] == {"before": 200, "after": 200}


def test_young_files_are_left_alone_by_default(site):
    for name in ("a.csv", "young.csv"):
        site.hot.write(name, orders())
    site.policy("id < 50", source={"min_age": "1h"})
    assert "source.min_age" in site("run")["reason"]
    age(site, "a.csv", 1)
    assert [skip["path"] for skip in site("run")["skipped"]] == ["young.csv"]


@pytest.mark.parametrize("key", ["dt", "seen"])
def test_files_can_be_aged_by_a_partition_or_a_column(site, key):
    now = datetime.now(UTC)
    for days in (10, 100):
        day = (now - timedelta(days)).date()
        site.hot.write(f"dt={day}/a.csv", pa.table({"id": [1, 2], "seen": [day - timedelta(200), day]}))
    site.policy([{"selector": "files", "older_than": "90d"}], source={"time": key})("run")
    assert site.hot.names() == [f"dt={(now - timedelta(10)).date()}/a.csv"]


def test_the_default_limit_refuses_to_take_more_than_half(site):
    site.hot.write("a.csv", orders())
    result = site.policy("id < 150", limits={})("run", code=3)
    assert (result["status"], len(ids(site)), site.cold.parts()) == ("refused", 200, [])
    assert "75%" in result["reason"] and "limits.max_fraction" in result["reason"]
    assert site.policy("id < 100", limits={})("run")["rows"]["after"] == 100


def test_a_backlog_is_worked_off_oldest_first(site):
    for name, days in (("a.log", 2), ("b.log", 4), ("c.log", 3)):
        site.hot.write(name, b"x" * 1000)
        age(site, name, days)
    site.policy([{"selector": "files", "older_than": "1d"}], limits={"max_bytes": "2kB", "max_fraction": 1})
    site("run")
    assert site.hot.names() == ["a.log"]
    site("run")
    assert site.hot.names() == []
    assert site("run")["status"] == "nothing_to_do"


def test_expiry_that_an_edit_brings_forward_meets_the_limit(site):
    site.hot.write("a.csv", orders())
    site.policy("id < 150", delete_after="7y")("run")
    assert "delete_after" in site.policy("id < 150", delete_after="0s", limits={})("run", code=3)["reason"]
    assert len(site.cold.parts()) == 1


def test_without_a_target_auto_forgets_exact_duplicates_across_files(site):
    site.hot.write("a.csv", b"id,x\n1,a\n2,b\n1,a\n1,\n")
    site.hot.write("b.csv", b"X;id\nb;2\nc;2\n")
    site.policy("auto")("run")
    assert site.hot.snapshot() == {"a.csv": b"id,x\n1,a\n2,b\n1,\n", "b.csv": b"X;id\nc;2\n"}
    site.hot.write("0.csv", b"id,x\n2,c\n3,d\n")
    site("run")
    assert site.hot.read("0.csv") == b"id,x\n3,d\n"


def test_files_keep_their_own_schemas(site):
    site.hot.write("a.parquet", pa.table({"id": [1, 2], "amount": [1, 2]}))
    site.hot.write("b.parquet", pa.table({"ID": [1, 2], "amount": [1.6, 2.0], "extra": ["x", "y"]}))
    site.hot.write("c.csv", b"id,amount\n1,n.a.\n2,2\n")
    result = site.policy("amount > 1.8 OR extra = 'z'")("run", code=4)
    assert site.hot.table("a.parquet") == pa.table({"id": [1], "amount": [1]})
    assert site.hot.table("b.parquet") == pa.table({"ID": [1], "amount": [1.6], "extra": ["x"]})
    assert [skip["path"] for skip in result["skipped"]] == ["c.csv"]


def test_a_date_that_reads_both_ways_is_not_guessed(site):
    site.hot.write("a.csv", b"id,day\n1,01/02/2020\n2,03/01/2020\n")
    [skip] = site.policy("day < '2020-01-15'")("run", code=4)["skipped"]
    assert "date_order" in skip["reason"] and ids(site) == [1, 2]
    site.policy("day < '2020-01-15'", source={"csv": {"date_order": "dmy"}})("run")
    assert ids(site) == [1]


def test_names_are_never_code_or_patterns(site):
    name = 'x"; DROP TABLE t; --\x1b[31m[bold]'
    for file, first in (("a[1].parquet", 1), ("a1.parquet", 9)):
        site.hot.write(file, pa.table({"id": [first, 5], name: [1, 2]}))
    site.hot.write("\x1b[2J.txt", b"")
    answer = site.policy(
        [{"selector": "where", "sql": "id = 1"}, {"selector": "columns", "names": name}]
    ).command("run")
    assert (answer.code, ids(site, "a[1].parquet"), ids(site, "a1.parquet")) == (0, [5], [9, 5])
    assert "\x1b" not in answer.out and "[bold]" in answer.out
    assert [file["path"] for file in site("restore", "--file", "a[1].parquet")["files"]] == ["a[1].parquet"]


def test_a_selector_keeps_the_only_row_that_makes_a_column_text(site):
    site.hot.write(
        "a.csv", b"id,zip\n" + b"".join(b"%d,%d\n" % (i, 10_000 + i) for i in range(300)) + b"300,K1A\n"
    )
    site.policy([{"selector": "random", "fraction": 0.99}])("run")
    assert len(ids(site)) < 10 and b"K1A" in site.hot.read("a.csv")


def test_a_selector_makes_no_rewrite_that_does_not_shrink_the_file(site):
    site.hot.write("a.csv.gz", pa.table({"id": [1, 2] * 5000}))
    before = site.hot.snapshot()
    result = site.policy([{"selector": "random", "fraction": 0.2}])("run")
    assert (result["status"], site.hot.snapshot(), site.cold.parts()) == ("nothing_to_do", before, [])
    assert "would not be smaller" in result["reason"]


@pytest.mark.parametrize(
    "forget", ["id < 50", "day < current_date - INTERVAL 1 YEAR", [{"selector": "random", "fraction": 0.3}]]
)
def test_a_run_with_nothing_new_opens_no_data_file(site, monkeypatch, forget):
    future = orders(start=200).set_column(2, "day", pa.array([datetime.now(UTC).date()] * 200))
    for name in ("a.csv", "b.parquet"):
        site.hot.write(name, pa.concat_tables([orders(), future]))
    site.hot.write("c.csv", future)
    assert site.policy(forget)("run")["status"] == "applied"
    monkeypatch.delattr(TaskContext, "fetch")
    assert site("run")["status"] == "nothing_to_do"


def test_a_rule_that_reads_the_clock_is_evaluated_afresh(site):
    moment = datetime.now(UTC) + timedelta(seconds=3)
    site.hot.write("a.parquet", pa.table({"id": [1, 2], "until": [moment, moment + timedelta(1)]}))
    site.policy("until < now()")("run")
    time.sleep(max(0, (moment - datetime.now(UTC)).total_seconds()))
    site("run")
    assert ids(site, "a.parquet") == [2]


def test_only_exact_repeats_are_duplicates(site):
    site.hot.write("a.parquet", pa.table({"took": pa.array([*range(3000)] * 2, pa.duration("ns"))}))
    site.hot.write("b.csv", b"version\n1.1\n1.10\n1.1\n")
    site.hot.write("c.jsonl", b'{"v":1.1}\n{"v":1.10}\n{"v":1.1}\n')
    site.policy("auto")("run")
    assert (len(site.hot.table("a.parquet")), site.hot.read("b.csv")) == (3000, b"version\n1.1\n1.10\n")
    assert site.hot.read("c.jsonl") == b'{"v":1.1}\n{"v":1.10}\n'


def test_the_last_copy_of_a_row_is_never_taken_as_a_repeat(site):
    for name in ("a.csv", "b.csv"):
        site.hot.write(name, orders())
    age(site, "b.csv", 1)
    assert site.policy("auto", action="delete", source={"min_age": "1h"})("run")["status"] == "nothing_to_do"
    site.hot.write("c.csv", orders(start=200))
    site.hot.write("d.csv", orders(start=200))
    site.policy("auto", action="delete")("plan")
    site.hot.remove("c.csv")
    site("apply", code=4)
    assert len(ids(site, "d.csv")) == 200


@pytest.mark.parametrize(
    "pattern", ["audit", "Audit/**", "hot/audit/*.csv", "./audit/", "audit\\a.csv", "{hot}/audit/**"]
)
def test_protect_files_holds_however_the_pattern_is_written(site, pattern):
    for name in ("audit/a.csv", "b.csv"):
        site.hot.write(name, orders())
    site.policy("id < 50", protect={"files": pattern.format(hot=site.hot.path)})("run")
    assert (len(ids(site, "audit/a.csv")), len(ids(site, "b.csv"))) == (200, 150)


def test_protect_sees_through_decomposed_accents(site):
    site.hot.write("a.csv", "id,city\n1,Zu\u0308rich\n2,Oslo\n".encode())
    site.policy("id > 0", protect={"rows": "city = 'Z\u00fcrich'"})("run")
    assert ids(site) == [1]


@pytest.mark.parametrize(
    ("written", "sql"),
    [
        ("1.6", "v = 1.6"),
        ("007", "v = '007'"),
        ("1.0.1", "v = '1.0.1'"),
        ('"y"', "v = 'y'"),
        ("y", "TRY_CAST(v AS INT) IS NULL"),
    ],
)
def test_a_late_odd_value_is_judged_as_it_is_written(site, written, sql):
    body = "v\n" + "".join(f"{i}\n" for i in range(30_000))
    site.hot.write("a.csv", f"{body}{written}\n".encode())
    site.policy(sql)("run")
    assert site.hot.read("a.csv") == body.encode()


@pytest.mark.parametrize("sql", ["day < '2020-06-01'", "day = '2020-01-13'"])
def test_dates_with_a_stray_word_are_not_compared_as_text(site, sql):
    site.hot.write("a.csv", b"id,day\n1,13/01/2020\n2,14/12/2021\n3,15/12/2021\n4,soon\n")
    assert "row 4" in site.policy(sql)("run", code=4)["skipped"][0]["reason"]


def test_a_rule_still_takes_what_it_would_whatever_a_blank_held(site):
    site.hot.write("a.csv", orders())
    site.policy([{"selector": "columns", "names": "noise"}])("run")
    result = site.policy("id < 5 OR noise > 0.5")("run")
    assert result["rows"]["after"] == 195 and "`noise`" in result["notes"][0]


def test_the_limit_holds_for_the_measured_bytes_too(site):
    site.hot.write("a.csv", pa.table({"id": range(100), "text": ["x" * 5000] * 40 + ["x"] * 60}))
    before = site.hot.snapshot()
    assert "max_fraction" in site.policy("id < 40", limits={})("run", code=3)["reason"]
    assert (site.hot.snapshot(), site.cold.parts()) == (before, [])
    assert site.policy("id = 99", limits={"max_fraction": 0.001})("run", code=3)["status"] == "refused"


def test_rows_repeat_only_if_each_column_does_whatever_their_text_holds(site):
    a = ["x\x011:y", "x", "x", None, "", "x\x01", "x\x01+", "x"]
    b = [None, "y", None, "x", "x", "y", "y", "y"]
    site.hot.write("a.parquet", pa.table({"a": a, "b": b}))
    site.hot.write("b.parquet", pa.table({"A": ["x", "y"]}))
    plan = retention_agent.plan(site.policy(["duplicates"]).policy_file, state=site.state)
    assert [list(rows) for file in plan.files for rows in file.rows.values()] == [[7], [0]]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
@pytest.mark.parametrize(
    ("steps", "keys"),
    [
        (["duplicates"], {}),
        ([{"selector": "random", "fraction": 0.5}], {}),
        ([{"selector": "where", "sql": "x > 3"}], {}),
        ([{"selector": "columns", "names": ["x"]}], {}),
        ([{"selector": "where", "sql": "n < 300"}], {"protect": {"rows": "x = 1"}}),
        ([{"selector": "files", "older_than": "0s"}], {"protect": {"rows": "x = 1"}}),
    ],
)
def test_columns_that_differ_only_in_case_are_never_taken_for_one(site, name, steps, keys):
    table = pa.table({"x": [1, 2] * 200, "X": [5, 5] * 200, "n": range(400)})
    site.hot.write(name, table)
    result = site.policy(steps, **keys)("run", code=4)
    assert "letter case" in result["skipped"][0]["reason"]
    assert site.hot.table(name).to_pydict() == table.to_pydict()


@pytest.mark.parametrize(
    ("name", "columns", "sql"),
    [
        ("a.parquet", {"s": [{"x": 1, "X": 5}, {"x": 5, "X": 1}] * 200}, "s.X = 5"),
        ("a.parquet", {"s": [[{"x": 1, "X": 5}], [{"x": 5, "X": 1}]] * 200}, "s[1].X = 5"),
        ("x=1/X=5/a.parquet", {}, "x = 1"),
    ],
)
def test_fields_and_partitions_that_differ_only_in_case_are_never_taken_for_one(site, name, columns, sql):
    site.hot.write(name, pa.table({"n": range(400)} | columns))
    policy = site.policy([{"selector": "where", "sql": "n >= 0"}], protect={"rows": sql}, action="delete")
    assert "letter case" in policy("run", code=4)["skipped"][0]["reason"]
    assert len(site.hot.table(name)) == 400


def test_a_file_with_columns_that_differ_only_in_case_has_no_say_over_others(site):
    values = [n * 7919 % 3001 / 3001 for n in range(3000)]
    site.hot.write("a.parquet", pa.table({"C": pa.nulls(3000, pa.float64()), "c": values, "b": values}))
    plain = pa.table({"c": values[:1000], "b": values[1000:2000]})
    site.hot.write("b.parquet", plain)
    site.policy([{"selector": "missing", "axis": "columns"}], action="delete")("run", code=4)
    assert site.hot.table("b.parquet").to_pydict() == plain.to_pydict()


@pytest.mark.parametrize(
    "step", [{"selector": "where", "sql": "n >= 100"}, {"selector": "files", "older_than": "0s"}]
)
def test_expiry_and_queries_take_no_column_for_one_that_differs_only_in_case(site, step):
    table = pa.table({"x": [1, 2] * 200, "X": [5, 6] * 200, "n": range(400)})
    site.hot.write("a.parquet", table)
    site.policy([step])("run")
    answer = site.command("query", 'SELECT max("X") FROM everything', "--json")
    assert answer.code and "letter case" in answer.out
    policy = site.policy([step], protect={"rows": "x = 1"}, delete_after="1s")
    time.sleep(1.1)
    assert any("not expired" in skip["reason"] for skip in policy("run", code=4)["skipped"])
    policy("restore")
    assert site.hot.table("a.parquet").to_pydict() == table.to_pydict()


def test_a_rule_on_another_column_acts_on_a_file_with_two_that_differ_only_in_case(site):
    table = pa.table({"x": range(400), "X": range(400, 800), "n": range(400)})
    site.hot.write("a.parquet", table)
    site.policy([{"selector": "where", "sql": "n >= 100"}])("run")
    assert site.hot.table("a.parquet").to_pydict() == table.slice(0, 100).to_pydict()


def test_a_plan_says_that_rules_are_outside_the_loss_bound(site):
    x = [n * 7919 % 2003 / 2003 for n in range(2000)]
    site.hot.write("a.parquet", pa.table({"x": x, "y": [value > 0.5 for value in x]}))
    result = site.policy([{"selector": "where", "sql": "x > 0.5"}], target="y")("plan")
    assert result["impact"]["before"] - result["impact"]["after"] > result["impact"]["loss_bound"]
    assert any("not in the loss bound" in note for note in result["notes"])


def test_a_target_of_bytes_is_named_as_the_cause(site):
    site.hot.write("a.parquet", orders().append_column("blob", pa.array([b"\xff", b"\xfe"] * 100)))
    assert "holds bytes or nested values" in site.policy("auto", target="blob")("plan", code=2)["error"]
