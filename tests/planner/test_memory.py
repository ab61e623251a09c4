"""What keeps a plan within `limits.memory`, and quick on a source of very many files."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import retention_agent
from retention_agent.catalog.context import TaskContext
from retention_agent.guard import impact
from retention_agent.ledger.results import MAX_SKIPS_LISTED
from retention_agent.planner.sample import read
from retention_agent.planner.selection import decide_files
from tests.planner.test_rules import age
from tests.site import orders

LENIENT = {"target": "late", "ignore": ["id"], "guard": {"enforce": False, "models": ["knn"]}}
SMALL = {"max_fraction": 1, "memory": "128MB"}
HALF = [{"selector": "random", "fraction": 0.5}]


@pytest.fixture
def samples(monkeypatch):
    seen, learn = [], decide_files.decide
    monkeypatch.setattr(decide_files, "decide", lambda *given: seen.append(given[1]) or learn(*given))
    return seen


def test_long_labels_that_compress_well_make_the_sample_smaller_and_leave_it_uniform(site, samples):
    for number in range(4):
        table = orders(10_000, start=10_000 * number)
        for name in "abcdefgh":
            table = table.append_column(name, pa.repeat(name * (250 if number > 1 else 1), len(table)))
        site.hot.write(f"{number}.parquet", table)
    rows = site.policy(HALF, limits=SMALL, **LENIENT)("plan")["rows"]
    (sample,) = samples
    assert sample.table.nbytes < 128e6 / 4 and 0.05 < sample.share < 0.35
    assert np.bincount(sample.file) == pytest.approx([10_000 * sample.share] * 4, rel=0.1)
    assert rows["after"] == pytest.approx(20_000, rel=0.03)


@pytest.mark.parametrize(("classes", "whole"), [(2, True), (300, False)])
def test_many_classes_make_the_sample_smaller(site, samples, monkeypatch, classes, whole):
    table = orders(12_000)
    site.hot.write(
        "a.parquet", table.append_column("kind", pa.array([f"k{i % classes}" for i in range(12_000)]))
    )
    site.policy(HALF, limits=SMALL, **LENIENT | {"target": "kind"})
    monkeypatch.setattr(impact, "_OTHER_MODELS", ())
    site("plan")
    assert (samples[0].share == 1) == whole


def test_a_sampled_file_loses_the_same_rows_whatever_its_row_groups(site, monkeypatch):
    monkeypatch.setattr(read, "_MAX_ROWS", 3000)
    taken = []
    for rows in (700, 9000):
        pq.write_table(orders(9000), site.hot.path / "a.parquet", row_group_size=rows)
        plan = retention_agent.plan(site.policy(HALF, **LENIENT).policy_file, state=site.state)
        taken.append(plan.files[0].rows)
    assert taken[0] == taken[1] and plan.result.impact.sampled


def test_a_column_selector_reads_a_sampled_source_once_and_judges_all_of_it(site, monkeypatch):
    monkeypatch.setattr(read, "_MAX_ROWS", 3000)
    site.hot.write("a.parquet", orders(9000))
    site.policy([{"selector": "lasso", "fraction": 0.25}], **LENIENT)("index")
    fetched, fetch = [], TaskContext.fetch
    monkeypatch.setattr(
        TaskContext, "fetch", lambda job, entry: fetched.append(entry.key) or fetch(job, entry)
    )
    plan = retention_agent.plan(site.policy_file, state=site.state)
    assert fetched == ["a.parquet"]
    assert (len(plan.files[0].judged), len(plan.files[0].columns)) == (9000, 1)


@pytest.mark.parametrize("values", [[b"\xff\x00", b"\x01"], [[1, 2], [3]], [{"a": 1}, {"a": 2}]])
@pytest.mark.parametrize("selector", ["variance", "missing"])
@pytest.mark.slow
def test_a_column_that_the_sample_leaves_out_is_not_taken_for_empty(site, values, selector):
    table = (
        orders(6000)
        .append_column("payload", pa.array(values * 3000))
        .append_column("void", pa.nulls(6000, "int8"))
    )
    site.policy([{"selector": selector, "axis": "columns"}], **LENIENT)
    for name in ("a.parquet", "b.parquet"):
        site.hot.write(name, table)
        assert site("plan")["columns_forgotten"] == ["void"]
        site("apply")


def test_plain_files_beyond_those_listed_are_counted_protected_and_taken(site):
    names = [f"logs/{number:05}.log" for number in range(MAX_SKIPS_LISTED + 50)]
    for name in (*names, "z/audit.log", "z/old.log", "z/old.txt"):
        site.hot.write(name, b"abc")
    for name in ("z/old.log", "z/old.txt"):
        age(site, name, 400)
    site.policy(
        [{"selector": "files", "older_than": "1y", "include": "*.log"}], protect={"files": "audit.log"}
    )
    result = site("run")
    assert (result["bytes"]["before"], result["bytes"]["reclaimed"]) == (3 * len(names) + 9, 3)
    assert [skip["path"] for skip in result["skipped"]] == names[:MAX_SKIPS_LISTED]
    assert (result["skipped_total"], result["notes"]) == (len(names) + 2, [])
    assert "52 more that are no tables" in site("run")["reason"]
    site("restore")
    assert site.hot.read("z/old.log") == b"abc"


def test_many_small_files_make_a_sample_of_few_pieces_with_each_row_in_its_place(site, samples):
    for number in range(60):
        site.hot.write(f"{number:02}.parquet", orders(20, start=20 * number))
    site.policy(HALF, **LENIENT)("plan")
    (sample,) = samples
    assert sample.table["id"].num_chunks < 16
    assert (sample.table["id"].to_numpy() // 20 == sample.file).all() and len(sample.file) == 1200


@pytest.mark.slow
def test_files_that_worker_processes_indexed_share_one_description_of_their_columns(site):
    for number in range(400):
        site.hot.write(f"{number}.parquet", pa.table({"n": range(20), "m": range(20)}))
    policy = site.policy([{"selector": "where", "sql": "n < 10"}], limits={"max_fraction": 1, "workers": 2})
    plan = retention_agent.plan(policy.policy_file, state=site.state)
    assert len(plan.files) == 400 and len({id(file.layout.columns) for file in plan.files}) == 1
