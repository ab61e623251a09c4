"""`fraction: max`: candidates are tested in a fixed order, safest first, until one fails."""

from dataclasses import dataclass

from retention_agent.guard.budget import BudgetCheck, LossBudget
from retention_agent.guard.dataset import LearningData
from retention_agent.guard.pipeline import remembered

ROWS_KEPT = (0.8, 0.6, 0.45, 0.33, 0.24, 0.17, 0.12, 0.085, 0.06, 0.04, 0.025, 0.015, 0.01)
_COLUMNS_KEPT = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
_LEAST_UNVOUCHED = 0.55
"""What the guard does not vouch for must stay under the default `limits.max_fraction`."""
_MANY_ROWS = 20_000
_PROBES = (0.015, 0.06, 0.12, 0.24)


@dataclass(frozen=True)
class Search:
    chosen: BudgetCheck
    tried: tuple[BudgetCheck, ...]
    stopped_by: BudgetCheck | None = None
    capped: bool = False
    """It ended at the default limit, not at the budget."""


def open_ended(problem: LearningData) -> list[int]:
    """The steps whose fraction is for the guard to find."""
    return [
        position
        for position, step in problem.steps.items()
        if step.fraction == "max" and (step.axis != "columns" or remembered(problem, step) is None)
    ]


def search(budget: LossBudget, steps: list[int]) -> Search:
    """The order owes nothing to the reserve, so the confidence holds for the last candidate that passed."""
    chosen = budget.examine({})
    tried, stopped_by, capped = [chosen], None, False
    if chosen.failure is not None or not steps:
        return Search(chosen, tuple(tried))
    confidence = 1 - (1 - budget.guard.confidence) / len(steps)
    for position in steps:
        start = chosen
        for share in _shares(budget, position, start):
            if _limited(budget) and share * _cells(budget, start) < _LEAST_UNVOUCHED:
                capped = True
                break
            verdict = budget.examine({**start.fractions, position: 1 - share}, confidence)
            if verdict.kept.key == chosen.kept.key:
                continue
            tried.append(verdict)
            if verdict.failure is not None:
                stopped_by = verdict
                break
            chosen = verdict
    return Search(chosen, tuple(tried), stopped_by, capped)


def _cells(budget: LossBudget, verdict: BudgetCheck) -> float:
    whole, kept = budget.exam.after_rules, verdict.kept
    size = whole.rows[0].sum() * whole.columns[0].sum()
    return float(kept.rows[0].sum() * kept.columns[0].sum() / max(size, 1))


def _shares(budget: LossBudget, position: int, start: BudgetCheck) -> list[float]:
    exam = budget.exam
    if exam.problem.steps[position].axis != "rows":
        return list(_COLUMNS_KEPT)
    if budget.certificate is not None:
        # Each of these fits includes all the earlier survivors, so there are fewer.
        usual = min(budget.certificate.kept / max(budget.share_kept(start.kept), 1e-9), ROWS_KEPT[0])
        safer = [share for share in ROWS_KEPT[::3] if share > 1.2 * usual]
        return [
            *safer,
            usual,
            *(usual * part for part in (0.6, 0.3, 0.1) if usual * part >= ROWS_KEPT[-1]),
        ]
    if not exam.layout.certified or exam.everything.rows[0].sum() < _MANY_ROWS or _limited(budget):
        return list(ROWS_KEPT)
    # The largest candidates cost the most to test, so the tuning rows are asked where to start.
    for probe in _PROBES:
        if budget.looks_safe({**start.fractions, position: 1 - probe}):
            return list(ROWS_KEPT[ROWS_KEPT.index(probe) - 2 :])
    return list(ROWS_KEPT)


def _limited(budget: LossBudget) -> bool:
    vouched = budget.guard.enforce and budget.exam.layout.certified
    return not vouched and budget.exam.problem.policy.limits.max_fraction is None
