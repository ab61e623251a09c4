"""A repeated row lives as long as its longest-lived copy would have."""

import os
import time
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
import time_machine

from retention_agent.ledger.plan import FilePlan
from tests.site import orders

AGE_OUT = {"selector": "files", "older_than": "30d"}
ROLLING = ["duplicates", AGE_OUT]
ROWS = orders(200)


def later(days):
    return time_machine.travel(datetime.now(UTC) + timedelta(days=days))


def dump(site, name, rows, days_old):
    site.hot.write(name, ROWS.slice(0, rows))
    os.utime(site.hot.path / name, (time.time() - days_old * 86_400,) * 2)


def counts(site):
    return {name: len(site.hot.table(name)) for name in site.hot.names()}


@pytest.mark.parametrize("keys", [{"action": "delete"}, {"delete_after": "1d"}])
@pytest.mark.parametrize("judged_before", [False, True])
def test_the_copy_in_the_newest_dump_stays(site, keys, judged_before):
    site.policy(ROLLING, **keys)
    dump(site, "1.parquet", 100, 25)
    if judged_before:
        site("run")
    dump(site, "2.parquet", 110, 2)
    site("run")
    assert counts(site) == {"1.parquet": 0, "2.parquet": 110}
    assert site("run")["status"] == "nothing_to_do"
    with later(10):
        site("run")
    assert counts(site) == {"2.parquet": 110}


def test_a_judged_copy_that_is_protected_stays_too(site):
    dump(site, "1.parquet", 100, 25)
    site.policy(ROLLING)("run")
    dump(site, "2.parquet", 110, 2)
    site.policy(ROLLING, protect={"rows": "id < 10"})("run")
    assert counts(site) == {"1.parquet": 10, "2.parquet": 110}


def test_the_guard_measures_a_plan_that_takes_judged_copies(site):
    site.policy(ROLLING, target="late", ignore=["id"], guard={"enforce": False})
    dump(site, "1.parquet", 180, 25)
    site("run")
    dump(site, "2.parquet", 200, 2)
    assert site("run")["impact"] is not None
    assert counts(site)["2.parquet"] == 200 and counts(site)["1.parquet"] < 90


def test_a_file_that_no_rule_takes_outlives_a_newer_one(site):
    dump(site, "master.parquet", 100, 25)
    dump(site, "dump.parquet", 110, 2)
    site.policy(["duplicates", AGE_OUT | {"include": "dump*"}], action="delete")("run")
    assert counts(site) == {"dump.parquet": 10, "master.parquet": 100}


@pytest.mark.parametrize("rules", [[], [AGE_OUT | {"include": "*.log"}]])
def test_without_ageing_the_first_copy_stays(site, rules):
    dump(site, "1.parquet", 100, 25)
    dump(site, "2.parquet", 110, 2)
    site.policy(["duplicates", *rules], action="delete")("run")
    assert counts(site) == {"1.parquet": 100, "2.parquet": 10}


@pytest.mark.parametrize("case", ["recorded", "release 1", "holder was protected"])
def test_a_rule_added_later_waits_for_the_files_that_rely_on_a_holder(site, monkeypatch, case):
    dump(site, "1.parquet", 100, 25)
    dump(site, "2.parquet", 110, 2)
    with monkeypatch.context() as patch:
        if case == "release 1":
            patch.setattr(
                "retention_agent.planner.file_plans.FilePlan", lambda holders, **keys: FilePlan(**keys)
            )
        protect = {"files": "1.parquet"} if case == "holder was protected" else {}
        site.policy(["duplicates"], action="delete", protect=protect)("run")
    site.policy([AGE_OUT, {"selector": "where", "sql": "id = 0"}], action="delete")
    with later(10):
        [skip] = site("run")["skipped"]
        assert "2.parquet" in skip["reason"] and counts(site) == {"1.parquet": 99, "2.parquet": 10}
    with later(29):
        site("run")
    assert counts(site) == {}


def test_reliance_passes_from_holder_to_holder(site):
    dump(site, "1.parquet", 100, 25)
    dump(site, "3.parquet", 110, 2)
    site.policy(["duplicates"], action="delete")("run")
    dump(site, "2.parquet", 100, 20)
    site.policy(ROLLING, action="delete")("run")
    with later(15):
        site("run")
    assert counts(site) == {"1.parquet": 0, "2.parquet": 100, "3.parquet": 10}


def test_repeats_within_a_file_hold_no_other_file_back(site):
    dump(site, "1.parquet", 100, 25)
    site.hot.write("2.parquet", pa.concat_tables([orders(100, start=500)] * 2))
    site.policy(ROLLING, action="delete")("run")
    with later(10):
        site("run")
    assert counts(site) == {"2.parquet": 100}


def test_copies_that_a_condition_ages_apart_do_not_stand_in_for_each_other(site):
    for name, days in (("1.parquet", 25), ("2.parquet", 2), ("3.parquet", 2)):
        site.hot.write(name, pa.table({"id": range(50), "seen": [date.today() - timedelta(days)] * 50}))
    ageing = {"selector": "where", "sql": "seen < current_date - INTERVAL 30 DAY"}
    site.policy([{"selector": "duplicates", "keys": "id"}, ageing], action="delete")("run")
    assert counts(site) == {"1.parquet": 50, "2.parquet": 50, "3.parquet": 0}
