"""The guard's refusals and notes, in words for someone who knows no machine learning."""

from collections.abc import Iterator, Sequence

from retention_agent.guard.budget import LossBudget, Violation
from retention_agent.guard.class_checks import MAX_F1_LOSS
from retention_agent.guard.folds import rows_to_certify
from retention_agent.guard.retry import GROWTH_BEFORE_RETRY
from retention_agent.guard.search import SearchResult
from retention_agent.guard.state import Attempt

RESTORED = "Restored rows count as new data again, and may be removed again."
TOO_FEW_NEW_ROWS = "The new rows are too small a part of the source to measure. They stay until more arrive."


def too_few_labels(target: str) -> str:
    return f"Too few different rows have a value of {target!r} to measure accuracy."


def baseline_reset(changed: str | None) -> str:
    cause = f"The policy has changed {changed}" if changed else "The guard's earlier measurements were lost"
    return (
        f"{cause} since rows were removed, so what those rows cost in accuracy is now an estimate. "
        "Restore them for an exact figure."
    )


def leak(columns: Sequence[str], target: str | None, excluded: bool) -> str:
    start = f"{_listed(columns)} gives {target!r} away"
    if excluded:
        return (
            f"{start}, so rows were chosen and accuracy was measured without it. "
            "If it is not known when a prediction is made, add it to `ignore`."
        )
    return (
        f"{start}, and the other columns say nothing about it. The figures hold only if it is known when a "
        "prediction is made; if not, add it to `ignore`."
    )


def objection(budget: LossBudget, search: SearchResult, failed_before: Attempt | None) -> str | None:
    """Why an enforcing guard refuses the plan, or None if it does not."""
    evaluator, violation = budget.evaluator, search.chosen.violation
    selecting = evaluator.pipeline.steps_at_max() or search.chosen.subset != evaluator.after_rules
    if budget.useless_models and evaluator.data.steps and selecting:
        return (
            f"the model {budget.useless_models[0]} predicts {evaluator.data.policy.target!r} no better than "
            "a constant guess, so the guard can't tell which rows matter. Check `target` and `ignore`, "
            "or use rules"
        )
    if violation is not None:
        remedy = "set `guard.enforce: false`" if violation.check == "class" else "raise `guard.max_loss`"
        return f"this plan {_cost(budget, violation)}. Remove less, use `fraction: max`, or {remedy}"
    return _waiting(failed_before) if failed_before and failed_before.refused else None


def notes(
    budget: LossBudget, search: SearchResult, failed_before: Attempt | None, objection: str | None
) -> Iterator[str]:
    """What the user should know about a decision, such as why little or nothing goes."""
    evaluator, data, splits = budget.evaluator, budget.evaluator.data, budget.evaluator.splits
    removing = "Deleting" if data.policy.action == "delete" else "Archiving"
    if failed_before and not failed_before.refused:
        yield f"`max` takes nothing: {_waiting(failed_before)}."
    if objection and not budget.guard.enforce:
        yield f"With `guard.enforce: true` this plan would be refused: {objection}."
    if budget.drifted:
        yield (
            "The data has drifted: a model of the earlier rows does clearly worse on the new ones. "
            "So the new rows must also meet the limit on their own."
        )
    if search.first_failure and search.first_failure.violation:
        position, fraction = list(search.first_failure.fractions.items())[-1]
        amount = f"{fraction:.1%} of {'columns' if data.steps[position].axis == 'columns' else 'rows'}"
        cost = _cost(budget, search.first_failure.violation)
        if position in search.chosen.fractions:
            yield f"{removing} more ({amount}) {cost}."
        else:
            yield f"`max` takes nothing: {removing.lower()} even {amount} {cost}."
    if search.capped:
        yield "`max` stops short of half, as the loss is not certified. Raise `limits.max_fraction` for more."
    if evaluator.pipeline.steps_at_max() and evaluator.pipeline.rare_classes:
        rare = [data.class_names[code] for code in evaluator.pipeline.rare_classes]
        yield f"Classes too rare to measure are kept whole: {_listed(rare)}."
    if not splits.certifiable:
        yield (
            "The loss is an estimate. To certify it, the guard tests on a fifth of the new rows, "
            f"and needs {rows_to_certify(budget.guard.max_loss):,} different ones there."
        )
    if data.sample.share < 1:
        yield (
            f"The guard measured on {data.sample.share:.2%} of the rows, and estimated what the others would "
            "add. A higher `limits.memory` may allow a larger sample."
        )
    if data.policy.action == "delete" and data.steps and splits.reserve.any():
        yield f"The guard's {splits.reserve.sum():,} test rows stay, since `action: delete` keeps no copy."


def _cost(budget: LossBudget, violation: Violation) -> str:
    """Completes a sentence whose subject is the removal."""
    data, loss = budget.evaluator.data, f"{100 * violation.loss:.2f} points"
    model, limit = f"(model: {violation.model})", f"over your limit of {100 * budget.guard.max_loss:g}"
    if violation.check == "class":
        name = data.class_names[violation.class_code]
        return (
            f"would lower the F1 of class {name!r} by {loss} {model}, over the limit of {100 * MAX_F1_LOSS:g}"
        )
    if violation.check == "new_rows":
        return f"would cost {loss} of {data.metric} on the new rows alone {model}, {limit}"
    allowance = (
        f"; {100 * violation.allowance:.2f} of them are estimated for rows removed earlier or not sampled"
    )
    return f"could cost {loss} of {data.metric} {model}, {limit}{allowance if violation.allowance else ''}"


def _waiting(attempt: Attempt) -> str:
    return (
        "this policy failed on nearly the same data before, and repeated tries would pass by chance. "
        f"It is tried again once the source has {GROWTH_BEFORE_RETRY * attempt.rows:,.0f} rows, "
        "or the policy changes"
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
