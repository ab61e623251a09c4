"""Run after run: one budget, no erosion, and no lucky retries."""

import io
import json
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from sklearn.neighbors import KNeighborsClassifier

from retention_agent.errors import RetentionError
from retention_agent.guard.sample import KEPT
from retention_agent.guard.state import Certificate, GuardState, TargetState
from tests.guard.lake import Lake, Rule, policy, waves
from tests.guard.test_decision import KNN, random, said, with_column


def accuracy(table, test):
    x, queries = (np.column_stack([rows[name] for name in "abcd"]) for rows in (table, test))
    return KNeighborsClassifier().fit(x, table["y"].to_numpy()).score(queries, test["y"].to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize(("action", "count"), [("archive", 30), ("delete", 8)])
def test_nightly_runs_reclaim_space_within_one_budget(site, action, count):
    site.policy([random("max")], target="y", guard=KNN, action=action)
    nights = [waves(300 if night else 2500, night) for night in range(count)]
    reclaimed = []
    for night, table in enumerate(nights):
        site.hot.write(f"{night:02}.parquet", table)
        if night == count // 2:
            site.lose_state()
        result = site("run")
        assert result["impact"]["loss_bound"] <= 0.03
        reclaimed.append(result["bytes"]["reclaimed"] > 0)
    left, test = pa.concat_tables(map(site.hot.table, site.hot.names())), waves(20_000, 99)
    assert sum(reclaimed[count // 2 :]) >= count // 4
    assert len(left) < 0.85 * sum(map(len, nights))
    assert accuracy(pa.concat_tables(nights), test) - accuracy(left, test) <= 0.03
    before = site.hot.snapshot()
    assert site("run")["status"] == "nothing_to_do"
    assert site.hot.snapshot() == before


def test_the_baseline_does_not_sink_to_the_survivors():
    harsh, lake = policy(random(0.95), guard=KNN | {"enforce": False}), Lake(waves(8000))
    first = lake.run(harsh).impact
    for night in range(1, 5):
        lake.add(waves(100, night))
        later = lake.run(harsh).impact
    assert later.before > first.before - 0.01
    assert later.loss_bound > 0.8 * first.loss_bound > 0.03


@pytest.mark.slow
def test_drift_is_noticed_and_the_new_rows_are_spared():
    kept = {}
    for turn in (0, 3):
        lake, auto = Lake(waves(8000)), policy(guard={"max_loss": 0.02})
        lake.run(auto)
        lake.add(waves(2000, 1, turn=turn))
        assert said(lake.run(auto), "drifted") == bool(turn)
        kept[turn] = lake.hot[8000:].mean()
    assert kept[3] > 2 * kept[0]


def test_rows_that_a_rule_took_earlier_spend_no_budget_later():
    steps, lake = (Rule(selector="where"), random(0.1)), Lake()
    for night in range(3):
        lake.add(waves(4000, night))
        ordered = np.where((lake.table["a"].to_numpy() > 0) & (night > 0), 0, KEPT)
        assert lake.run(policy(*steps, guard=KNN), taken_by=ordered).refusal is None


def test_a_refused_plan_is_not_retried_until_the_data_has_grown_or_changed():
    lake = Lake(waves(3000))
    assert lake.run(policy(random(0.9), guard=KNN)).refusal is not None
    refused = lake.state
    for more, seed, waits in ((100, 0, True), (100, 1, True), (700, 0, False)):
        lake = Lake(waves(3000), refused)
        lake.add(waves(more, 1))
        lake.run(policy(random(0.9), guard=KNN, seed=seed))
        assert (GuardState.from_bytes(lake.state).attempt == GuardState.from_bytes(refused).attempt) == waits
    assert Lake(waves(3000), refused).run(policy(random(0.1), guard=KNN)).refusal is None
    table = waves(3000, 7)
    easier = with_column(table, "y", np.add(table["a"], table["b"]) > 3)
    replaced = GuardState.from_bytes(
        Lake(easier, refused).run(policy(random(0.9), guard=KNN)).state.to_bytes()
    )
    assert replaced.attempt != GuardState.from_bytes(refused).attempt


def test_a_stalled_max_says_why_and_waits():
    strict, lake = policy(random("max"), guard={"max_loss": 0.002, "models": ["knn"]}), Lake(waves(3000))
    assert said(lake.run(strict), "`max` takes nothing: archiving even 20.0% of rows could cost")
    assert said(lake.run(strict), "once the source has 3,600 rows")
    assert lake.hot.all() and not lake.judged.any()


def test_a_column_choice_is_reused_and_never_compounds():
    def columns(fraction):
        return policy({"selector": "lasso", "fraction": fraction}, guard=KNN)

    lake = Lake(waves(3000))
    first = lake.run(columns(0.25)).columns
    lake.add(waves(1000, 1))
    assert len(first) == 1 and lake.run(columns(0.25)).columns == first
    lake.add(waves(1000, 2))
    assert set(lake.run(columns(0.5)).columns) == {"c", "d"}


def test_after_a_restore_the_same_rows_go_again():
    auto, lake = policy(random("max"), guard=KNN), Lake(waves(6000))
    first = lake.run(auto)
    kept = lake.hot.sum()
    lake.restore()
    again = lake.run(auto)
    assert said(again, "Restored")
    assert again.impact.before == first.impact.before
    assert 0.7 * kept <= lake.hot.sum() <= 1.4 * kept < 6000


@pytest.mark.parametrize(
    "change",
    [
        {"target": "a", "guard": KNN},
        {"ignore": ["c"], "guard": KNN},
        {"guard": KNN | {"metric": "auc"}},
        {"guard": KNN | {"models": ["logistic"]}},
    ],
)
def test_a_changed_question_is_said_and_still_guarded(change):
    lake = Lake(waves(4000))
    lake.run(policy(random(0.2), guard=KNN))
    lake.add(waves(2000, 1))
    decision = lake.run(policy(random(0.2), **change))
    assert said(decision, "The policy has changed") and decision.impact.kind == "extrapolated"


def test_a_loss_that_an_edit_made_unknown_is_not_reported_as_none():
    lake = Lake(waves(4000))
    lake.run(policy(random(0.95), guard=KNN | {"enforce": False}))
    lake.add(waves(2000, 1))
    decision = lake.run(policy(random("max"), guard=KNN | {"metric": "auc", "max_loss": 0.001}))
    assert lake.hot[4000:].all()
    assert decision.impact.loss_bound > 0.001 and decision.impact.kind != "certified"


def test_a_refused_edit_leaves_the_baseline_as_it_was():
    lake = Lake(waves(3000))
    before = GuardState.from_bytes(lake.run(policy(random(0.1), guard=KNN)).state.to_bytes()).of_target("y")
    lake.add(waves(500, 1))
    assert lake.run(policy(random(0.1), guard=KNN, target="c")).refusal is not None
    after = GuardState.from_bytes(lake.state).of_target("y")
    assert after.certificate == before.certificate is not None
    assert (after.arrays["keys"] == before.arrays["keys"]).all()


def test_memory_holds_no_text_or_value_of_a_row():
    table = waves(3000)
    towns = np.where(table["a"].to_numpy() > 0, "Secretville", "Hiddenham")
    for target in (
        np.where(table["y"].to_numpy(), "confidential", "private"),
        table["b"].to_numpy().round() + 7e5,
    ):
        rows = with_column(with_column(table, "town", towns), "y", target)
        task = "classification" if target.dtype.kind == "U" else "regression"
        memory = Lake(rows).run(policy(random(0.1), guard=KNN, task=task)).state.to_bytes()
        with zipfile.ZipFile(io.BytesIO(memory)) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        secrets = [
            b"Secretville",
            b"confidential",
            b"700000",
            np.float32(7e5).tobytes(),
            np.float64(7e5).tobytes(),
        ]
        assert GuardState.from_bytes(memory).of_target("y").arrays and not [
            secret for secret in secrets if secret in content
        ]


def test_an_earlier_state_opens_and_a_later_or_damaged_one_is_named():
    def packed(header):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("memory.json", json.dumps(header))
        return buffer.getvalue()

    header = {"version": 1, "salt": 3, "certificate": {"terms": "ab", "kept": 0.1, "bound": 0.004}}
    header |= {"target": "y", "metric": "auc", "slopes": {"gbm": 0.02}, "forgotten": {"": 90.0}}
    target = TargetState(
        metric="auc", extrapolated=True, slopes={"gbm auc": 0.02}, certificate=Certificate("ab", 0.1, 0.004)
    )
    for version in (1, 2):
        found = GuardState.from_bytes(packed(header | {"version": version}))
        assert found == GuardState(3, forgotten={"": 90.0}, targets={"y": target})
    for later in ({"version": 4}, {"novel": 1}):
        with pytest.raises(RetentionError, match="later release"):
            GuardState.from_bytes(packed(header | later))
    with pytest.raises(RetentionError, match="damaged"):
        GuardState.from_bytes(packed(header)[:-30])
