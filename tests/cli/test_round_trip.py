"""Policy in, bytes reclaimed, and back again."""

import pyarrow.compute as pc
import pytest

from tests.site import Folder, Prefix, Site, orders, same_content

NAMES = ["a.parquet", "a.csv", "a.tsv", "a.jsonl", "a.csv.gz", "a.jsonl.zst"]


@pytest.mark.parametrize("name", NAMES)
def test_a_rule_reclaims_what_it_reports_and_restore_is_exact(any_site, name):
    site = any_site.policy("distance < 40")
    table = orders(500)
    site.hot.write(name, table)
    originals, before = site.hot.snapshot(), site.hot.size()

    planned = site("plan")
    assert (planned["status"], site.hot.snapshot(), site.cold.names()) == ("planned", originals, [])
    result = site("apply")
    kept = table.filter(pc.field("distance") >= 40)
    assert site.hot.table(name)["id"].equals(kept["id"])
    assert result["rows"] == planned["rows"] == {"before": 500, "after": len(kept)}
    assert (result["status"], result["run"], result["impact"]) == ("applied", planned["run"], None)
    assert result["bytes"]["reclaimed"] == before - site.hot.size() > 0
    assert result["bytes"]["archived"] == sum(len(site.cold.read(part)) for part in site.cold.parts())

    after = site.hot.snapshot(), site.cold.snapshot()
    assert site("run")["status"] == "nothing_to_do"
    site.lose_state()
    assert site("run")["status"] == "nothing_to_do"
    assert (site.hot.snapshot(), site.cold.snapshot()) == after
    assert site("verify")["parts"] == 1

    site.lose_state()
    assert site("restore")["files"][0]["rows"] == 500 - len(kept)
    site.assert_holds(originals)
    assert site.cold.parts() == []
    assert "on hold" in site("run")["reason"]


@pytest.mark.parametrize("hot_on_s3", [True, False])
def test_source_and_tier_can_be_on_different_stores(tmp_path, s3, hot_on_s3):
    stores = [Prefix(s3, "data"), Folder(tmp_path / "data")]
    site = Site(tmp_path, *(stores if hot_on_s3 else stores[::-1])).policy("id % 2 = 0")
    site.hot.write("a.csv", orders())
    originals = site.hot.snapshot()
    assert site("run")["rows"]["after"] == 100
    site("restore")
    site.assert_holds(originals)


@pytest.mark.parametrize("name", NAMES[:4])
@pytest.mark.parametrize("way", ["blank", "drop"])
@pytest.mark.slow
def test_columns_are_blanked_or_dropped_and_come_back(site, name, way):
    steps = [{"selector": "columns", "names": ["NOISE"]}, {"selector": "where", "sql": "id < 50"}]
    site.policy(steps, forgotten_columns=way).hot.write(name, orders())
    originals = site.hot.snapshot()
    assert site("run")["columns_forgotten"] == ["noise"]
    left = site.hot.table(name)
    assert "noise" not in left.column_names if way == "drop" else left["noise"].null_count == 150
    assert site("run")["status"] == "nothing_to_do"
    site.policy("id < 100", forgotten_columns=way)
    assert site("run")["rows"]["after"] == 100
    site.lose_state()
    site("restore")
    site.assert_holds(originals)


def test_whole_files_of_any_type_are_archived_and_come_back(any_site):
    site = any_site.policy([{"selector": "files", "include": ["*.log", "old/**"]}])
    for name, content in {"logs/a.log": b"line\n" * 99, "old/a.csv": orders(), "new.csv": orders()}.items():
        site.hot.write(name, content)
    originals = site.hot.snapshot()
    result = site("run")
    assert (site.hot.names(), result["rows"]) == (["new.csv"], {"before": 400, "after": 200})
    assert result["bytes"]["reclaimed"] == len(originals["logs/a.log"]) + len(originals["old/a.csv"])
    site.lose_state()
    site("restore")
    assert site.hot.snapshot() == originals


def test_a_source_can_be_one_file(site):
    site.hot.write("a.csv", orders())
    site.hot.write("b.csv", orders())
    site.policy("id < 50", source={"path": "hot/a.csv"})
    assert site("run")["rows"] == {"before": 200, "after": 150}
    assert len(site.hot.table("b.csv")) == 200


def test_hive_partitions_serve_in_sql_and_are_never_written_into_files(any_site):
    site = any_site.policy("year < 2021 AND id < 50 OR year IS NULL AND id < 10")
    for year in ("2020", "2021", "__HIVE_DEFAULT_PARTITION__"):
        site.hot.write(f"year={year}/part.parquet", orders())
    site("run")
    tables = [site.hot.table(name) for name in site.hot.names()]
    assert [len(table) for table in tables] == [150, 200, 190]
    assert all(table.schema == orders().schema for table in tables)


def test_one_run_can_be_undone_by_itself(site):
    site.hot.write("a.csv", orders())
    first = site.policy("id < 50")("run")["run"]
    site.policy("id >= 150")("run")
    site("restore", "--run", first)
    assert site.hot.table("a.csv")["id"].to_pylist() == list(range(150))


def test_restore_to_writes_the_complete_originals_and_changes_nothing(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    site.hot.write("sub/b.parquet", orders(start=200))
    originals = site.hot.snapshot()
    site("run")
    before = site.hot.snapshot(), site.cold.snapshot()
    site("restore", "--to", site.root / "out")
    assert site("restore", "--dry-run")["files"][0]["rows"] == 50
    copies = Folder(site.root / "out").snapshot()
    assert copies.keys() == originals.keys()
    assert all(same_content(name, copies[name], originals[name]) for name in copies)
    assert (site.hot.snapshot(), site.cold.snapshot()) == before
    site("restore", "--to", site.root / "out")
    (site.root / "out/a.csv").write_text("mine")
    assert "never overwritten" in site("restore", "--to", site.root / "out", code=4)["skipped"][0]["reason"]


def test_a_hold_can_be_lifted(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    site("run")
    site("restore", "--hold", "forever")
    assert site("run")["status"] == "nothing_to_do"
    site("restore", "--hold", "0s")
    assert site("run")["rows"]["after"] == 150


def test_a_plan_is_applied_once_and_only_under_its_own_policy(site):
    site.policy("id < 50").hot.write("a.csv", orders())
    assert "run `plan` first" in site("apply", code=2)["error"]
    site("plan")
    assert "policy has changed" in site.policy("id < 60")("apply", code=3)["reason"]
    earlier, later = site("plan")["run"], site("plan")["run"]
    assert site("apply", "--plan", earlier)["rows"]["after"] == 140
    assert "already been applied" in site("apply", "--plan", earlier, code=3)["reason"]
    assert "ledger has changed" in site("apply", "--plan", later, code=3)["reason"]


def test_an_unreadable_file_is_skipped_with_its_cause_and_the_others_go_on(site):
    site.policy("id < 50").hot.write("good.csv", orders())
    site.hot.write("bad.parquet", b"PAR1 cut short")
    site.hot.write("notes.txt", b"hello")
    result = site("run", code=4)
    assert [(skip["path"], skip["failed"]) for skip in result["skipped"]] == [
        ("bad.parquet", True),
        ("notes.txt", False),
    ]
    assert (result["rows"]["after"], site.hot.read("bad.parquet")) == (150, b"PAR1 cut short")


def test_an_unchanged_file_is_not_opened_again(any_site):
    site = any_site.policy("id < 50")
    for name in ("a.csv", "b.parquet"):
        site.hot.write(name, orders())
    assert [site("index")["opened"], site("index")["opened"]] == [2, 0]
    site.hot.write("a.csv", orders(300))
    assert (site("index")["opened"], site("index")["rows"]) == (1, 500)
    site("run")
    assert (site("index")["opened"], site("index")["rows"]) == (0, 400)
