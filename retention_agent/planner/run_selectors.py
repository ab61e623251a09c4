"""Runs the selectors and the guard on a sample, and applies their decision to every file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.draft import Draft, updated
from retention_agent.policy.model import Policy
from retention_agent.runtime.pool import Pool

if TYPE_CHECKING:
    from retention_agent.guard.decision import Decision


def needs_reserve(policy: Policy, drafts: list[Draft]) -> bool:
    """Whether the plan may have an effect on accuracy to measure."""
    return bool(policy.target) and any(
        draft.eligible or (draft.takes and draft.file.rows) for draft in drafts
    )


def run_selectors(
    context: TaskContext, pool: Pool, state: LedgerState, drafts: list[Draft], reserve: Mapping[str, pa.Table]
) -> tuple[list[Draft], Decision | None]:
    """The drafts with what the selectors take, and the decision, if there was any work for the guard."""
    policy, decision = context.policy, None
    fits = any(not step.is_rule and not step.removes_duplicate_rows for step in policy.forget)
    measures = policy.target and any(draft.takes and draft.file.rows for draft in drafts)
    tables = [
        d
        for d in drafts
        if d.file.rows > len(d.evaluation) or (d.reserve and d.file.survey and not d.evaluation)
    ]
    if any(d.file.rows for d in tables) and (measures or (fits and any(draft.eligible for draft in drafts))):
        # Imported late, so that a run of rules alone loads no machine learning.
        from retention_agent.planner.selection.decide_files import decide_files

        changed, decision = decide_files(context, pool, state, tables, reserve)
        drafts = updated(drafts, changed)
    if not fits:
        drafts = [replace(d, judged=d.judged | d.eligible) if d.eligible else d for d in drafts]
    return [_without_rule_rows_in_reserve(policy, d) if d.reserve else d for d in drafts], decision


def _without_rule_rows_in_reserve(policy: Policy, draft: Draft) -> Draft:
    """What a rule takes is out of the data for good, so later selections must not be tested on it."""
    by_rules = (rows for i, rows in draft.taken.items() if policy.forget[i].is_rule)
    return replace(
        draft, reserve=BitMap() if draft.whole is not None else draft.reserve.difference(*by_rules)
    )
