"""Taking a policy's lock, and finishing or undoing a run that did not end.

Where it is in doubt whether a prepared swap happened, the answer is the one that keeps the copy.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.datasets.base import Dataset
from retention_agent.engine import delete_parts
from retention_agent.engine.orphan_parts import OrphanParts
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError, RetentionError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.content import prefixes_of
from retention_agent.ledger.health import check_warm, require_sound
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.state import LedgerState
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import MissingError, OutcomeUnknownError, StoreError

OnDamage = Literal["stop", "bear", "repair"]
"""What a command does about a damaged ledger: refuse, work around it, or mend it."""

IN_FLIGHT_SECONDS = 5.0
"""A server can still be carrying out a request that the dead process sent."""


def swaps_that_happened(
    context: TaskContext, catalog: Catalog, state: LedgerState, run: str
) -> tuple[str, ...]:
    source = context.source
    if context.policy.source.is_s3:
        time.sleep(IN_FLIGHT_SECONDS)
    answers = {change.file.id: source.resolve(change.staged) for change in state.pending if change.staged}
    source.sweep(run)
    answers |= {change.file.id: _was_removed(source, change) for change in state.pending if change.removes}
    if unsure := [change for change in state.pending if answers[change.file.id] is None]:
        answers |= _by_content(context.source, catalog, state, unsure)
    return tuple(lineage for lineage, swapped in answers.items() if swapped)


def _was_removed(source: Dataset, change: Change) -> bool:
    """Only the file's own place can tell: one with the same bytes elsewhere may always have been there."""
    path, before = change.file.path, change.added[-1].before
    try:
        return source.stat(path) is None or before not in prefixes_of(source.chunks(path), [before.size])
    except MissingError:
        return True
    except FileError as error:
        raise StoreError(f"an interrupted run can't be recovered: {path}: {error}") from None


def _by_content(
    source: Dataset, catalog: Catalog, state: LedgerState, changes: list[Change]
) -> dict[str, bool]:
    inventory = catalog.inventory(state)
    if inventory.empty and any(change.staged and change.staged.replaces for change in changes):
        raise StoreError(f"the source {source.url} is empty, so a run can't be recovered. Is it mounted?")
    in_place = {file.path: file for file in inventory.files}
    answers = {}
    for change in changes:
        file = in_place.get(change.file.path)
        if file and file.matched and file.matched.id == change.file.id:
            answers[change.file.id] = file.matched == state.after(change)
        elif file and file.problem and not file.record:
            raise StoreError(f"an interrupted run can't be recovered: {file.path}: {file.problem}")
        else:
            # Its owner has moved or rewritten it. A taking counts as done, and a restore as not.
            answers[change.file.id] = bool(change.added)
    return answers


def recover(context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, state: LedgerState) -> bool:
    """Finish or undo the work of a run that did not end. The caller holds the lock."""
    if state.unfinished is None:
        return False
    pool.progress("Recovering an interrupted run", 0, 0)
    transaction = Transaction(context, pool, ledger, state, state.unfinished.run, state.unfinished.operation)
    if state.pending:
        transaction.write("commit", swapped=swaps_that_happened(context, catalog, state, transaction.run))
    if state.deleted:
        catalog.forget()
    transaction.tidy(_spare_parts(transaction, catalog))
    transaction.end(hot_bytes=None)
    return True


def _spare_parts(transaction: Transaction, catalog: Catalog) -> set[str]:
    """The run's last manifests may have been lost, so each part that none names must prove to be spare."""
    state = transaction.state
    written = delete_parts.written_by(transaction.context.tiers, transaction.run)
    keys = {key for key in written if key.startswith("parts/")} - state.needed_keys() - state.released
    originals = [part for _, take, part in state.archived() if take.id in state.copying]
    if state.copying and not any(check_warm(transaction.context.tiers, [("", part) for part in originals])):
        return keys
    unlisted = OrphanParts(transaction.context, catalog, state.copy())
    unlisted.account_for(keys)
    transaction.commit(unlisted.changes)
    return unlisted.spare


@contextmanager
def locked(
    context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, damage: OnDamage
) -> Iterator[LedgerState]:
    """Take the policy's lock, and give the ledger with no run left unfinished."""
    context.source.check()
    ledger.check_place(create=True)
    with ledger.journal.lock():
        state = ledger.read(repairing=damage == "repair")
        recover(context, pool, catalog, ledger, state)
        state.undeleted = delete_parts.remove(context.tiers, delete_parts.removable(state, (), ()))
        if damage == "stop":
            require_sound(ledger.journal, context.tiers, state)
        try:
            yield state
        except OutcomeUnknownError:
            # The write may still be on its way, so it is too early to look.
            raise
        except Exception as error:
            pool.stop_workers()
            with suppress(RetentionError, OSError):
                recover(context, pool, catalog, ledger, _swept(context, ledger))
            if isinstance(error, OSError):
                where = error.filename or "a write failed"
                raise StoreError(
                    f"{where}: {error.strerror or error}. No data was lost; run again"
                ) from error
            raise


def _swept(context: TaskContext, ledger: Ledger) -> LedgerState:
    """Staged files go first where no swap depends on them: on a full disk, that makes room to recover."""
    state = ledger.read()
    if state.unfinished and not state.pending:
        for store in (context.source, *context.tiers.stores.values()):
            with suppress(RetentionError):
                store.sweep(state.unfinished.run)
    return state
