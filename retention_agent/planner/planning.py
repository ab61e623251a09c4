"""Makes a plan, as a sequence of stages from drafts to drafts."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.column_types import column_types
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.row_digests import digests_are_due
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.content import content_of
from retention_agent.ledger.due_moves import due_moves
from retention_agent.ledger.journal import new_run_id
from retention_agent.ledger.plan import Plan, policy_digest
from retention_agent.ledger.reserve_file import by_lineage
from retention_agent.ledger.results import RunResult
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.apply_rules import apply_rules
from retention_agent.planner.draft import Draft
from retention_agent.planner.duplicates import take_duplicates
from retention_agent.planner.eligibility import defer_over_byte_limit, first_drafts, relevant_plain_files
from retention_agent.planner.evaluation_data import evaluation_notes, mark_evaluation_data
from retention_agent.planner.expiry import plan_expiry, vanished_files
from retention_agent.planner.file_plans import file_plans, keep_untakeable_columns, settled_records
from retention_agent.planner.preconditions import check_columns, check_source
from retention_agent.planner.run_selectors import needs_reserve, run_selectors
from retention_agent.planner.summary import Proposal, max_fraction, summarise
from retention_agent.planner.unreachable_rows import unreachable_rows
from retention_agent.planner.warnings import policy_warnings
from retention_agent.policy.model import Policy
from retention_agent.reconcile.reconciliation import Reconciliation, reconcile
from retention_agent.runtime.pool import Pool


def make_plan(
    context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, recorded: LedgerState
) -> tuple[Plan, Reconciliation]:
    """The plan, and the owners' changes that it builds on."""
    policy, started, now = context.policy, time.monotonic(), datetime.now(UTC)
    found = reconcile(catalog, recorded, partial(relevant_plain_files, policy, now), skip_young=True)
    state = found.state
    check_source(policy, context.source, state, found.inventory)
    drafts = first_drafts(policy, found.inventory, now)
    types = column_types(draft.file for draft in drafts)
    check_columns(policy, ledger.journal, state, drafts, list(types))

    drafts = apply_rules(context, pool, state, drafts, types)
    drafts = mark_evaluation_data(context, pool, drafts)
    drafts = defer_over_byte_limit(policy, drafts)
    reserve = by_lineage(found.stored_reserve(context.tiers)) if needs_reserve(policy, drafts) else {}
    drafts, old_reserve = _with_reserve(drafts, reserve)
    drafts = take_duplicates(context, pool, state, drafts)
    drafts, decision = run_selectors(context, pool, state, drafts, reserve)
    drafts, column_notes = keep_untakeable_columns(policy, drafts)

    if not state.unfinished and (settled := settled_records(policy, drafts, column_notes)):
        catalog.update(settled)
    unreachable = unreachable_rows(context, pool, ledger.folder, state, drafts, types, now)
    expiry = plan_expiry(context, state, now)
    expiring = {take.id for take in expiry.takes}
    proposal = Proposal(
        drafts,
        file_plans(policy, drafts, old_reserve, certified=bool(decision and decision.certified)),
        decision,
        expiry,
        moves={take: tier for take, tier in due_moves(policy, state, now).items() if take not in expiring},
        skips=[*(skip for draft in drafts for skip in draft.skips), *unreachable, *expiry.skips],
        notes=[*evaluation_notes(policy, drafts), *policy_warnings(policy, found, drafts, column_notes)],
        passed_over=found.inventory.passed_over,
    )
    result = replace(
        summarise(policy, state, new_run_id(), proposal), seconds=round(time.monotonic() - started, 2)
    )
    return _assemble(policy, found, proposal, old_reserve, result, now), found


def _with_reserve(
    drafts: list[Draft], reserve: Mapping[str, pa.Table]
) -> tuple[list[Draft], dict[str, BitMap]]:
    """The drafts with their rows of the stored reserve, and those rows by lineage."""
    rows = {lineage: rowset.from_ids(table[ROW_ID].to_numpy()) for lineage, table in reserve.items()}
    return [
        replace(d, reserve=rows[d.file.lineage.id]) if d.file.lineage.id in rows else d for d in drafts
    ], rows


def _assemble(
    policy: Policy,
    found: Reconciliation,
    proposal: Proposal,
    old_reserve: dict[str, BitMap],
    result: RunResult,
    now: datetime,
) -> Plan:
    """The plan as it is saved. A refused one changes nothing but the guard's record of the attempt."""
    state, decision, limit = found.state, proposal.decision, max_fraction(policy)
    plan = Plan(
        result.run,
        now,
        policy_digest(policy),
        state.number,
        state.last_run,
        result,
        os.path.abspath(policy.file),
        round(limit * result.bytes.before) if limit < 1 else None,
    )
    baseline = decision.state.to_bytes() if decision and decision.state else None
    if baseline and state.baseline and state.baseline.content == content_of([baseline]):
        baseline = None
    if result.status == "refused":
        return replace(plan, baseline=baseline if decision and decision.refusal else None)
    staying = {
        draft.file.lineage.id: rows
        for draft in proposal.drafts
        if (rows := draft.reserve & old_reserve.get(draft.file.lineage.id, BitMap()))
    }
    reserve_changes = decision and (staying != old_reserve or any(file.reserve for file in proposal.files))
    return replace(
        plan,
        files=tuple(proposal.files),
        moves=proposal.moves,
        expiries=tuple(take.id for take in proposal.expiry.takes),
        baseline=baseline,
        old_reserve=staying if reserve_changes else None,
        reconciliation=found.digest,
        vanished=tuple(vanished_files(found.inventory.detached, now)),
        undigested=tuple(
            file.lineage.id
            for file in found.inventory.files
            if file.matched and file.matched.content == file.lineage.content and file.survey
            if digests_are_due(policy, file.matched)
        ),
    )
