"""How the guard's stored state changes: after restores and policy edits, and with a new decision."""

from collections import Counter
from dataclasses import replace

import numpy as np

from retention_agent.features.matrix import Mask
from retention_agent.guard import messages
from retention_agent.guard.baseline import store_baselines
from retention_agent.guard.budget import Candidate, LossBudget
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.pipeline import Selection, SelectorPipeline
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
        return replace(state.without_baseline(), forgotten={}, judged=0.0)
    forgotten = {key: count * share_left for key, count in state.forgotten.items()}
    return replace(state, forgotten=forgotten, judged=state.judged * share_left)


def after_policy_edits(state: GuardState, data: EncodedSample) -> tuple[GuardState, list[str]]:
    """Drops the baseline or the measured losses if the policy now asks for others, with a note on that."""
    policy = data.policy
    assert data.label_encoder is not None
    task, hidden = data.label_encoder.task, sorted({*policy.ignore, *data.leaking_columns})
    question = settings_digest(policy.target, task, hidden, policy.guard.split.model_dump())
    changed, valid = None, state
    if state.question != question:
        changed, valid = "the target, task, inputs or split", state.without_baseline()
    elif state.metric != data.metric:
        changed, valid = "the metric", state.without_losses()
    elif state.models and set(policy.guard.models) - set(state.models):
        changed, valid = "the models", state.without_losses()
    notes = [messages.baseline_reset(changed if state.question else None)]
    valid = replace(
        valid,
        target=policy.target,
        task=task,
        question=question,
        metric=data.metric,
        giveaways=list(data.leaking_columns),
    )
    return valid, notes if changed and state.rows_forgotten else []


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


def with_loss(state: GuardState, budget: LossBudget, chosen: Candidate) -> GuardState:
    """Records the loss bound of an applied candidate, the new baseline, and the certificate that it earns."""
    evaluator, bound = budget.evaluator, max(chosen.bounds.values())
    selectors_took = chosen.subset != evaluator.after_rules
    if selectors_took:
        state = replace(state, spent=bound, slopes=budget.slopes)
    if not evaluator.splits.certifiable:
        return state
    if state.spent is not None and (selectors_took or evaluator.after_rules != evaluator.everything):
        state = store_baselines(state, evaluator, budget.baselines)
    if selectors_took and chosen.violation is None and not chosen.within_certificate:
        kept = 1 - state.rows_forgotten / max(state.judged, 1)
        if budget.certificate is None or kept < budget.certificate.kept:
            state = replace(state, certificate=Certificate(budget.terms, kept, bound))
    return state
