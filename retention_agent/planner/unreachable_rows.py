"""Finds the rows that a deleting rule matches but can't delete: in the archive, or in files on hold."""

from collections.abc import Mapping
from datetime import datetime

import pyarrow as pa

from retention_agent.catalog.context import TaskContext
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.plan import policy_digest
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.state_folder import StateFolder
from retention_agent.planner.draft import Draft
from retention_agent.planner.validation import conditions, uses_clock
from retention_agent.policy.globs import is_protected
from retention_agent.rules.evaluation import PROTECT, Conditions
from retention_agent.rules.search import LineageMatches, is_table, search_lineages
from retention_agent.runtime.pool import Pool


def unreachable_rows(
    context: TaskContext,
    pool: Pool,
    folder: StateFolder,
    state: LedgerState,
    drafts: list[Draft],
    types: Mapping[str, pa.DataType],
    now: datetime,
) -> list[Skip]:
    """A skip for each file with such rows. A search that finds none is repeated only after a change."""
    policy, sql = context.policy, conditions(context.policy)
    if policy.action != "delete" or not sql.keys() - {PROTECT}:
        return []
    wanted = {
        file.id: LineageMatches(file) for file in state.files.values() if file.archived and is_table(file)
    }
    by_id = {draft.file.lineage.id: draft for draft in drafts}
    for name, draft in by_id.items():
        file = draft.file.lineage
        held = file.hold_until is not None and file.hold_until > now
        if draft.file.rows and (
            held or (draft.changeable and any(take.kind == "cells" for take in file.archived))
        ):
            wanted[name] = LineageMatches(file, draft.file)
    places = [one for one in wanted.values() if not is_protected(policy, one.file.path)]
    stored = [
        (one.source and one.file.content, [t.part.content for t in one.file.takes if t.part])
        for one in places
    ]
    question = short_digest(policy_digest(context.policy), stored)
    if not places or folder.note("unmatched") == question:
        return []
    skips = []
    for one in search_lineages(
        context, pool, Conditions(sql, {n.lower(): t for n, t in types.items()}), places, thaw=False
    ):
        left = one.rows - one.protected
        if one.file.id in by_id:
            left -= by_id[one.file.id].leaving
        if left:
            where = "in the archive" if left - one.hot else "in a file that is on hold, or by archived values"
            reason = f"{len(left):,} rows that a deleting rule matches are {where}; `erase` removes them"
            skips.append(Skip(one.file.path, reason, failed=True))
        elif one.errors:
            skips.append(
                Skip(one.file.path, f"not searched for rows that a deleting rule matches: {one.errors[0]}")
            )
    if not skips and not uses_clock(policy):
        folder.set_note(unmatched=question)
    return skips
