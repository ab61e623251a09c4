"""The guard's ruling on a policy with a target, and the reasons for it in words."""

from dataclasses import dataclass, replace

import numpy as np

from retention_agent.guard.budget import LossBudget
from retention_agent.guard.checks import giveaways
from retention_agent.guard.dataset import LearningData
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.folds import rows_to_certify
from retention_agent.guard.retry import GROWTH, standing_attempt
from retention_agent.guard.search import Search, open_ended, search
from retention_agent.guard.splits import Splits
from retention_agent.guard.state import Attempt, digest


@dataclass(frozen=True)
class Ruling:
    budget: LossBudget
    found: Search
    refusal: str | None
    stalled: bool
    """A step at `max` could take nothing."""
    waiting: Attempt | None
    notes: tuple[str, ...]


def rule(problem: LearningData, layout: Splits) -> Ruling:
    budget, notes = budget_for(problem, layout)
    problem, guard = budget.exam.problem, budget.guard
    waiting, steps = standing_attempt(problem), open_ended(problem)
    found = search(budget, [] if budget.unlearnt or waiting else steps)
    learning = bool(problem.steps) and (bool(steps) or found.chosen.kept.key != budget.exam.after_rules.key)
    objection = None
    if budget.unlearnt and learning:
        objection = (
            f"{budget.unlearnt[0]} predicts {problem.policy.target!r} no better than a constant guess, "
            "so any subset would pass and there is nothing to vouch for. Check `target` and `ignore`, "
            "or use rules"
        )
    elif found.chosen.failure is not None:
        way = "set `guard.enforce: false`" if found.chosen.harms_class else "raise `guard.max_loss`"
        objection = f"{found.chosen.failure}. Forget less, use `fraction: max`, or {way}"
    if waiting is not None:
        wait = (
            "this policy failed on nearly the same data before, and repeated tries would pass by luck. "
            f"It is tried again once the source has {GROWTH * waiting.rows:,.0f} rows, or the policy changes"
        )
        if waiting.refused:
            objection = objection or wait
        else:
            notes.append(f"`max` takes nothing: {wait}.")
    if objection is not None and not guard.enforce:
        notes.append(f"With `guard.enforce: true` this plan would be refused: {objection}.")
    notes += _remarks(budget, found, bool(steps) and learning)
    stalled = bool(steps) and not found.chosen.fractions
    return Ruling(budget, found, objection if guard.enforce else None, stalled, waiting, tuple(notes))


def budget_for(problem: LearningData, layout: Splits) -> tuple[LossBudget, list[str]]:
    """A column that gives the target away would let any few rows pass, so the guard does without it."""
    names = _giveaways(problem, layout)
    if names:
        asked, notes = _asked(replace(problem, giveaways=names))
        budget = LossBudget(Evaluator(asked, layout))
        if not budget.unlearnt:
            note = (
                f"{_listed(names)} gives {problem.policy.target!r} away, so selectors and the guard did "
                "without it. If it is not known when a prediction is made, add it to `ignore`."
            )
            return budget, [*notes, note]
    asked, notes = _asked(problem)
    if names:
        notes.append(
            f"{_listed(names)} gives {problem.policy.target!r} away, and the other columns say nothing about "
            "it. The figures hold only if it is known when a prediction is made; if not, add it to `ignore`."
        )
    return LossBudget(Evaluator(asked, layout)), notes


def _giveaways(problem: LearningData, layout: Splits) -> tuple[str, ...]:
    if problem.y is None or not problem.steps:
        return ()
    rows = problem.y.known & ~layout.held & problem.sample.hot
    found = giveaways(problem.x, problem.y, np.flatnonzero(rows))
    earlier = problem.memory.giveaways if problem.memory.target == problem.policy.target else ()
    return tuple(name for name, leaks in zip(problem.names, found, strict=True) if leaks or name in earlier)


def _asked(problem: LearningData) -> tuple[LearningData, list[str]]:
    """The problem, with as much of the memory as still answers the policy's question."""
    policy, memory, notes = problem.policy, problem.memory, []
    assert problem.target is not None
    task, split = problem.target.task, policy.guard.split.model_dump()
    question = digest(policy.target, task, sorted({*policy.ignore, *problem.giveaways}), split)
    changed = None
    if memory.question != question:
        changed, memory = "the target, task, inputs or split", memory.without_baseline()
    elif memory.metric != problem.metric:
        changed, memory = "the metric", memory.without_losses()
    elif memory.models and set(policy.guard.models) - set(memory.models):
        changed, memory = "the models", memory.without_losses()
    if changed and problem.forgotten:
        cause = (
            f"The policy has changed {changed}" if problem.memory.question else "The baseline has been lost"
        )
        notes.append(
            f"{cause} since rows were forgotten. What those rows would add is now "
            "estimated from the learning curve; restore them for an exact baseline."
        )
    memory = replace(
        memory,
        target=policy.target,
        task=task,
        question=question,
        metric=problem.metric,
        giveaways=list(problem.giveaways),
    )
    return replace(problem, memory=memory), notes


def _remarks(budget: LossBudget, found: Search, at_max: bool) -> list[str]:
    exam, problem, notes = budget.exam, budget.exam.problem, []
    assert problem.target is not None
    if budget.drifted:
        notes.append(
            "The data has drifted: a model of the earlier rows does clearly worse on the new ones. "
            "The new rows are therefore held to the budget on their own as well."
        )
    if found.stopped_by is not None:
        position, fraction = list(found.stopped_by.fractions.items())[-1]
        verb = "stops here" if position in found.chosen.fractions else "takes nothing"
        notes.append(f"`max` {verb}: if {fraction:.1%} were forgotten, {found.stopped_by.failure}.")
    if found.capped:
        notes.append(
            "`max` stops short of half, as the guard can't vouch for more. Raise `limits.max_fraction`."
        )
    if at_max and exam.chain.spared:
        rare = [problem.class_names[code] for code in exam.chain.spared]
        notes.append(f"Classes too rare to measure are kept whole: {_listed(rare)}.")
    if not exam.layout.certified:
        notes.append(
            "The loss is an estimate by cross-validation. To certify a bound, the guard sets a fifth of the "
            f"new rows aside, and needs {rows_to_certify(budget.guard.max_loss):,} different ones there."
        )
    if problem.sample.share < 1:
        notes.append(
            f"The models saw {problem.sample.share:.2%} of the rows. The bound includes an estimate of what "
            "the others would add; a higher `limits.memory` may allow a larger sample."
        )
    if problem.policy.action == "delete" and problem.steps and exam.layout.reserve.any():
        notes.append(
            f"The reserve's {exam.layout.reserve.sum():,} rows stay, since `action: delete` keeps no copy."
        )
    return notes


def _listed(names: tuple[str, ...] | list[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
