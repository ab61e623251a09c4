"""Finds the fraction for `fraction: max`: candidates are tested safest first, until one fails.

Their order does not depend on the test rows, so the confidence holds for the last one that passed.
A candidate must pass every check of every target, which needs no correction for their number.
"""

from dataclasses import dataclass, replace

from retention_agent.guard.budget import LossBudget, Outcome, Violation
from retention_agent.guard.fairness import (
    MAX_SHARE_SHIFT,
    MIN_VALIDATION_LIMIT,
    Shift,
    share_shift,
    validation_shift,
)
from retention_agent.guard.pipeline import Fractions
from retention_agent.guard.sample import KEPT, reaches_step

_ROW_SHARES = (0.8, 0.6, 0.49, 0.4, 0.32, 0.24, 0.17, 0.12, 0.085, 0.06, 0.04, 0.025, 0.015, 0.01)
_FINE_SHARES = tuple(round(0.9**power, 4) for power in range(1, 44))
"""While the source keeps more rows than the sample has, a candidate costs no fit."""
_COLUMN_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
_MIN_UNCERTIFIED_SHARE = 0.55
"""A selection without a certified bound must stay under the default `limits.max_fraction`."""
_MIN_ROWS_TO_PROBE = 20_000
_PROBE_SHARES = (0.015, 0.06, 0.12, 0.24)


@dataclass(frozen=True)
class Candidate:
    """One setting of the selectors' fractions, with its outcome for each target."""

    fractions: Fractions
    outcomes: tuple[Outcome, ...]
    shifts: tuple[tuple[Shift, Shift], ...] = ()
    """For each target, the shifts in shares and in validation. They are measured for the chosen one only."""

    @property
    def failure(self) -> tuple[int, Violation] | None:
        """The position of the first target whose budget it breaks, and how."""
        return next(((i, one.violation) for i, one in enumerate(self.outcomes) if one.violation), None)

    @property
    def takes(self) -> bool:
        return self.outcomes[0].takes


@dataclass(frozen=True)
class SearchResult:
    chosen: Candidate
    tested: tuple[Candidate, ...]
    first_failure: Candidate | None = None
    capped: bool = False
    """The search ended at the default `limits.max_fraction`, not at the budget."""


def search_max(budgets: list[LossBudget], steps: list[int]) -> SearchResult:
    """Tests the policy's fixed fractions, then raises the fraction of each of these steps in turn."""
    main = budgets[0]
    passed = [Candidate({}, tuple(budget.test({}) for budget in budgets))]
    tested, first_failure, capped = passed.copy(), None, False
    for position in () if passed[0].failure else steps:
        start, confidence = passed[-1], 1 - (1 - main.guard.confidence) / len(steps)
        for share in _shares_to_keep(budgets, position, start):
            if _default_limit_applies(main) and share * _cell_share(main, start) < _MIN_UNCERTIFIED_SHARE:
                capped = True
                break
            fractions = {**start.fractions, position: 1 - share}
            candidate = Candidate(fractions, tuple(budget.test(fractions, confidence) for budget in budgets))
            new, last = candidate.outcomes[0], passed[-1].outcomes[0]
            if (new.subset, new.kept) == (last.subset, last.kept):
                continue
            tested.append(candidate)
            if candidate.failure:
                first_failure = candidate
                break
            passed.append(candidate)
    # Fairness is slow to measure and seldom fails, so it is measured from the last candidate backwards.
    while (chosen := _with_shifts(budgets, passed.pop())).failure and passed:
        first_failure = chosen
    return SearchResult(chosen, tuple(tested), first_failure, capped)


def _with_shifts(budgets: list[LossBudget], candidate: Candidate) -> Candidate:
    """Measures the shifts that a selection of rows causes, and holds a fair sample's to their limits."""
    pipeline = budgets[0].evaluator.pipeline
    steps = [i for i, step in pipeline.data.steps.items() if step.equal_chance or step.selects_jointly]
    if not steps or not candidate.takes:
        return candidate
    real, scaled = (
        pipeline.select(fractions).taken_by
        for fractions in (candidate.fractions, pipeline.scaled_to_source(candidate.fractions))
    )
    sample, new = pipeline.data.sample, pipeline.selectable | pipeline.newly_pinned
    given = new & reaches_step(real, steps[0] - 1) & (sample.taken_by == KEPT)
    hot = sample.hot & ~new & (real == KEPT)
    shifts, outcomes = [], []
    for budget, outcome in zip(budgets, candidate.outcomes, strict=True):
        data = budget.evaluator.data
        shares = share_shift(data, given, given & (real == KEPT))
        validation = validation_shift(data, hot | given, hot | (given & (scaled == KEPT)))
        shifts.append((shares, validation))
        if pipeline.is_fair_sample and outcome.violation is None:
            if shares.exceeds(MAX_SHARE_SHIFT):
                outcome = replace(outcome, violation=Violation("shares", shares.size))
            elif validation.exceeds(max(MIN_VALIDATION_LIMIT, 1.5 * budget.max_loss)):
                outcome = replace(outcome, violation=Violation("validation", abs(validation.size)))
        outcomes.append(outcome)
    return Candidate(candidate.fractions, tuple(outcomes), tuple(shifts))


def _cell_share(budget: LossBudget, candidate: Candidate) -> float:
    """The share of the cells (rows x columns) that a candidate keeps of what the rules leave."""
    outcome, columns = candidate.outcomes[0], budget.evaluator.after_rules.columns[0].sum()
    return float(outcome.kept * (outcome.subset.columns[0].sum() / columns if columns else 1))


def _shares_to_keep(budgets: list[LossBudget], position: int, start: Candidate) -> tuple[float, ...]:
    """The candidates for one step, largest first."""
    main, evaluator = budgets[0], budgets[0].evaluator
    if evaluator.data.steps[position].axis != "rows":
        return _COLUMN_SHARES
    if evaluator.pipeline.fair_share({position: 0.0}) and all(b.earlier_share for b in budgets):
        # Files that kept different shares would not be a fair sample together. If it fails, the rows wait.
        return (main.earlier_share or 1.0,)
    if len(certified := [b.certificate.kept for b in budgets if b.certificate]) == len(budgets):
        # Each of these fits includes all the earlier survivors, so there are fewer.
        usual = min(max(certified) / max(main.share_kept(start.outcomes[0].subset), 1e-9), _ROW_SHARES[0])
        safer = (share for share in _ROW_SHARES[::3] if share > 1.2 * usual)
        return *safer, usual, *(usual * part for part in (0.6, 0.3, 0.1) if usual * part >= _ROW_SHARES[-1])
    sampled = evaluator.data.sample.share if evaluator.pipeline.scales_to_source else 1.0
    shares = (*(s for s in _FINE_SHARES if s >= sampled), *(s for s in _ROW_SHARES if s < sampled))
    large = evaluator.everything.rows[0].sum() >= _MIN_ROWS_TO_PROBE
    if evaluator.splits.certifiable and large and not _default_limit_applies(main):
        # The largest candidates cost the most to test, so the tuning rows choose where to start.
        for probe in (probe for probe in _PROBE_SHARES if probe < sampled):
            if all(
                budget.passes_on_tuning_rows({**start.fractions, position: 1 - probe}) for budget in budgets
            ):
                first = _ROW_SHARES[_ROW_SHARES.index(probe) - 2]
                return tuple(share for share in shares if share <= first or share >= sampled)
    return shares


def _default_limit_applies(budget: LossBudget) -> bool:
    certified = budget.guard.enforce and budget.evaluator.splits.certifiable
    return not certified and budget.evaluator.data.policy.limits.max_fraction is None
