"""One decision: what is taken, and what the guard says of it."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from retention_agent.errors import UsageError
from retention_agent.guard.sample import KEPT
from tests.guard.lake import Lake, Rule, policy, waves

LOOSE = {"max_loss": 0.03}
"""With this budget 2,500 rows are enough for a bound, which keeps the tests quick."""
KNN = LOOSE | {"models": ["knn"]}


def random(fraction):
    return {"selector": "random", "fraction": fraction}


def said(decision, words):
    return any(words in note for note in decision.notes)


def with_column(table, name, values):
    return pa.table(table.to_pydict() | {name: values})


def test_auto_forgets_most_rows_and_shows_the_curve():
    lake = Lake(waves(6000))
    decision = lake.run(policy(guard=LOOSE))
    impact = decision.impact
    assert lake.hot.mean() < 0.2
    assert (decision.certified, impact.kind) == (True, "certified")
    assert impact.before - impact.after <= impact.loss_bound <= 0.03
    assert impact.after > impact.random
    assert not lake.hot[lake.reserve].all()
    assert [point.kept for point in impact.curve] == sorted({point.kept for point in impact.curve})[::-1]
    assert sum(point.random is not None for point in impact.curve) >= 4
    assert [model.model for model in impact.models] == ["gbm", "logistic", "knn"]
    assert np.sum(impact.confusion_after) == impact.reserve_rows
    assert np.sum(decision.findings.map_kept) == lake.hot.sum()
    assert max(decision.findings.column_scores, key=decision.findings.column_scores.get) == "b"
    assert (lake.run(policy(guard=LOOSE)).taken_by == KEPT).all()


@pytest.mark.slow
def test_the_reserve_has_no_say_in_what_else_is_taken():
    table, step = waves(3000), {"selector": "coreset", "fraction": 0.8}
    first = Lake(table).run(policy(step, guard=KNN))
    flipped = with_column(table, "y", table["y"].to_numpy() ^ first.reserve)
    second = Lake(flipped).run(policy(step, guard=KNN))
    assert (second.reserve == first.reserve).all()
    assert (second.taken_by == first.taken_by)[~first.reserve].all()


@pytest.mark.parametrize(("rows", "action"), [(3001, "archive"), (3001, "delete"), (301, "archive")])
def test_each_step_takes_exactly_its_fraction_of_what_reaches_it(rows, action):
    ordered = np.where(np.arange(rows) < 101, 0, KEPT)
    steps = Rule(selector="where"), random(0.25), {"selector": "pca", "axis": "rows", "fraction": 0.1}
    decision = Lake(waves(rows)).run(policy(*steps, guard=KNN, action=action), taken_by=ordered)
    first = (rows - 101) // 4
    assert np.bincount(decision.taken_by + 1)[1:].tolist() == [
        101,
        first,
        int((rows - 101 - first) / 10 + 0.5),
    ]
    assert action == "archive" or (decision.taken_by[decision.reserve] == KEPT).all()


def test_a_plan_over_budget_is_refused_unless_the_guard_only_reports():
    refused = Lake(waves(3000)).run(policy(random(0.99), guard=KNN))
    assert "points of accuracy (model: knn), over your limit of 3" in refused.refusal
    assert not refused.certified and not refused.judged.any()
    reported = Lake(waves(3000)).run(policy(random(0.99), guard=KNN | {"enforce": False}))
    assert reported.refusal is None and not reported.certified
    assert reported.impact.loss_bound == refused.impact.loss_bound > 0.03


def test_all_guarded_models_must_pass():
    assert Lake(waves(3000)).run(policy(random(0.9), guard=LOOSE | {"models": ["logistic"]})).certified
    both = Lake(waves(3000)).run(policy(random(0.9), guard=LOOSE | {"models": ["logistic", "knn"]}))
    assert "(model: knn)" in both.refusal and both.impact.model == "knn"


def test_a_rule_is_reported_but_spends_no_budget():
    table = waves(3000)
    ordered = np.where(table["a"].to_numpy() > 0, 0, KEPT)
    decision = Lake(table).run(policy(Rule(selector="where"), guard=KNN), taken_by=ordered)
    assert decision.impact.before - decision.impact.after > 0.05
    assert (decision.refusal, decision.impact.loss_bound) == (None, 0)
    repeats = Lake(table).run(policy({"selector": "duplicates"}, guard=KNN), taken_by=ordered)
    assert repeats.refusal is not None


def test_a_meaningless_target_is_refused():
    for rows in (400, 3000):
        table = with_column(waves(rows), "y", np.random.default_rng(5).integers(2, size=rows))
        decision = Lake(table).run(policy(guard=LOOSE))
        assert "no better than a constant guess" in decision.refusal
        assert (decision.taken_by == KEPT).all()


@pytest.mark.slow
def test_a_rare_class_is_kept_whole_by_max_and_shields_itself_from_a_fraction():
    table = waves(6000, noise=0)
    rare = (table["c"].to_numpy() > 1.72) & (table["d"].to_numpy() > 1.72)
    table = with_column(table, "y", np.where(rare, 2, table["y"].to_numpy()))
    lake = Lake(table)
    assert said(lake.run(policy(random("max"), guard=LOOSE)), "kept whole: '2'")
    assert lake.hot[rare].all() and lake.hot.mean() < 0.7


def test_harm_to_one_class_refuses_a_plan_that_accuracy_would_pass():
    table = waves(9000, noise=0)
    rare = np.abs(table["a"].to_numpy() * table["b"].to_numpy()) > 3.2
    table = with_column(table, "y", np.where(rare, 2, table["y"].to_numpy()))
    decision = Lake(table).run(policy(random(0.95), guard={"max_loss": 0.2, "models": ["knn"]}))
    assert "F1 of class '2'" in decision.refusal


def test_tripled_rows_do_not_flatter_the_score_or_the_bound():
    table, guarded = waves(2500, noise=0.2), policy(random(0.3), guard=KNN)
    once, thrice = (Lake(rows).run(guarded).impact for rows in (table, pa.concat_tables([table] * 3)))
    assert thrice.before < once.before + 0.02
    assert thrice.loss_bound - (thrice.before - thrice.after) > 0.015


def test_a_column_that_gives_the_target_away_is_done_without():
    table = waves(3000)
    leaky = with_column(table, "minutes", table["y"].to_numpy() * 20 + np.random.default_rng(9).random(3000))
    plain, lake = Lake(table), Lake(leaky)
    plain.run(policy(random("max"), guard=LOOSE))
    decision = lake.run(policy(random("max"), guard=LOOSE))
    assert said(decision, "'minutes' gives 'y' away")
    assert decision.impact.before < 0.98 and lake.hot.mean() > 0.3 * plain.hot.mean() > 0.02


def test_a_target_that_one_column_alone_explains_is_still_guarded():
    table = waves(3000)
    decision = Lake(with_column(table, "y", table["a"].to_numpy() > 0)).run(policy(random(0.5), guard=LOOSE))
    assert decision.certified and decision.impact.after > 0.98
    assert said(decision, "the other columns say nothing")


def test_max_leaves_every_file_a_share():
    table = waves(4000)
    easy = np.abs(table["b"].to_numpy()) > 1.6
    lake = Lake(table.filter(easy))
    lake.add(table.filter(~easy))
    lake.run(policy({"selector": "interior", "fraction": "max"}, guard={"max_loss": 0.2}))
    assert lake.hot.mean() < 0.8
    assert lake.hot[lake.file == 0].mean() >= lake.hot.mean() / 3.1


def test_max_finds_the_useless_columns():
    decision = Lake(waves(3000)).run(policy({"selector": "lasso", "fraction": "max"}, guard=KNN))
    assert set(decision.columns) == {"c", "d"}
    assert decision.certified and decision.impact.after > decision.impact.before


def test_a_small_table_gets_an_estimate_and_stays_under_the_default_limit():
    lake = Lake(waves(300))
    decision = lake.run(policy(random("max"), guard={"max_loss": 0.3, "models": ["knn"]}))
    assert (decision.impact.kind, decision.certified, decision.reserve.any()) == ("estimate", False, False)
    assert 0.5 < lake.hot.mean() < 1
    assert Lake(waves(300)).run(policy(random(0.9), guard=KNN)).refusal is not None


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1_macro", "auc", "r2"])
@pytest.mark.slow
def test_every_metric_guards(metric):
    table = waves(3000)
    if metric == "r2":
        table = with_column(table, "y", table["b"].to_numpy() * np.sin(table["a"].to_numpy()))
    gentle, harsh = (Lake(table).run(policy(random(f), guard=KNN | {"metric": metric})) for f in (0.1, 0.98))
    assert gentle.certified and gentle.impact.metric == metric
    assert harsh.refusal is not None


def test_a_group_split_gives_no_credit_for_memorising_groups():
    rng = np.random.default_rng(0)
    patient = np.arange(6000) // 20
    table = pa.table({"patient": patient, "height": rng.random(300)[patient], "b": rng.random(6000)})
    table = with_column(table, "y", rng.integers(2, size=300)[patient] ^ (rng.random(6000) < 0.1))
    assert Lake(table).run(policy(random(0.1), guard=LOOSE)).impact.before > 0.8
    grouped = Lake(table).run(policy(random(0.1), guard=LOOSE | {"split": {"group": "patient"}}))
    assert "constant guess" in grouped.refusal


def test_with_a_time_split_the_newest_rows_wait_until_newer_ones_come():
    timed, lake = policy(random("max"), guard=KNN | {"split": {"time": "t"}}, ignore=["t"]), Lake()
    for batch in range(2):
        lake.add(with_column(waves(4000, batch), "t", np.arange(4000) // 10 + 400 * batch))
        lake.run(timed)
        newest = np.flatnonzero(lake.reserve)[0]
        assert lake.reserve[newest:].all() and lake.hot[newest:].all()
        assert (lake.run(timed).taken_by == KEPT).all()
    assert not lake.hot[3200:4000].all()


def test_a_sampled_decision_applies_to_the_other_rows_and_allows_for_them():
    lake = Lake(waves(30_000))
    decision = lake.run(policy({"selector": "coreset", "fraction": 0.8}, guard={"max_loss": 0.05}), share=0.1)
    assert abs(lake.hot.mean() - 0.2) < 0.03 and lake.judged.all()
    assert decision.impact.sampled and said(decision, "10.00% of the rows")
    arguments = waves(500, 9), np.full(500, KEPT, np.int16), 1
    copy = pickle.loads(pickle.dumps(decision.fitted))
    assert (copy.apply(*arguments) == decision.fitted.apply(*arguments)).all()
    steep = Lake(waves(30_000)).run(policy(random(0.9), guard=KNN), share=0.1)
    assert "not sampled" in steep.refusal


def test_without_a_target_there_are_findings_but_no_impact():
    step = {"selector": "pca", "axis": "rows", "fraction": 0.3}
    decision = Lake(waves(1000)).run(policy(step, target=None))
    assert (decision.taken_by == 0).sum() == 300
    assert decision.impact is None and not decision.reserve.any() and not decision.certified
    assert max(decision.findings.shifts.values()) > 0.05


def test_rows_without_a_label_stay():
    table = waves(3000)
    unlabelled = np.arange(3000) % 5 == 0
    lake = Lake(with_column(table, "y", pa.array(table["y"].to_numpy(), mask=unlabelled)))
    lake.run(policy(random(0.2), guard=KNN))
    assert lake.hot[unlabelled].all() and not lake.hot.all() and not lake.reserve[unlabelled].any()


@pytest.mark.parametrize(
    ("keys", "where"),
    [
        ({"guard": {"metric": "r2"}}, "guard.metric"),
        ({"guard": {"split": {"group": "one"}}}, "guard.split.group"),
        ({"guard": {"split": {"time": "one"}}}, "guard.split.time"),
        ({"target": "none"}, "target"),
        ({"target": "one", "task": "regression"}, "target"),
        ({"ignore": ["a", "b", "c", "d", "one", "none"]}, "forget.0"),
    ],
)
def test_a_policy_that_cannot_work_says_where(keys, where):
    table = with_column(with_column(waves(100), "one", ["x"] * 100), "none", [None] * 100)
    with pytest.raises(UsageError, match=f"policy.yaml:1: {where}: "):
        Lake(table).run(policy({"selector": "coreset", "fraction": 0.5}, **keys))


@pytest.mark.parametrize("rows", [3, 8, 30])
@pytest.mark.parametrize("fraction", [0.5, "max"])
@pytest.mark.slow
def test_a_tiny_table_is_left_alone_with_a_reason(rows, fraction):
    lake = Lake(waves(rows, noise=0.5))
    decision = lake.run(policy({"selector": "coreset", "fraction": fraction}))
    assert lake.hot.all() and (decision.refusal or decision.notes)
