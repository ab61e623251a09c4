"""The guard's entry point: a policy, a sample and the stored state go in, and a decision comes out."""

from dataclasses import dataclass, field, replace

import numpy as np

from retention_agent.features.matrix import Mask
from retention_agent.features.sparse import SparseEncoder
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
from retention_agent.guard.unread_columns import find_unread_columns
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
    """The loss has a bound within an enforced budget, so the default `max_fraction` does not apply."""
    refusal: str | None = None
    """Why the guard refuses the plan, and what would change that."""
    notes: tuple[str, ...] = ()


def decide(policy: Policy, sample: Sample, stored: GuardState) -> Decision:
    """Fits the policy's selectors on the sample, and with a target holds their loss to the budget."""
    data = EncodedSample.of(policy, sample, stored)
    state = after_restores(stored, data)
    notes = [] if state is stored else [messages.RESTORED]
    splits = make_splits(data, state)
    if sample.share < 1 and 0 < splits.selectable.sum() < _MIN_SAMPLED_ROWS:
        notes.append(messages.TOO_FEW_NEW_ROWS)
        splits = replace(splits, selectable=np.zeros_like(splits.selectable))
    notes += messages.unlabelled_files(data)

    if not SelectorPipeline.of(data, splits, state).has_work():
        idle = FittedPipeline(data.row_encoder, (), final=False)
        return Decision(
            sample.taken_by, np.zeros_like(sample.hot), sample.reserve, idle, None, notes=tuple(notes)
        )
    if policy.target or data.draws_fair_sample:
        data = data.with_sparse_features(splits.reserve)
    targets = [(replace(data, position=i), splits.for_labels(y)) for i, y in enumerate(data.labels)]
    unmeasured = [own for own, own_splits in targets if own_splits.test_labels is None]
    if targets and not unmeasured:
        decision = _decide_within_budget(targets, state)
    else:
        decision = _decide_unmeasured(SelectorPipeline.of(data, splits, state), splits, state, unmeasured)
    return replace(decision, notes=(*decision.notes, *notes))


def _decide_unmeasured(
    pipeline: SelectorPipeline, splits: Splits, state: GuardState, unmeasured: list[EncodedSample]
) -> Decision:
    """Runs the selectors as the policy sets them, where there is no target or one with too few labels."""
    policy, notes = pipeline.data.policy, []
    for position in (data.position for data in unmeasured):
        column = policy.target[position].column
        if pipeline.data.steps and policy.guard.enforce:
            raise policy.error(
                policy.target_key(position),
                f"too few different rows have a value of {column!r} to measure accuracy. "
                "Wait for more data, name another target, or set `guard.enforce: false`",
            )
        notes.append(f"Too few different rows have a value of {column!r} to measure accuracy.")
    return replace(_apply(pipeline, splits, state, pipeline.select({}), final=True), notes=tuple(notes))


def _decide_within_budget(targets: list[tuple[EncodedSample, Splits]], earlier: GuardState) -> Decision:
    budgets, state, setup_notes = _budgets(targets, earlier)
    pipeline, splits, guard = budgets[0].evaluator.pipeline, budgets[0].evaluator.splits, budgets[0].guard
    data, max_steps = pipeline.data, pipeline.steps_at_max()
    failed_before, unread = blocking_attempt(data, state), find_unread_columns(data)
    blocked = failed_before or unread.too_large or not all(budget.useful_models for budget in budgets)
    search = search_max(budgets, [] if blocked else max_steps)
    objection = messages.objection(budgets, search, failed_before)
    refusal = objection if guard.enforce else None

    selection = pipeline.select(search.chosen.fractions)
    # Where `max` found nothing safe, the rows get another chance once there are more of them.
    stalled = bool(max_steps) and not search.chosen.fractions and not pipeline.selectors_take(selection)
    final = refusal is None and not stalled
    decision = _apply(pipeline, splits, state, selection, final)
    staying = data.sample.hot & (selection.taken_by == KEPT)
    impact = measure_impact(budgets, search, staying, unread.names)

    if refusal or selection.is_empty:
        # A policy edit that changed no data must not cost the baseline, since it may well be taken back.
        state = replace(earlier, hot=data.count())
    else:
        state = decision.state or state
        for budget, outcome in zip(budgets, search.chosen.outcomes, strict=True):
            state = with_loss(state, budget, outcome, search.chosen.fractions)
    attempt = failed_before
    if attempt is None and not final and (refusal or not unread.too_large):
        attempt = record_attempt(data, data.sample.hot if refusal else staying, refused=bool(refusal))

    return replace(
        decision,
        state=replace(state, attempt=attempt),
        impact=impact,
        certified=objection is None and splits.certifiable and guard.enforce,
        refusal=refusal,
        notes=(
            *messages.biased_sample(pipeline, impact),
            *setup_notes,
            *messages.unread_columns(unread, bool(max_steps)),
            *messages.notes(budgets, search, failed_before, objection),
        ),
    )


def _budgets(
    targets: list[tuple[EncodedSample, Splits]], earlier: GuardState
) -> tuple[list[LossBudget], GuardState, list[str]]:
    """A budget for each target, on one pipeline, and the state without what policy edits outdate."""
    budgets, states, notes = list[LossBudget](), {}, []
    for data, splits in targets:
        data, leak_notes = exclude_leaking_columns(data, splits, earlier)
        state, edit_notes = after_policy_edits(earlier, data)
        pipeline = budgets[0].evaluator.pipeline if budgets else SelectorPipeline.of(data, splits, state)
        budgets.append(budget := LossBudget(Evaluator(data, pipeline, splits), state))
        states[budget.target.column] = budget.state
        notes += edit_notes + leak_notes
    return budgets, replace(earlier, targets=states), list(dict.fromkeys(notes))


def _apply(
    pipeline: SelectorPipeline, splits: Splits, state: GuardState, selection: Selection, final: bool
) -> Decision:
    """A selection as a decision without figures. Unless it is `final`, its rows do not count as judged."""
    data = pipeline.data
    judged = splits.selectable & (final and bool(data.steps))
    steps = pipeline.fitted_steps(selection) if data.sample.share < 1 else ()
    fair = data.draws_fair_sample
    encoder = data.row_encoder if fair else replace(data.row_encoder, sparse=SparseEncoder())
    return Decision(
        selection.taken_by,
        judged,
        splits.reserve,
        FittedPipeline(
            encoder, steps, bool(judged.any()), spares_unlabelled_files=fair and bool(data.labels)
        ),
        with_selection(state, pipeline, selection, judged, final),
        selection.columns,
        findings=measure_shift(
            data, data.sample.hot & (selection.taken_by == KEPT), pipeline.column_scores()
        ),
    )
