"""How the guard's stored state changes: after restores and policy edits, and with a new decision."""

from collections import Counter
from dataclasses import replace

import numpy as np

from retention_agent.features.matrix import Mask
from retention_agent.guard import messages
from retention_agent.guard.baseline import store_baselines
from retention_agent.guard.budget import LossBudget, Outcome
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.pipeline import Fractions, Selection, SelectorPipeline
from retention_agent.guard.sample import KEPT
from retention_agent.guard.state import Certificate, GuardState, settings_digest


def after_restores(state: GuardState, data: EncodedSample) -> GuardState:
    """Lowers the counts of forgotten rows if there are more seen rows now than the last run left."""
    sample = data.sample
    restored = min(data.count(sample.seen) - state.hot, data.count(sample.seen & sample.eligible))
    if not state.rows_forgotten or restored <= (0 if sample.share == 1 else 0.05 * state.hot):
        return state
    share_left = max(1 - restored / state.rows_forgotten, 0)
    if share_left < 0.02:
        targets = {column: target.without_baseline() for column, target in state.targets.items()}
        return replace(state, forgotten={}, judged=0.0, targets=targets)
    forgotten = {key: count * share_left for key, count in state.forgotten.items()}
    return replace(state, forgotten=forgotten, judged=state.judged * share_left)


def after_policy_edits(state: GuardState, data: EncodedSample) -> tuple[GuardState, list[str]]:
    """Drops the baseline or the measured losses if the policy now asks for others, with a note on that."""
    policy, target = data.policy, data.target
    assert target is not None and data.label_encoder is not None
    others = (other.column for other in policy.target if other is not target)
    task, hidden = (
        data.label_encoder.task,
        sorted({*policy.ignore, *target.ignore, *others, *data.leaking_columns}),
    )
    question = settings_digest(target.column, task, hidden, policy.guard.split.model_dump())
    changed, own = None, state.of_target(target.column)
    if own.question != question:
        changed, own = "the target, task, inputs or split", own.without_baseline()
    elif own.metric != data.metric_key:
        changed, own = "the metric", own.without_losses()
    elif own.models and set(policy.guard.models) - set(own.models):
        changed, own = "the models", own.without_losses()
    notes = (
        [messages.baseline_reset(changed if state.targets else None)]
        if changed and state.rows_forgotten
        else []
    )
    own = replace(
        own, task=task, question=question, metric=data.metric_key, giveaways=list(data.leaking_columns)
    )
    return state.with_target(target.column, own), notes


def with_selection(
    state: GuardState, pipeline: SelectorPipeline, selection: Selection, judged: Mask, final: bool
) -> GuardState:
    """Adds the rows that a selection takes to the counts, and if it is `final` its choice of columns."""
    data = pipeline.data
    if selection.is_empty:
        return replace(state, hot=data.count())
    chosen = {
        pipeline.step_digest(step): [name for name, by in selection.columns.items() if by == position]
        for position, step in data.steps.items()
        if step.axis != "rows" and final and pipeline.earlier_choice(step) is None
    }
    reassigned = {name for names in chosen.values() for name in names}
    earlier = {
        key: [name for name in names if name not in reassigned] for key, names in state.columns.items()
    }
    # Exact repeats teach nothing, so the baseline needs no allowance for them.
    counted = ~data.taken_by_rules & ~data.taken_as_duplicates
    taken = data.count_by_class(np.isin(selection.taken_by, list(data.steps)) & counted)
    return replace(
        state,
        hot=data.count(data.sample.hot & (selection.taken_by == KEPT)),
        judged=state.judged + data.count(judged & counted),
        forgotten=dict(Counter(state.forgotten) + Counter(taken)),
        columns=earlier | chosen,
    )


def with_loss(state: GuardState, budget: LossBudget, outcome: Outcome, fractions: Fractions) -> GuardState:
    """Records an applied outcome's loss bound, the new baseline, and any certificate that it earns."""
    evaluator, own = budget.evaluator, budget.state
    if outcome.takes:
        own = replace(own, spent=outcome.bound, extrapolated=outcome.extrapolated, slopes=budget.slopes)
        if (share := evaluator.pipeline.fair_share(fractions)) is not None:
            own = replace(own, fair_shares={budget.terms: share})
    if evaluator.splits.certifiable:
        if own.spent is not None and (outcome.takes or evaluator.after_rules != evaluator.everything):
            own = store_baselines(own, evaluator, budget.baselines)
        kept = 1 - state.rows_forgotten / max(state.judged, 1)
        earns = outcome.takes and outcome.violation is None and not outcome.within_certificate
        if earns and (budget.certificate is None or kept < budget.certificate.kept):
            own = replace(own, certificate=Certificate(budget.terms, kept, outcome.bound))
    return state.with_target(budget.target.column, own)
