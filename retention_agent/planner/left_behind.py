"""The rows that a deleting rule matches, and that it can't reach."""

from collections.abc import Mapping
from datetime import datetime

import pyarrow as pa

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.state_folder import StateFolder
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.plan import policy_digest
from retention_agent.ledger.results import Skip
from retention_agent.planner.draft import Draft
from retention_agent.planner.validation import conditions
from retention_agent.policy.globs import protects
from retention_agent.reconcile.reconciliation import Reconciliation
from retention_agent.rules.scanning import PROTECT, Conditions
from retention_agent.rules.search import Matches, is_table, search
from retention_agent.runtime.pool import Pool


def matches_left_behind(
    context: TaskContext,
    pool: Pool,
    folder: StateFolder,
    found: Reconciliation,
    drafts: list[Draft],
    types: Mapping[str, pa.DataType],
    now: datetime,
) -> list[Skip]:
    """Those in the archive and in held files. A search that finds none is repeated only after a change."""
    policy, sql = context.policy, conditions(context.policy)
    if policy.action != "delete" or not sql.keys() - {PROTECT}:
        return []
    wanted = {
        file.id: Matches(file) for file in found.state.files.values() if file.archived and is_table(file)
    }
    by_id = {draft.file.lineage.id: draft for draft in drafts}
    for name, draft in by_id.items():
        file = draft.file.lineage
        held = file.hold_until is not None and file.hold_until > now
        if draft.file.rows and (held or (draft.open and any(take.kind == "cells" for take in file.archived))):
            wanted[name] = Matches(file, draft.file)
    places = [one for one in wanted.values() if not protects(policy, one.file.path)]
    stored = [
        (one.source and one.file.content, [t.part.content for t in one.file.takes if t.part])
        for one in places
    ]
    question = short_digest(policy_digest(context.policy), stored)
    if not places or folder.recall("unmatched") == question:
        return []
    skips = []
    for one in search(
        context, pool, Conditions(sql, {n.lower(): t for n, t in types.items()}), places, thaw=False
    ):
        left = one.rows - one.protected
        if one.file.id in by_id:
            left -= by_id[one.file.id].gone
        if left:
            where = "in the archive" if left - one.hot else "in a file that is on hold, or by archived values"
            reason = f"{len(left):,} rows that a deleting rule matches are {where}; `erase` removes them"
            skips.append(Skip(one.file.path, reason, failed=True))
        elif one.errors:
            skips.append(
                Skip(one.file.path, f"not searched for rows that a deleting rule matches: {one.errors[0]}")
            )
    if not skips and not any(condition.uses_clock for condition in sql.values()):
        folder.remember(unmatched=question)
    return skips
