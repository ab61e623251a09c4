"""`explain` says why, from the plan and then from the ledger."""

import pytest

from tests.site import orders

STEPS = [
    {"selector": "files", "include": "*.log"},
    {"selector": "where", "sql": "id < 30"},
    {"selector": "columns", "names": ["noise"]},
    {"selector": "random", "fraction": "25%"},
]


def test_a_plan_and_its_run_are_told_alike_and_outlive_the_policy(site):
    table = orders(200)
    site.hot.write("a.csv", table)
    site.hot.write("app.log", b"up\n")
    site.hot.write("audit/b.csv", orders(10, start=500))
    protect = {"rows": "id < 5", "files": "audit"}
    assert site.policy(STEPS, protect=protect)("explain")["forgotten"] == []
    plan = site("plan")
    planned = site("explain")
    assert (planned["plan"], {story["fate"] for story in planned["forgotten"]}) == (
        plan["run"],
        {"to archive"},
    )
    site("apply")
    site.policy("id < 0", protect=protect).lose_state()
    done = site("explain")
    assert [story | {"fate": "to archive"} for story in done["forgotten"]] == planned["forgotten"]
    files, where, columns, random = done["forgotten"]
    assert (files["whole_files"], where["rows"], where["options"]) == (1, 25, {"sql": "id < 30"})
    assert [example["values"]["id"] for example in where["examples"]] == ["5", "6", "7"]
    example = columns["examples"][0]
    assert example["values"] == {"noise": str(table["noise"][example["row"]])}
    assert [kept["rows"] for kept in done["kept"]] == [5, 170 - random["rows"], 10]
    assert done["skipped"][0]["reason"] == "protected by `protect.files`"
    assert "id < 30" in site.command("explain").out
    assert [story["step"] for story in site("explain", "--file", "*.log")["forgotten"]] == ["1:files"]
    site("explain", "--file", "nothing", code=2)


def test_no_value_of_a_deleted_row_is_shown(site):
    site.hot.write("a.csv", b"id,name\n1,secret\n2,other\n3,third\n")
    site.policy([{"selector": "columns", "names": "name"}])("run")
    site.policy("id = 1", action="delete")("run")
    text = site.command("explain").out
    assert "secret" not in text and "other" in text and "No copy is left" in text


@pytest.mark.slow
def test_a_fair_sample_and_evaluation_data_have_their_own_reasons(site):
    site.hot.write("a.csv", orders(120).append_column("split", [["train"] * 100 + ["val"] * 20]))
    site.hot.write("test.csv", orders(30, start=200))
    site.policy([{"selector": "balanced", "fraction": 0.5}])
    for command in ("plan", "apply"):
        site(command)
        found = site("explain")
        why = found["forgotten"][0]["why"]
        assert "same chance" in why and "least useful" not in why
        evaluation, drawn = found["kept"]
        assert (evaluation["rows"], evaluation["files"], drawn["rows"]) == (50, 2, 50)
        assert "protect.evaluation" in evaluation["why"] and "same chance" in drawn["why"]
