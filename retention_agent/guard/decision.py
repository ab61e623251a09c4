"""The guard's entry point: a policy, a sample and the stored state go in, and a decision comes out."""

from dataclasses import dataclass, field, replace

import numpy as np

from retention_agent.features.matrix import Mask
from retention_agent.guard import messages
from retention_agent.guard.budget import LossBudget
from retention_agent.guard.distribution_shift import measure_shift
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.fitted_pipeline import FittedPipeline
from retention_agent.guard.impact import measure_impact
from retention_agent.guard.leakage import exclude_leaking_columns
from retention_agent.guard.pipeline import Selection, SelectorPipeline
from retention_agent.guard.retry import blocking_attempt, record_attempt
from retention_agent.guard.sample import KEPT, Sample, StepIndices
from retention_agent.guard.search import search_max
from retention_agent.guard.splits import Splits, make_splits
from retention_agent.guard.state import GuardState
from retention_agent.guard.state_update import after_policy_edits, after_restores, with_loss, with_selection
from retention_agent.ledger.impact import Findings, Impact
from retention_agent.policy.model import Policy

_MIN_SAMPLED_ROWS = 100
"""Fewer rows than this can't set a threshold for the rest of the source."""


@dataclass(frozen=True)
class Decision:
    """What the selectors take, and the guard's verdict on it. Arrays have a value for each sampled row."""

    taken_by: StepIndices
    judged: Mask
    """Rows that no later run may judge again."""
    reserve: Mask
    """The whole reserve from now on."""
    fitted: FittedPipeline
    """Applies the decision to the rows outside the sample."""
    state: GuardState | None
    """What the ledger stores for the next run; None if that is unchanged."""
    columns: dict[str, int] = field(default_factory=dict)
    """The columns that selectors forget, each with its step."""
    impact: Impact | None = None
    findings: Findings | None = None
    certified: bool = False
    """The loss is certified to be within an enforced budget, so the default `max_fraction` does not apply."""
    refusal: str | None = None
    """Why the guard refuses the plan, and what would change that."""
    notes: tuple[str, ...] = ()


def decide(policy: Policy, sample: Sample, stored: GuardState) -> Decision:
    """Fits the policy's selectors on the sample, and with a target holds their loss to the budget."""
    # The task stays as first inferred, though the rows that are left might suggest another.
    data = EncodedSample.of(policy, sample, stored.task if stored.target == policy.target else None)
    state = after_restores(stored, data)
    notes = [] if state is stored else [messages.RESTORED]
    splits = make_splits(data, state)
    if sample.share < 1 and 0 < splits.selectable.sum() < _MIN_SAMPLED_ROWS:
        notes.append(messages.TOO_FEW_NEW_ROWS)
        splits = replace(splits, selectable=np.zeros_like(splits.selectable))

    pipeline = SelectorPipeline.of(data, splits, state)
    if not pipeline.has_work():
        idle = FittedPipeline(data.encoder, None, (), final=False)
        decision = Decision(sample.taken_by, np.zeros_like(sample.hot), sample.reserve, idle, None)
    elif splits.test_labels is None:
        decision = _decide_unmeasured(pipeline, splits, state)
    else:
        decision = _decide_within_budget(data, splits, state)
    return replace(decision, notes=(*notes, *decision.notes))


def _decide_unmeasured(pipeline: SelectorPipeline, splits: Splits, state: GuardState) -> Decision:
    """Runs the selectors as the policy sets them, where there are no labels to measure accuracy on."""
    policy = pipeline.data.policy
    if policy.target and pipeline.data.steps and policy.guard.enforce:
        raise policy.error(
            "target",
            f"too few different rows have a value of {policy.target!r} to "
            "measure accuracy. Wait for more data, name another target, or set `guard.enforce: false`",
        )
    decision = _apply(pipeline, splits, state, pipeline.select({}), final=True)
    return replace(decision, notes=(messages.too_few_labels(policy.target),) if policy.target else ())


def _decide_within_budget(data: EncodedSample, splits: Splits, earlier: GuardState) -> Decision:
    guard = data.policy.guard
    data, leak_notes = exclude_leaking_columns(data, splits, earlier)
    state, edit_notes = after_policy_edits(earlier, data)
    pipeline = SelectorPipeline.of(data, splits, state)
    budget = LossBudget(Evaluator(pipeline, splits), state)

    failed_before, max_steps = blocking_attempt(data, state), pipeline.steps_at_max()
    search = search_max(budget, [] if budget.useless_models or failed_before else max_steps)
    objection = messages.objection(budget, search, failed_before)
    refusal = objection if guard.enforce else None

    selection = pipeline.select(search.chosen.fractions)
    # Where `max` found nothing safe, the rows get another chance once there are more of them.
    stalled = bool(max_steps) and not search.chosen.fractions and not pipeline.selectors_take(selection)
    final = refusal is None and not stalled
    decision = _apply(pipeline, splits, state, selection, final)
    staying = data.sample.hot & (selection.taken_by == KEPT)
    impact = measure_impact(budget, search, staying)

    if refusal or selection.is_empty:
        # A policy edit that changed no data must not cost the baseline, since it may well be taken back.
        state = replace(earlier, hot=data.count())
    else:
        state = with_loss(decision.state or state, budget, search.chosen)
    attempt = failed_before
    if attempt is None and not final:
        attempt = record_attempt(data, data.sample.hot if refusal else staying, refused=bool(refusal))

    passed = search.chosen.violation is None and not budget.useless_models and refusal is None
    return replace(
        decision,
        state=replace(state, attempt=attempt),
        impact=impact,
        certified=passed and splits.certifiable and guard.enforce,
        refusal=refusal,
        notes=(*edit_notes, *leak_notes, *messages.notes(budget, search, failed_before, objection)),
    )


def _apply(
    pipeline: SelectorPipeline, splits: Splits, state: GuardState, selection: Selection, final: bool
) -> Decision:
    """A selection as a decision without figures. Unless it is `final`, its rows do not count as judged."""
    data = pipeline.data
    judged = splits.selectable & (final and bool(data.steps))
    target = (data.policy.target, data.label_encoder) if data.policy.target and data.label_encoder else None
    stages = pipeline.fitted_steps(selection) if data.sample.share < 1 else ()
    return Decision(
        selection.taken_by,
        judged,
        splits.reserve,
        FittedPipeline(data.encoder, target, stages, final=bool(judged.any())),
        with_selection(state, pipeline, selection, judged, final),
        selection.columns,
        findings=measure_shift(
            data, data.sample.hot & (selection.taken_by == KEPT), pipeline.column_scores()
        ),
    )
