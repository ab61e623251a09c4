"""Making a plan. Nothing here writes to the source or the tiers."""

import os
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from pyroaring import BitMap

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.column_types import column_types
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import Inventory
from retention_agent.catalog.ledger_access import Ledger
from retention_agent.catalog.row_digests import digests_are_due
from retention_agent.datasets.base import Dataset
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID, name_digest
from retention_agent.guard.interface import Decision
from retention_agent.ledger.content import content_of
from retention_agent.ledger.due_moves import due_moves
from retention_agent.ledger.journal import Journal, new_run_id
from retention_agent.ledger.plan import FilePlan, Plan, policy_digest
from retention_agent.ledger.reserve_file import by_lineage
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.apply_rules import follow_rules, take_repeats
from retention_agent.planner.draft import Draft
from retention_agent.planner.eligibility import age_seconds, reason_to_skip, worth_a_look
from retention_agent.planner.expiry import plan_expiry, vanished
from retention_agent.planner.file_plans import defer_beyond_limit, file_plan
from retention_agent.planner.left_behind import matches_left_behind
from retention_agent.planner.summary import Proposal, max_fraction, spared, summarise
from retention_agent.planner.validation import conditions, named_columns, unknown_columns
from retention_agent.planner.warnings import cautions
from retention_agent.policy.mistakes import PolicyError
from retention_agent.policy.model import Policy
from retention_agent.reconcile.reconciliation import Reconciliation, reconcile
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import StoreError

RECOGNISED = "Owners have rewritten or put back {:,} of the files. They were recognised by their content."


def make_plan(
    context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, recorded: LedgerState
) -> tuple[Plan, Reconciliation]:
    """The plan, and the owners' changes that it builds on."""
    started, now = time.monotonic(), datetime.now(UTC)
    found = reconcile(catalog, recorded, partial(worth_a_look, context.policy, now), patient=True)
    plan = _plan(context, pool, catalog, ledger, found, now)
    return replace(plan, result=replace(plan.result, seconds=round(time.monotonic() - started, 2))), found


def _plan(
    context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, found: Reconciliation, now: datetime
) -> Plan:
    policy, state, inventory = context.policy, found.state, found.inventory
    _check_source(policy, context.source, state, inventory)
    drafts, skips = _open_drafts(policy, inventory, now)
    types = column_types(draft.file for draft in drafts)
    _check_columns(policy, ledger.journal, state, drafts, list(types))
    skips += follow_rules(context, pool, state, drafts, types)
    skips += defer_beyond_limit(policy, drafts)
    decision, old_reserve = _select(context, pool, found, drafts, skips)
    files, notes = _file_plans(policy, catalog, state, drafts, old_reserve, spared(policy, decision))
    notes += cautions(policy, drafts, inventory.passed_over)
    notes += [RECOGNISED.format(count)] if (count := sum(bool(c.file.content) for c in found.changes)) else []
    skips += matches_left_behind(context, pool, ledger.folder, found, drafts, types, now)
    expiry = plan_expiry(context, state, now)
    expiring = {take.id for take in expiry.takes}
    moves = {take: tier for take, tier in due_moves(policy, state, now).items() if take not in expiring}
    proposal = Proposal(
        drafts, files, decision, expiry, moves, skips + expiry.skips, notes, inventory.passed_over
    )
    result = summarise(policy, state, new_run_id(), proposal)
    plan = Plan(
        result.run,
        now,
        policy_digest(policy),
        state.number,
        state.last_run,
        result,
        os.path.abspath(policy.file),
        round(max_fraction(policy) * result.bytes.before) if max_fraction(policy) < 1 else None,
    )
    memory = decision.memory if decision else None
    if memory and state.baseline and state.baseline.content == content_of([memory]):
        memory = None
    if result.status == "refused":
        return replace(plan, baseline=memory if decision and decision.refusal else None)
    staying = {
        draft.file.lineage.id: draft.reserve & old_reserve.get(draft.file.lineage.id, BitMap())
        for draft in drafts
    }
    staying = {lineage: rows for lineage, rows in staying.items() if rows}
    reserve_changes = decision is not None and (staying != old_reserve or any(file.reserve for file in files))
    return replace(
        plan,
        files=tuple(files),
        moves=moves,
        expiries=tuple(take.id for take in expiry.takes),
        baseline=memory,
        old_reserve=staying if reserve_changes else None,
        reconciliation=found.digest,
        vanished=tuple(vanished(inventory.detached, now)),
        undigested=tuple(
            file.lineage.id
            for file in inventory.files
            if file.matched and file.matched.content == file.lineage.content and file.survey
            if digests_are_due(policy, file.matched)
        ),
    )


def _check_source(policy: Policy, source: Dataset, state: LedgerState, inventory: Inventory) -> None:
    missing = [file for file in inventory.detached if not file.dismissed]
    if inventory.empty and missing and state.hot_bytes != 0:
        raise StoreError(
            f"the source {policy.source.path} is empty, but the ledger knows {len(missing)} "
            "files in it. Is its disk mounted? Nothing was changed, and nothing expires until it is back"
        )
    if policy.deletes and policy.source.old_versions == "keep" and source.old_versions():
        raise policy.error(
            "source.old_versions",
            "the bucket keeps old versions, in which deleted rows would stay; set `old_versions: purge`",
        )


def _open_drafts(policy: Policy, inventory: Inventory, now: datetime) -> tuple[list[Draft], list[Skip]]:
    drafts, skips = [], []
    for file in inventory.files:
        if file.selected:
            skip = reason_to_skip(policy, file, now)
            skips += [skip] if skip else []
            drafts.append(Draft(file, open=skip is None, age=age_seconds(policy, file, now) or 0.0))
    return drafts, skips


def _check_columns(
    policy: Policy, journal: Journal, state: LedgerState, drafts: list[Draft], names: list[str]
) -> None:
    """A column whose last file this very policy has archived is not called a mistake."""
    if not any(draft.file.rows for draft in drafts):
        return
    taken_whole = any(file.content is None for file in state.files.values())
    taken = {name for file in state.files.values() for take in file.takes for name in take.columns}
    # The ledger knows the keys of JSON Lines by their digests only.
    hints = {column.name for file in state.files.values() if file.layout for column in file.layout.hints}
    taken |= {name for _, name in named_columns(policy) if name_digest(name) in hints}
    mistakes = unknown_columns(policy, [*names, *sorted(taken - set(names))])
    if mistakes and not (taken_whole and _accepted_before(policy, journal)):
        raise PolicyError(mistakes)


def _accepted_before(policy: Policy, journal: Journal) -> bool:
    begun = (manifest for manifest in journal.newest_first() if manifest.phase == "begin")
    return next((m.policy for m in begun if m.operation == "apply"), None) == policy.text


def _select(
    context: TaskContext, pool: Pool, found: Reconciliation, drafts: list[Draft], skips: list[Skip]
) -> tuple[Decision | None, dict[str, BitMap]]:
    """Run the selectors and the guard where there is work for them. Also gives the stored reserve."""
    policy, state = context.policy, found.state
    eligible = any(draft.eligible for draft in drafts)
    if not eligible and not (policy.target and any(draft.takes and draft.file.rows for draft in drafts)):
        return None, {}
    reserve = by_lineage(found.stored_reserve(context.tiers)) if policy.target else {}
    stored = {lineage: rowset.from_ids(table[ROW_ID].to_numpy()) for lineage, table in reserve.items()}
    for draft in drafts:
        draft.reserve = stored.get(draft.file.lineage.id, BitMap())
    skips += take_repeats(context, pool, state, drafts)
    fits = eligible and any(not step.is_rule and not step.removes_duplicate_rows for step in policy.forget)
    decision = None
    if fits or (policy.target and any(draft.takes and draft.file.rows for draft in drafts)):
        from retention_agent.planner.run_selectors import judge_rows

        decision, failed = judge_rows(context, pool, state, drafts, reserve)
        skips += failed
    for draft in drafts:
        if not fits:
            draft.judged |= draft.eligible
        # What a rule takes is out of the data for good, so it must not count against later selections.
        ordered = (rows for i, rows in draft.taken.items() if policy.forget[i].is_rule)
        draft.reserve = BitMap() if draft.whole is not None else draft.reserve.difference(*ordered)
    return decision, stored


def _file_plans(
    policy: Policy,
    catalog: Catalog,
    state: LedgerState,
    drafts: list[Draft],
    old_reserve: dict[str, BitMap],
    vouched: bool,
) -> tuple[list[FilePlan], list[str]]:
    """Files in which this policy has nothing to find are marked in the catalog, and not opened again."""
    timeless = not any(condition.uses_clock for condition in conditions(policy).values())
    plans, notes, settled, digest = [], [], {}, policy_digest(policy)
    for draft in drafts:
        file = draft.file
        settles = (
            timeless and draft.open and draft.whole is None and draft.eligible <= draft.judged | draft.gone
        )
        plan, said = file_plan(policy, draft, old_reserve.get(file.lineage.id, BitMap()), settles, vouched)
        plans += [plan] if plan else []
        notes += said
        if (
            settles
            and not said
            and not (draft.takes or draft.judged)
            and file.record
            and not file.record.settled
        ):
            settled[file.entry] = replace(file.record, settled=digest)
    if settled and not state.unfinished:
        catalog.update(settled)
    return plans, list(dict.fromkeys(notes))
