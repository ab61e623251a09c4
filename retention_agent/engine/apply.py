"""Carrying out a plan."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.file_record import FileRecord
from retention_agent.catalog.inventory import no_plain_files
from retention_agent.datasets.base import Dataset
from retention_agent.engine.delete_parts import undeleted_note
from retention_agent.engine.ledger_sync import record_reconciliation, renew_digests, renew_marks, trim_parts
from retention_agent.engine.reserve_update import next_reserve
from retention_agent.engine.sampling_pools import without_spared_classes
from retention_agent.engine.staging import StagedFile, Stager
from retention_agent.engine.tier_moves import move_parts
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError, RefusedError
from retention_agent.ledger.due_moves import due_moves, require_tiers_mounted
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.plan import FilePlan, Plan, step_totals
from retention_agent.ledger.results import Bytes, Rows, RunResult, Skip, TierChanges, skips_to_list
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import new_key
from retention_agent.reconcile.reconciliation import Reconciliation, reconcile
from retention_agent.stores.base import Entry
from retention_agent.stores.layout import COLD_CLASSES

NO_GAIN = "left as it is: the rewrite would not be smaller. Only a rule in `forget` takes rows regardless"
FIRST_COPY_CHANGED = "a file that holds the first copies of its repeats has changed since the plan was made"
OVER_LIMIT = (
    "the rows and columns to take are larger than estimated, and come to more of the source's bytes than "
    "`limits.max_fraction` allows. If that is meant, raise it"
)
_LIMIT_TOLERANCE = 1.25
"""The factor by which freed bytes may exceed the limit, since compressed sizes are hard to estimate."""


@dataclass
class _RunCounters:
    """What was done, measured from storage."""

    done: list[FilePlan] = field(default_factory=list)
    freed: dict[str, int] = field(default_factory=dict)
    """By path, the bytes by which the file shrank."""
    rows: int = 0
    archived: int = 0
    refusal: str | None = None
    skips: list[Skip] = field(default_factory=list)
    records: dict[Entry, FileRecord | None] = field(default_factory=dict)


def apply_plan(
    transaction: Transaction, catalog: Catalog, plan: Plan, found: Reconciliation | None = None
) -> RunResult:
    """Carry out a plan. `found` is the reconciliation that it was made from, if the caller still has it.

    The caller holds the lock, and no run is unfinished.
    """
    context, state = transaction.context, transaction.state
    if stale := plan.why_stale(context.policy, state):
        return plan.result.refused(stale)
    found = (
        (found or reconcile(catalog, state, no_plain_files, skip_young=True)) if plan.reconciliation else None
    )
    if found and found.digest != plan.reconciliation:
        cause = f"owners have rewritten files since plan {plan.id} was made"
        return plan.result.refused(f"{cause}; run `plan` again")
    untrimmed = (take.shared and part.storage_class not in COLD_CLASSES for _, take, part in state.archived())
    work = (plan.files, plan.moves, plan.expiries, plan.baseline, plan.undigested, plan.vanished, found)
    if not (any(work) or any(untrimmed)):
        return replace(plan.result, notes=plan.result.notes + undeleted_note(state))
    started = time.monotonic()
    if context.policy.tiers:
        first = context.tiers.stores[context.tiers.first]
        first.check(create=not any(part.tier == context.tiers.first for _, _, part in state.archived()))
    transaction.begin()
    if found:
        record_reconciliation(transaction, found)
    trim_parts(transaction)
    _record_decision(transaction, plan)
    counters = _rewrite_files(transaction, without_spared_classes(context, transaction.pool, state, plan))
    renew_marks(transaction, found.changes if found else ())
    renew_digests(transaction, dict.fromkeys((*plan.undigested, *(item.file.id for item in plan.files))), {})
    refused = plan.result.status == "refused" or counters.refusal
    tier_changes = TierChanges() if refused else _expire_and_move(transaction, plan, counters.skips)
    transaction.clean_up()
    if counters.records:
        catalog.update(counters.records)
    result = _measured_result(context.source, state, plan, counters, tier_changes)
    seconds = round(plan.result.seconds + time.monotonic() - started, 2)
    result = replace(result, notes=result.notes + undeleted_note(state), seconds=seconds)
    bound = result.impact.loss_bound if result.impact and counters.done else state.loss_bound
    transaction.end(result, hot_bytes=result.bytes.after, loss_bound=bound)
    return result


def _record_decision(transaction: Transaction, plan: Plan) -> None:
    """Commit the reserve, the baseline and the planned files. They describe the data before it is thinned."""
    context = transaction.context
    reserve, uncopied = next_reserve(context, transaction.pool, transaction.state, plan)
    changes = list(map(Change, plan.vanished))
    for item in plan.files:
        file = item.file if item.takes else replace(item.file, judged=item.file.judged | item.judged)
        if item.file.id not in uncopied and file.content:
            changes.append(Change(file))
    if changes or reserve or plan.baseline:
        stored = {"reserve": transaction.put_reserve(reserve)} if reserve else {}
        if plan.baseline:
            key = new_key(plan.id, "baseline", "bin", "guard")
            stored["baseline"] = context.tiers.put(context.policy.ledger_place.path, key, plan.baseline)
        transaction.write("commit", changes=tuple(changes), **stored)


def _rewrite_files(transaction: Transaction, plan: Plan) -> _RunCounters:
    counters = _RunCounters()
    try:
        for (item, prepared), change, outcome in transaction.swap(_stage_files(transaction, plan, counters)):
            if isinstance(outcome, FileError):
                counters.skips.append(Skip(item.entry.key, str(outcome), failed=True))
                continue
            counters.done.append(item)
            counters.freed[item.entry.key] = prepared.before.size - (outcome.size if outcome else 0)
            counters.rows += sum(len(take.rows) for take in change.added if take.kind != "cells")
            counters.archived += sum(take.part.content.size for take in change.added if take.part)
            counters.records[outcome or item.entry] = prepared.record
    except RefusedError as error:
        transaction.pool.stop_workers()
        counters.refusal = str(error)
    return counters


def _stage_files(
    transaction: Transaction, plan: Plan, counters: _RunCounters
) -> Iterator[tuple[tuple[FilePlan, StagedFile], Change]]:
    """Stage the plan's files, and yield those to swap. Raises `RefusedError` at the byte limit."""
    source = transaction.context.source
    # Checked before anything is swapped, since the run may thin these files too.
    relied_on = {entry for item in plan.files for entry in item.relies_on}
    changed = {entry for entry in relied_on if getattr(source.stat(entry.key), "token", None) != entry.token}
    tasks = []
    for item in (item for item in plan.files if item.takes):
        if changed.intersection(item.relies_on):
            counters.skips.append(Skip(item.entry.key, FIRST_COPY_CHANGED, failed=True))
        else:
            tasks.append((item, transaction.state.with_takes(item.file)))
    stager = Stager(
        transaction.context, transaction.run, transaction.state.seed, datetime.now(UTC), plan.policy_digest
    )
    not_smaller, limited_bytes = [], 0.0
    for (item, _), prepared in transaction.pool.map("Rewriting", stager, tasks):
        if isinstance(prepared, FileError):
            counters.skips.append(Skip(item.entry.key, str(prepared), failed=True))
        elif prepared.change.added:
            limited_bytes += item.limited_share * sum(take.freed for take in prepared.change.added)
            if plan.byte_limit is not None and limited_bytes > plan.byte_limit * _LIMIT_TOLERANCE:
                raise RefusedError(OVER_LIMIT)
            yield (item, prepared), prepared.change
        else:
            counters.skips.append(Skip(item.entry.key, NO_GAIN))
            not_smaller.append(prepared.change)
    if not_smaller:
        transaction.write("commit", changes=tuple(not_smaller))


def _expire_and_move(transaction: Transaction, plan: Plan, skips: list[Skip]) -> TierChanges:
    """Commit the expiry of old parts, and move the others to the tiers where they are due."""
    state, expiries = transaction.state, set(plan.expiries)
    parts = [part for _, take, part in state.archived() if take.id in expiries]
    lost = (take.lost for file in state.files.values() for take in file.takes if take.id in expiries)
    expired = [part.content.size for part in (*parts, *lost) if part]
    if expiries:
        require_tiers_mounted(transaction.context.tiers, parts)
        transaction.write("commit", expired=plan.expiries)
    # New parts take the first tier's storage class at once, and packs that lost a part are written anew.
    moved = move_parts(transaction, due_moves(transaction.context.policy, state, datetime.now(UTC)), skips)
    return TierChanges(len(moved), sum(moved), len(expired), sum(expired))


def _measured_result(
    source: Dataset, state: LedgerState, plan: Plan, counters: _RunCounters, tier_changes: TierChanges
) -> RunResult:
    """The plan's result with its estimates replaced by what the run did."""
    planned = plan.result
    versions = source.old_versions() if counters.freed else None
    held = {path: versions.size(path) for path in counters.freed} if versions else {}
    result = replace(
        planned,
        rows=Rows(planned.rows.before, planned.rows.before - counters.rows),
        bytes=Bytes(
            before=planned.bytes.before,
            after=planned.bytes.before - sum(counters.freed.values()),
            reclaimed=sum(freed for path, freed in counters.freed.items() if not held.get(path)),
            archived=counters.archived,
            pending=sum(held.values()),
            overhead=sum(part.content.size for _, part in state.auxiliary()),
        ),
        columns_forgotten=tuple(dict.fromkeys(name for item in counters.done for name in item.columns)),
        skipped=skips_to_list([*planned.skipped, *counters.skips]),
        skipped_total=planned.skipped_total + len(counters.skips),
        files_changed=len(counters.done),
        steps=step_totals(counters.done) if planned.status == "planned" else planned.steps,
        upkeep=tier_changes,
    )
    if counters.refusal:
        return replace(result, status="refused", reason=counters.refusal)
    if counters.done or tier_changes != TierChanges():
        partial = result.impact is not None and len(counters.done) < planned.files_changed
        note = ("Accuracy was measured for the whole plan, but some of its files were left as they are.",)
        return replace(result, status="applied", notes=result.notes + (note if partial else ()))
    if planned.status == "planned":
        reason = f"all that was planned was skipped: {counters.skips[0].reason}"
        return replace(result, status="nothing_to_do", reason=reason)
    return result
