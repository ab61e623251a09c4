"""The guard's figures, in the terminal and in HTML, claim no more than was measured."""

from dataclasses import replace

import pytest

from retention_agent.ledger.impact import GuardedScore
from retention_agent.ledger.results import StepTotal
from retention_agent.report.terminal import print_result
from tests.report.test_html import IMPACT, RESULT, Page, page
from tests.site import orders

LATE = replace(
    IMPACT,
    target="late",
    checks=(
        GuardedScore("gbm", "accuracy", 0.9, 0.895, 0.006),
        GuardedScore("logistic", "auc", 0.77, 0.7654, 0.008),
    ),
    share_shift=0.0012,
    validation_shift=-0.0034,
    unread=("photo",),
)
DELAY = replace(LATE, target="delay", max_loss=0.05, loss_bound=0.0321)
BALANCED = replace(
    RESULT, impact=replace(LATE, targets=(LATE, DELAY)), steps=(StepTotal("1:balanced", 1, 900),)
)


@pytest.fixture(params=["terminal", "html"])
def shown(request, capsys):
    def terminal(result):
        print_result(result)
        return capsys.readouterr().out

    return terminal if request.param == "terminal" else lambda result: page(result).text


def test_each_target_and_check_stands_beside_its_own_limit(shown):
    text = shown(BALANCED)
    assert "at most 0.80 points, 95% confidence (the guard allows 1.00)" in text
    assert "at most 3.21 points, 95% confidence (the guard allows 5.00)" in text
    for said in ("delay", "AUC", "76.54", "0.12 points", "0.34 points lower", "photo"):
        assert said in text
    assert "not a fair sample" not in text


@pytest.mark.parametrize("impact", [replace(LATE, kind="extrapolated"), replace(IMPACT, sampled=True)])
def test_an_extrapolated_loss_is_not_worded_as_sure(shown, impact):
    text = shown(replace(BALANCED, impact=impact))
    assert "about 0.80 points, extrapolated" in text
    assert not any(word in text for word in ("at most", "confidence", "certified"))


def test_a_result_of_an_earlier_release_shows_its_one_metric(shown):
    text = shown(RESULT)
    assert "at most 0.80 points" in text and "Loss, at most" in text and "89.50" in text


@pytest.mark.slow
def test_a_coreset_plan_starts_with_its_bias(site):
    site.hot.write("a.csv", orders(400))
    steps = [{"selector": "coreset", "fraction": 0.7}]
    site.policy(steps, target="late", guard={"enforce": False}, protect={"files": "none"})
    (note,) = (note for note in site("plan")["notes"] if "not a fair sample" in note)
    out = site.command("report", "--html", site.root / "page.html").out
    assert out.splitlines()[0] == note and out.count("not a fair sample") == 1
    text = Page((site.root / "page.html").read_text()).text
    assert text.index("not a fair sample") < text.index("Planned") and text.count("not a fair sample") == 1
    assert "Counts and averages need" in text


@pytest.mark.slow
def test_status_and_history_hold_each_target_to_its_own_limit(site):
    site.hot.write("a.csv", orders(400))
    steps, limits = [{"selector": "balanced", "fraction": 0.8}], {"late": 0.9, "distance": 0.3}
    targets = [{"column": name, "max_loss": limit} for name, limit in limits.items()]
    site.policy(steps, target=targets, guard={"enforce": False})
    assert [one["loss_bound"] for one in site("status")["targets"]] == [None, None]
    losses = {one["target"]: one["loss_bound"] for one in site("run")["impact"]["targets"]}
    assert min(losses.values()) > 0 and site("report")["fair_sample"]
    site("restore", "--where", "id < 20")
    # Whichever limit is tightened makes its target the nearest.
    for target in targets:
        site.policy(steps, target=[one | {"max_loss": 0.0001} if one is target else one for one in targets])
        status = site("status")
        assert {one["target"]: one["loss_bound"] for one in status["targets"]} == losses
        assert (status["loss_bound"], status["max_loss"]) == (losses[target["column"]], 0.0001)
    assert [past["loss_kind"] for past in site("report")["history"]] == ["estimate"] * 2
    for command in ("status", "report"):
        out = site.command(command).out
        assert "an estimate" in out and "at most" not in out
