"""The guard's figures as the terminal and the HTML report show them, for results of any release."""

from collections.abc import Iterable

from retention_agent.ledger.impact import GuardedScore, Impact
from retention_agent.ledger.results import RunResult
from retention_agent.policy.labels import StepLabel
from retention_agent.report.wording import abridged, bounded_loss, points
from retention_agent.rules.steps import RULES

_LOSS_HEADERS = {
    "certified": "Loss, at most",
    "extrapolated": "Loss, extrapolated",
    "estimate": "Loss, estimated",
}


def targets(impact: Impact) -> tuple[Impact, ...]:
    """The figures for each target. A result of an earlier release has one, without a name."""
    return impact.targets or (impact,)


def checks(impact: Impact) -> tuple[GuardedScore, ...]:
    """Each guarded model in each metric. An earlier release had one metric, and kept these in `models`."""
    return impact.checks or tuple(
        GuardedScore(score.model, impact.metric, score.before, score.after, score.loss_bound)
        for score in impact.models
        if score.loss_bound is not None
    )


def bound_kind(impact: Impact) -> str:
    """The `kind` of a bound. An earlier release called it certified even where it went beyond a sample."""
    return (
        "extrapolated" if impact.kind == "certified" and impact.sampled and not impact.checks else impact.kind
    )


def loss_header(impact: Impact) -> str:
    return _LOSS_HEADERS[bound_kind(impact)]


def describe_loss(impact: Impact) -> str:
    """The highest loss of all checks, with how sure it is and its limit."""
    kind = bound_kind(impact)
    confidence = f", {impact.confidence:.0%} confidence" if kind == "certified" else ""
    return f"{bounded_loss(impact.loss_bound, kind)}{confidence} (the guard allows {points(impact.max_loss)})"


def describe_measurement(impact: Impact) -> str | None:
    """Completes "measured on". None for a small table, which has no test rows set aside."""
    rows = f"{impact.reserve_rows:,} of the guard's test rows"
    return {
        "certified": rows,
        "extrapolated": f"{rows}, with an estimate for the rows that no model here was trained on",
    }.get(bound_kind(impact))


def describe_shifts(impact: Impact) -> str | None:
    """How far the rows that stay mislead a reader about one target, if that was measured."""
    if impact.share_shift is None or impact.validation_shift is None:
        return None
    shares = "shares of its values move" if impact.task == "classification" else "share without a value moves"
    direction = "higher" if impact.validation_shift > 0 else "lower"
    return (
        f"the {shares} by up to {points(impact.share_shift)} points, and a validation on the rows that stay "
        f"scores {points(abs(impact.validation_shift))} points {direction} than the truth"
    )


def describe_unread(impact: Impact) -> str | None:
    return f"{abridged(impact.unread, 8)}, which no guarded model can read" if impact.unread else None


def selectors_among(labels: Iterable[str]) -> set[str]:
    """The selectors that these step labels name, without rules and exact duplicates."""
    steps = map(StepLabel.parse, labels)
    return {step.selector for step in steps if step.number and not step.is_duplicates} - set(RULES)


def keeps_fair_sample(result: RunResult) -> bool:
    """Whether each step that takes rows gives every row the same chance. A rule does not."""
    steps = (StepLabel.parse(step.step) for step in result.steps if step.rows)
    fair = bool(result.impact and result.impact.fair_sample)
    return all(step.selector == "balanced" or (fair and selectors_among([str(step)])) for step in steps)


def bias_warning(result: RunResult) -> str | None:
    """The guard's note on a biased selection, which is shown before all else."""
    return result.notes[0] if result.notes and result.impact and result.impact.is_biased else None


def other_notes(result: RunResult) -> list[str]:
    """The notes that neither the reason nor the bias warning has shown already."""
    shown = f"{result.reason or ''} {bias_warning(result) or ''}"
    return [note for note in result.notes if note not in shown]
