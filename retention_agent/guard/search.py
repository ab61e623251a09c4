"""Finds the fraction for `fraction: max`: candidates are tested safest first, until one fails.

Their order does not depend on the test rows, so the confidence holds for the last one that passed.
"""

from dataclasses import dataclass

from retention_agent.guard.budget import Candidate, LossBudget

_ROW_SHARES = (0.8, 0.6, 0.45, 0.33, 0.24, 0.17, 0.12, 0.085, 0.06, 0.04, 0.025, 0.015, 0.01)
_COLUMN_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
_MIN_UNCERTIFIED_SHARE = 0.55
"""A selection without a certified bound must stay under the default `limits.max_fraction`."""
_MIN_ROWS_TO_PROBE = 20_000
_PROBE_SHARES = (0.015, 0.06, 0.12, 0.24)


@dataclass(frozen=True)
class SearchResult:
    chosen: Candidate
    tested: tuple[Candidate, ...]
    first_failure: Candidate | None = None
    capped: bool = False
    """The search ended at the default `limits.max_fraction`, not at the budget."""


def search_max(budget: LossBudget, steps: list[int]) -> SearchResult:
    """Tests the policy's fixed fractions, then raises the fraction of each of these steps in turn."""
    chosen = budget.test({})
    tested, first_failure, capped = [chosen], None, False
    if chosen.violation is not None or not steps:
        return SearchResult(chosen, tuple(tested))
    confidence = 1 - (1 - budget.guard.confidence) / len(steps)
    for position in steps:
        start = chosen
        for share in _shares_to_keep(budget, position, start):
            if _default_limit_applies(budget) and share * _cell_share(budget, start) < _MIN_UNCERTIFIED_SHARE:
                capped = True
                break
            candidate = budget.test({**start.fractions, position: 1 - share}, confidence)
            if candidate.subset == chosen.subset:
                continue
            tested.append(candidate)
            if candidate.violation is not None:
                first_failure = candidate
                break
            chosen = candidate
    return SearchResult(chosen, tuple(tested), first_failure, capped)


def _cell_share(budget: LossBudget, candidate: Candidate) -> float:
    """The share of the cells (rows x columns) that a candidate keeps of what the rules leave."""
    whole, kept = budget.evaluator.after_rules, candidate.subset
    return float(
        kept.rows[0].sum() * kept.columns[0].sum() / max(whole.rows[0].sum() * whole.columns[0].sum(), 1)
    )


def _shares_to_keep(budget: LossBudget, position: int, start: Candidate) -> tuple[float, ...]:
    """The candidates for one step, largest first."""
    evaluator = budget.evaluator
    if evaluator.data.steps[position].axis != "rows":
        return _COLUMN_SHARES
    if budget.certificate is not None:
        # Each of these fits includes all the earlier survivors, so there are fewer.
        usual = min(budget.certificate.kept / max(budget.share_kept(start.subset), 1e-9), _ROW_SHARES[0])
        safer = (share for share in _ROW_SHARES[::3] if share > 1.2 * usual)
        return *safer, usual, *(usual * part for part in (0.6, 0.3, 0.1) if usual * part >= _ROW_SHARES[-1])
    large = evaluator.everything.rows[0].sum() >= _MIN_ROWS_TO_PROBE
    if evaluator.splits.certifiable and large and not _default_limit_applies(budget):
        # The largest candidates cost the most to test, so the tuning rows choose where to start.
        for probe in _PROBE_SHARES:
            if budget.passes_on_tuning_rows({**start.fractions, position: 1 - probe}):
                return _ROW_SHARES[_ROW_SHARES.index(probe) - 2 :]
    return _ROW_SHARES


def _default_limit_applies(budget: LossBudget) -> bool:
    certified = budget.guard.enforce and budget.evaluator.splits.certifiable
    return not certified and budget.evaluator.data.policy.limits.max_fraction is None
