"""A sample in, a decision out."""

from collections import Counter
from dataclasses import replace

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Mask
from retention_agent.guard.baseline import with_baselines
from retention_agent.guard.dataset import LearningData
from retention_agent.guard.decision import rule
from retention_agent.guard.distribution_shift import find
from retention_agent.guard.evaluator import applied_chain
from retention_agent.guard.fitted_pipeline import FittedPipeline
from retention_agent.guard.impact import describe
from retention_agent.guard.interface import KEPT, Decision, Sample
from retention_agent.guard.pipeline import Fractions, Selection, SelectorPipeline, remembered, step_key
from retention_agent.guard.retry import attempt_on
from retention_agent.guard.splits import Splits, make_splits
from retention_agent.guard.state import Certificate, GuardState
from retention_agent.policy.model import Policy

_FEWEST_SAMPLED = 100
"""Fewer rows than this can't set a threshold for the rest of the source."""


def decide(policy: Policy, sample: Sample, memory: bytes | None) -> Decision:
    """`memory` is that of the last decision that was applied, was refused or took nothing."""
    recalled = GuardState(policy.seed) if memory is None else GuardState.from_bytes(memory)
    problem = LearningData.of(policy, sample, recalled).after_restores()
    notes = []
    if problem.memory is not recalled:
        notes.append("Restored rows are judged afresh, and count towards the baseline again.")
    layout = make_splits(problem)
    if sample.share < 1 and 0 < layout.open.sum() < _FEWEST_SAMPLED:
        notes.append(
            "The rows not yet judged are too small a part of the source. They wait until more arrive."
        )
        layout = replace(layout, open=np.zeros_like(layout.open))
    if not _has_work(problem, layout):
        judge = FittedPipeline(problem.encoder, None, (), final=False)
        nothing = np.zeros_like(sample.hot)
        return Decision(sample.taken_by, nothing, sample.reserve, judge, notes=tuple(notes), memory=memory)
    decision = _unguarded(problem, layout) if layout.truth is None else _guarded(problem, layout)
    return replace(decision, notes=(*notes, *decision.notes))


def _has_work(problem: LearningData, layout: Splits) -> bool:
    sample, steps = problem.sample, problem.steps.values()
    undecided = any(step.axis != "rows" and remembered(problem, step) is None for step in steps)
    ordered = (sample.taken_by != KEPT).any() or bool(sample.ordered_columns)
    return bool(undecided or ordered or not steps or layout.open.any())


def _unguarded(problem: LearningData, layout: Splits) -> Decision:
    policy, notes = problem.policy, []
    if policy.target is not None:
        if problem.steps and policy.guard.enforce:
            raise UsageError(
                f"{policy.where('target')}: too few different rows have a value of {policy.target!r} to "
                "measure accuracy. Wait for more data, name another target, or set `guard.enforce: false`"
            )
        notes.append(f"Too few different rows have a value of {policy.target!r} to measure accuracy.")
    decision, memory = _carry_out(applied_chain(problem, layout), layout, {}, final=True)
    return replace(decision, notes=tuple(notes), memory=memory.to_bytes())


def _guarded(given: LearningData, layout: Splits) -> Decision:
    ruling = rule(given, layout)
    budget, chosen = ruling.budget, ruling.found.chosen
    exam, problem = budget.exam, budget.exam.problem
    sample, selecting = problem.sample, chosen.kept.key != exam.after_rules.key
    # Where `max` found nothing safe, the rows get another chance once there are more of them.
    final = ruling.refusal is None and (not ruling.stalled or _learned_anything(exam.chain))
    decision, memory = _carry_out(exam.chain, layout, chosen.fractions, final)
    left = sample.hot & (decision.taken_by == KEPT)
    impact = describe(budget, ruling.found, left)
    if ruling.refusal is not None or not (decision.columns or (decision.taken_by != KEPT).any()):
        # An edit that changed nothing must not cost the baseline, since it may well be taken back.
        memory = replace(given.memory, hot=problem.count())
    elif selecting or exam.after_rules.key != exam.everything.key:
        if selecting:
            memory = replace(memory, spent=impact.loss_bound, slopes=budget.slopes)
        if layout.certified and memory.spent is not None:
            memory = with_baselines(memory, exam, budget.baselines)
        if layout.certified and selecting and chosen.failure is None and not chosen.precedented:
            kept = 1 - sum(memory.forgotten.values()) / max(memory.judged, 1)
            if budget.certificate is None or kept < budget.certificate.kept:
                memory = replace(memory, certificate=Certificate(budget.terms, kept, impact.loss_bound))
    attempt = ruling.waiting
    if attempt is None and not final:
        refused = ruling.refusal is not None
        attempt = attempt_on(problem, sample.hot if refused else left, refused)
    passed = chosen.failure is None and not budget.unlearnt
    return replace(
        decision,
        impact=impact,
        vouched=layout.certified and budget.guard.enforce and passed and ruling.refusal is None,
        refusal=ruling.refusal,
        notes=ruling.notes,
        memory=replace(memory, attempt=attempt).to_bytes(),
    )


def _learned_anything(chain: SelectorPipeline) -> bool:
    selection = chain.select({})
    return bool(selection.columns) or bool(np.isin(selection.taken_by, list(chain.problem.steps)).any())


def _carry_out(
    chain: SelectorPipeline, layout: Splits, fractions: Fractions, final: bool
) -> tuple[Decision, GuardState]:
    """The decision without its figures, and the memory once it is applied."""
    problem, sample, policy = chain.problem, chain.problem.sample, chain.problem.policy
    selection = chain.select(fractions)
    left = sample.hot & (selection.taken_by == KEPT)
    judged = layout.open & (final and bool(problem.steps))
    target = (policy.target, problem.target) if policy.target and problem.target else None
    stages = chain.stages(fractions) if sample.share < 1 else ()
    decision = Decision(
        selection.taken_by,
        judged,
        layout.reserve,
        FittedPipeline(problem.encoder, target, stages, bool(judged.any())),
        selection.columns,
        findings=find(problem, left, chain.column_scores()),
    )
    return decision, _remember(problem, selection, judged, left, final)


def _remember(
    problem: LearningData, selection: Selection, judged: Mask, left: Mask, final: bool
) -> GuardState:
    memory = problem.memory
    # Exact repeats teach nothing, so the baseline needs no allowance for them.
    taken = np.isin(selection.taken_by, list(problem.steps)) & ~problem.ordered
    if not (selection.columns or (selection.taken_by != KEPT).any()):
        return replace(memory, hot=problem.count())
    chosen = {
        step_key(problem, step): [name for name, by in selection.columns.items() if by == position]
        for position, step in problem.steps.items()
        if step.axis != "rows" and final and remembered(problem, step) is None
    }
    moved = {name for names in chosen.values() for name in names}
    earlier = {key: [name for name in names if name not in moved] for key, names in memory.columns.items()}
    return replace(
        memory,
        hot=problem.count(left),
        judged=memory.judged + problem.count(judged & ~problem.ordered & ~problem.repeats),
        forgotten=dict(Counter(memory.forgotten) + Counter(problem.by_class(taken & ~problem.repeats))),
        columns=earlier | chosen,
    )
