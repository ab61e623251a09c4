"""Carrying out a plan."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.file_record import FileRecord
from retention_agent.catalog.inventory import no_plain_files
from retention_agent.datasets.base import Dataset
from retention_agent.engine.batches import swap_all
from retention_agent.engine.delete_parts import undeleted_note
from retention_agent.engine.ledger_sync import record, renew_digests, renew_marks, trim_parts
from retention_agent.engine.reserve_update import next_reserve
from retention_agent.engine.staging import Prepared, Stager
from retention_agent.engine.tier_moves import move_parts
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError, RefusedError
from retention_agent.ledger.due_moves import due_moves, require_present
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.plan import FilePlan, Plan, step_totals
from retention_agent.ledger.results import Bytes, Rows, RunResult, Skip, TierChanges, listed
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import new_key
from retention_agent.reconcile.reconciliation import Reconciliation, reconcile
from retention_agent.stores.base import Entry
from retention_agent.stores.layout import COLD

NO_GAIN = "left as it is: the rewrite would not be smaller. Only a rule in `forget` takes rows regardless"
FIRST_COPY_CHANGED = "a file that holds the first copies of its repeats has changed since the plan was made"
OVER_LIMIT = (
    "the rows and columns to take are larger than estimated, and come to more of the source's bytes than "
    "`limits.max_fraction` allows. If that is meant, raise it"
)
_LEEWAY = 1.25
"""Compressed sizes don't follow row counts closely, and a plan that passed must not fail for that alone."""


@dataclass
class RunCounters:
    """What was done, measured from storage."""

    done: list[FilePlan] = field(default_factory=list)
    freed: dict[str, int] = field(default_factory=dict)
    rows: int = 0
    archived: int = 0
    refusal: str | None = None
    skips: list[Skip] = field(default_factory=list)
    records: dict[Entry, FileRecord | None] = field(default_factory=dict)


def apply_plan(
    transaction: Transaction, catalog: Catalog, plan: Plan, found: Reconciliation | None = None
) -> RunResult:
    """Carry out a plan that was made from `found`. The caller holds the lock, and no run is unfinished."""
    context, state = transaction.context, transaction.state
    if stale := plan.why_stale(context.policy, state):
        return plan.result.refused(stale)
    if plan.reconciliation:
        found = found or reconcile(catalog, state, no_plain_files, patient=True)
        if found.digest != plan.reconciliation:
            return plan.result.refused(
                f"owners have rewritten files since plan {plan.id} was made; run `plan` again"
            )
    untrimmed = (take.shared and part.storage_class not in COLD for _, take, part in state.archived())
    work = any(
        (
            plan.files,
            plan.moves,
            plan.expiries,
            plan.baseline,
            plan.reconciliation,
            plan.undigested,
            plan.vanished,
            *untrimmed,
        )
    )
    if not work:
        return replace(plan.result, notes=plan.result.notes + undeleted_note(state))
    started = time.monotonic()
    if context.policy.tiers:
        first = context.tiers.stores[context.tiers.first]
        first.check(create=not any(part.tier == context.tiers.first for _, _, part in state.archived()))
    transaction.begin()
    if found and plan.reconciliation:
        record(transaction, found)
    trim_parts(transaction)
    _record_decision(transaction, plan)
    tally = _thin(transaction, plan)
    if found and plan.reconciliation:
        renew_marks(transaction, found)
    renew_digests(transaction, dict.fromkeys((*plan.undigested, *(item.file.id for item in plan.files))))
    refused = plan.result.status == "refused" or tally.refusal
    upkeep = TierChanges() if refused else _keep_up(transaction, plan, tally.skips)
    transaction.tidy()
    if tally.records:
        catalog.update(tally.records)
    result = _measured(context.source, state, plan, tally, upkeep)
    result = replace(
        result,
        notes=result.notes + undeleted_note(state),
        seconds=round(plan.result.seconds + time.monotonic() - started, 2),
    )
    bound = result.impact.loss_bound if result.impact and tally.done else state.loss_bound
    transaction.end(result, hot_bytes=result.bytes.after, loss_bound=bound)
    return result


def _record_decision(transaction: Transaction, plan: Plan) -> None:
    """The reserve and the baseline describe the data before it is thinned, so they are stored first."""
    context, tiers = transaction.context, transaction.context.tiers
    reserve, uncopied = next_reserve(context, transaction.pool, transaction.state, plan)
    changes = list(map(Change, plan.vanished))
    for item in plan.files:
        file = item.file if item.takes else replace(item.file, judged=item.file.judged | item.judged)
        if item.file.id not in uncopied and file.content:
            changes.append(Change(file))
    ledger = context.policy.ledger_place.path
    if changes or reserve or plan.baseline:
        transaction.write(
            "commit",
            changes=tuple(changes),
            reserve=transaction.put_reserve(reserve) if reserve else None,
            baseline=tiers.put(ledger, new_key(plan.id, "baseline", "bin", "guard"), plan.baseline)
            if plan.baseline
            else None,
        )


def _thin(transaction: Transaction, plan: Plan) -> RunCounters:
    tally = RunCounters()
    try:
        for (item, answer), change, outcome in swap_all(transaction, _prepare(transaction, plan, tally)):
            if isinstance(outcome, FileError):
                tally.skips.append(Skip(item.entry.key, str(outcome), failed=True))
                continue
            tally.done.append(item)
            tally.freed[item.entry.key] = answer.before.size - (outcome.size if outcome else 0)
            tally.rows += sum(len(take.rows) for take in change.added if take.kind != "cells")
            tally.archived += sum(take.part.content.size for take in change.added if take.part)
            tally.records[outcome or item.entry] = answer.record
    except RefusedError as error:
        transaction.pool.stop_workers()
        tally.refusal = str(error)
    return tally


def _prepare(
    transaction: Transaction, plan: Plan, tally: RunCounters
) -> Iterator[tuple[tuple[FilePlan, Prepared], Change]]:
    source = transaction.context.source
    # Looked at before anything is swapped, since the run may thin these files too.
    relied_on = {entry for item in plan.files for entry in item.relies_on}
    changed = {entry for entry in relied_on if getattr(source.stat(entry.key), "token", None) != entry.token}
    tasks = []
    for item in (item for item in plan.files if item.takes):
        if changed.intersection(item.relies_on):
            tally.skips.append(Skip(item.entry.key, FIRST_COPY_CHANGED, failed=True))
        else:
            tasks.append((item, transaction.state.with_takes(item.file)))
    stager = Stager(transaction.writer, datetime.now(UTC), plan.policy_digest)
    unshrunk, limited = [], 0.0
    for (item, _), answer in transaction.pool.map("Rewriting", stager, tasks):
        if isinstance(answer, FileError):
            tally.skips.append(Skip(item.entry.key, str(answer), failed=True))
        elif answer.change.added:
            limited += item.limited_share * sum(take.freed for take in answer.change.added)
            if plan.byte_limit is not None and limited > plan.byte_limit * _LEEWAY:
                raise RefusedError(OVER_LIMIT)
            yield (item, answer), answer.change
        else:
            tally.skips.append(Skip(item.entry.key, NO_GAIN))
            unshrunk.append(answer.change)
    if unshrunk:
        transaction.write("commit", changes=tuple(unshrunk))


def _keep_up(transaction: Transaction, plan: Plan, skips: list[Skip]) -> TierChanges:
    state, expiries = transaction.state, set(plan.expiries)
    parts = [part for _, take, part in state.archived() if take.id in expiries]
    lost = (take.lost for file in state.files.values() for take in file.takes if take.id in expiries)
    expired = [part.content.size for part in (*parts, *lost) if part]
    if expiries:
        require_present(transaction.context.tiers, parts)
        transaction.write("commit", expired=plan.expiries)
    # New parts take the first tier's storage class at once, and packs that lost a part are written anew.
    moved = move_parts(transaction, due_moves(transaction.context.policy, state, datetime.now(UTC)), skips)
    return TierChanges(len(moved), sum(moved), len(expired), sum(expired))


def _measured(
    source: Dataset, state: LedgerState, plan: Plan, tally: RunCounters, upkeep: TierChanges
) -> RunResult:
    planned = plan.result
    versions = source.old_versions() if tally.freed else None
    held = {path: versions.size(path) for path in tally.freed} if versions else {}
    result = replace(
        planned,
        rows=Rows(planned.rows.before, planned.rows.before - tally.rows),
        bytes=Bytes(
            before=planned.bytes.before,
            after=planned.bytes.before - sum(tally.freed.values()),
            reclaimed=sum(freed for path, freed in tally.freed.items() if not held.get(path)),
            archived=tally.archived,
            pending=sum(held.values()),
            overhead=sum(part.content.size for _, part in state.auxiliary()),
        ),
        columns_forgotten=tuple(dict.fromkeys(name for item in tally.done for name in item.columns)),
        skipped=listed([*planned.skipped, *tally.skips]),
        skipped_total=planned.skipped_total + len(tally.skips),
        files_changed=len(tally.done),
        steps=step_totals(tally.done) if planned.status == "planned" else planned.steps,
        upkeep=upkeep,
    )
    if tally.refusal:
        return replace(result, status="refused", reason=tally.refusal)
    if tally.done or upkeep != TierChanges():
        partial = result.impact is not None and len(tally.done) < planned.files_changed
        note = ("Accuracy was measured for the whole plan, but some of its files were left as they are.",)
        return replace(result, status="applied", notes=result.notes + (note if partial else ()))
    if planned.status == "planned":
        return replace(
            result,
            status="nothing_to_do",
            reason=f"all that was planned was skipped: {tally.skips[0].reason}",
        )
    return result
