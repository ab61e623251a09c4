"""The guard's refusals and notes, in words for someone who knows no machine learning."""

from collections.abc import Iterator, Sequence

import numpy as np

from retention_agent.guard.budget import LossBudget, Violation
from retention_agent.guard.class_checks import MAX_F1_LOSS
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.fairness import MAX_SHARE_SHIFT
from retention_agent.guard.folds import rows_to_certify
from retention_agent.guard.pipeline import SelectorPipeline
from retention_agent.guard.retry import GROWTH_BEFORE_RETRY
from retention_agent.guard.search import SearchResult
from retention_agent.guard.state import Attempt
from retention_agent.guard.unread_columns import UnreadColumns
from retention_agent.ledger.impact import Impact

RESTORED = "Restored rows count as new data again, and may be removed again."
TOO_FEW_NEW_ROWS = "The new rows are too small a part of the source to measure. They stay until more arrive."


def baseline_reset(changed: str | None) -> str:
    cause = f"The policy has changed {changed}" if changed else "The guard's earlier measurements were lost"
    return (
        f"{cause} since rows were removed, so what those rows cost in accuracy is now an estimate. "
        "Restore them for an exact figure."
    )


def leak(columns: Sequence[str], target: str, excluded: bool) -> str:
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


def unlabelled_files(data: EncodedSample) -> Iterator[str]:
    sample = data.sample
    if not (data.labels and sample.share == 1 and data.draws_fair_sample):
        return
    if count := len(np.unique(sample.file[sample.eligible & ~data.in_labelled_file])):
        yield f"Files without any value of the target ({count:,}) are left alone until they have one."


def unread_columns(unread: UnreadColumns, at_max: bool) -> Iterator[str]:
    cause = f"no guarded model can read {_listed(unread.names)} ({unread.share:.0%} of the bytes)"
    if unread.too_large and at_max:
        yield (
            f"`max` takes nothing: {cause}, so the guard can't tell what the rows are worth. "
            "If your models don't use these columns, add them to `ignore`."
        )
    elif unread.names:
        yield f"The figures don't cover models that use other inputs: {cause}."


def biased_sample(pipeline: SelectorPipeline, impact: Impact) -> Iterator[str]:
    """Says first how far a selection that favours some rows moves the figures that readers compute."""
    data = pipeline.data
    if impact.is_biased and impact.share_shift is not None and impact.validation_shift is not None:
        direction = "higher" if impact.validation_shift > 0 else "lower"
        yield (
            f"The rows that stay are not a fair sample. The shares of {impact.target!r} move by up to "
            f"{100 * impact.share_shift:.1f} points, and a validation on these rows scores "
            f"{100 * abs(impact.validation_shift):.1f} points {direction} than the truth. "
            "If the files serve anything but training this one model, use `balanced`."
        )
    for position, step in data.steps.items():
        if step.selector != (written := data.policy.forget[position].selector):
            yield (
                f"The source does not fit in `limits.memory`, so `{written}` chooses rows as "
                f"`{step.selector}` does."
            )


def objection(budgets: list[LossBudget], search: SearchResult, failed_before: Attempt | None) -> str | None:
    """Why an enforcing guard refuses the plan, or None if it does not."""
    pipeline = budgets[0].evaluator.pipeline
    selecting = pipeline.data.steps and (pipeline.steps_at_max() or search.chosen.takes)
    for budget in (budget for budget in budgets if selecting and not budget.useful_models):
        return (
            f"the guard's models predict {budget.target.column!r} no better than a constant guess, so it "
            "can't tell which rows matter. Check `target` and `ignore`, or use rules"
        )
    if search.chosen.failure:
        fixed_limit = search.chosen.failure[1].check in ("class", "shares")
        remedy = "set `guard.enforce: false`" if fixed_limit else "raise `guard.max_loss`"
        return (
            f"this plan {_cost(budgets, *search.chosen.failure)}. Remove less, use `fraction: max`, or "
            f"{remedy}"
        )
    return _waiting(failed_before) if failed_before and failed_before.refused else None


def notes(
    budgets: list[LossBudget], search: SearchResult, failed_before: Attempt | None, objection: str | None
) -> Iterator[str]:
    """What the user should know about a decision, such as why little or nothing goes."""
    evaluator, fractions = budgets[0].evaluator, search.chosen.fractions
    data, splits, pipeline = evaluator.data, evaluator.splits, evaluator.pipeline
    removing = "Deleting" if data.policy.action == "delete" else "Archiving"
    if failed_before and not failed_before.refused:
        yield f"`max` takes nothing: {_waiting(failed_before)}."
    if objection and not data.policy.guard.enforce:
        yield f"With `guard.enforce: true` this plan would be refused: {objection}."
    if any(budget.drifted for budget in budgets):
        yield (
            "The data has drifted: a model of the earlier rows does clearly worse on the new ones. "
            "So the new rows must also meet the limit on their own."
        )
    if search.first_failure and search.first_failure.failure:
        position, fraction = list(search.first_failure.fractions.items())[-1]
        amount = f"{fraction:.1%} of {'columns' if data.steps[position].axis == 'columns' else 'rows'}"
        cost = _cost(budgets, *search.first_failure.failure)
        if position in fractions:
            yield f"{removing} more ({amount}) {cost}."
        else:
            yield f"`max` takes nothing: {removing.lower()} even {amount} {cost}."
    yield from _shares_across_runs(budgets, search)
    for budget in (budget for budget in budgets if budget.useful_models):
        for model in (model for model in budget.baselines if model not in budget.useful_models):
            yield (
                f"{model} predicts {budget.target.column!r} no better than a constant guess, so it is "
                "not checked."
            )
    if search.capped:
        yield "`max` stops short of half, as the loss is not certified. Raise `limits.max_fraction` for more."
    if rare := {
        code
        for i, step in pipeline.row_steps.items()
        for code in pipeline.classes_kept_whole(step, fractions.get(i))
    }:
        yield (
            "Classes too rare to measure are kept whole: "
            f"{_listed([data.class_names[code] for code in sorted(rare)])}."
        )
    if not splits.certifiable:
        yield (
            "The loss is an estimate, since the table is small. For a bound, the guard needs about "
            f"{5 * rows_to_certify(min(budget.max_loss for budget in budgets)):,} different new rows."
        )
    if data.sample.share < 1:
        yield (
            f"The guard measured on {data.sample.share:.2%} of the rows, and extrapolated what the others "
            "would add. A higher `limits.memory` may allow a larger sample."
        )
    if data.policy.action == "delete" and data.steps and splits.reserve.any():
        yield f"The guard's {splits.reserve.sum():,} test rows stay, since `action: delete` keeps no copy."


def _shares_across_runs(budgets: list[LossBudget], search: SearchResult) -> Iterator[str]:
    if (
        not budgets[0].rows_forgotten
        or (share := budgets[0].evaluator.pipeline.fair_share(search.chosen.fractions)) is None
    ):
        return
    afresh = "To choose one share for all rows afresh, run `restore --hold 0s` and then `run`."
    if all(budget.earlier_share is not None for budget in budgets):
        yield (
            f"New rows keep {share:.1%}, as earlier ones did, so that the source stays a fair sample. "
            f"{afresh}"
        )
    else:
        yield (
            "Earlier files may keep another share than the new ones, so figures over both need "
            f"`_weight`. {afresh}"
        )


def _cost(budgets: list[LossBudget], position: int, violation: Violation) -> str:
    """Completes a sentence whose subject is the removal."""
    budget, loss = budgets[position], f"{100 * violation.loss:.2f} points"
    target = f" for {budget.target.column!r}" if len(budgets) > 1 else ""
    model, limit = f"(model: {violation.model})", f"over your limit of {100 * budget.max_loss:g}"
    if violation.check == "shares":
        return (
            f"would move the shares of {budget.target.column!r} by {loss}, over the limit of "
            f"{100 * MAX_SHARE_SHIFT:g}"
        )
    if violation.check == "validation":
        return f"would put a reader's own validation{target} {loss} off the truth"
    if violation.check == "class":
        name = budget.evaluator.data.class_names[violation.class_code]
        return (
            f"would lower the F1 of class {name!r}{target} by {loss} {model}, over the limit of "
            f"{100 * MAX_F1_LOSS:g}"
        )
    if violation.check == "new_rows":
        return f"would cost {loss} of {violation.metric}{target} on the new rows alone {model}, {limit}"
    allowance = (
        f"; {100 * violation.allowance:.2f} of them are estimated for rows removed earlier or not sampled"
    )
    return (
        f"could cost {loss} of {violation.metric}{target} {model}, "
        f"{limit}{allowance if violation.allowance else ''}"
    )


def _waiting(attempt: Attempt) -> str:
    return (
        "this policy failed on nearly the same data before, and repeated tries would pass by chance. "
        f"It is tried again once the source has {GROWTH_BEFORE_RETRY * attempt.rows:,.0f} rows, "
        "or the policy changes"
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
