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
from retention_agent.engine.delete_parts import delete_unneeded
from retention_agent.engine.orphan_parts import OrphanParts
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError, RetentionError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.content import prefix_checksums
from retention_agent.ledger.health import check_warm_parts, require_undamaged
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.state import LedgerState
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import MissingError, OutcomeUnknownError, StoreError

OnDamage = Literal["stop", "tolerate", "repair"]
"""What a command does about a damaged ledger: refuse (`stop`), work around it (`tolerate`), or repair it."""

IN_FLIGHT_SECONDS = 5.0
"""The wait before recovery on S3, where a request of the dead process may still be carried out."""


def _completed_swaps(transaction: Transaction, catalog: Catalog) -> tuple[str, ...]:
    """The lineages of the last `prepare` whose swap happened."""
    source, state = transaction.context.source, transaction.state
    if transaction.context.policy.source.is_s3:
        time.sleep(IN_FLIGHT_SECONDS)
    answers = {change.file.id: source.resolve(change.staged) for change in state.pending if change.staged}
    source.sweep(transaction.run)
    answers |= {change.file.id: _was_removed(source, change) for change in state.pending if change.removes}
    if unsure := [change for change in state.pending if answers[change.file.id] is None]:
        answers |= _swaps_by_content(catalog, state, unsure)
    return tuple(lineage for lineage, swapped in answers.items() if swapped)


def _was_removed(source: Dataset, change: Change) -> bool:
    """Whether the file has left its path. The same bytes elsewhere prove nothing: they may be a copy."""
    path, before = change.file.path, change.added[-1].before
    try:
        return source.stat(path) is None or before not in prefix_checksums(source.chunks(path), [before.size])
    except MissingError:
        return True
    except FileError as error:
        raise StoreError(f"an interrupted run can't be recovered: {path}: {error}") from None


def _swaps_by_content(catalog: Catalog, state: LedgerState, changes: list[Change]) -> dict[str, bool]:
    """By lineage, whether its swap happened, judged by the content of the file at its path."""
    source, inventory = catalog.context.source, catalog.inventory(state)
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
            # Its owner has moved or rewritten it. A take counts as done and a restore as not: parts stay.
            answers[change.file.id] = bool(change.added)
    return answers


def recover(context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, state: LedgerState) -> bool:
    """Finish or undo a run that did not end, and return whether there was one. The caller holds the lock."""
    if state.unfinished is None:
        return False
    pool.progress("Recovering an interrupted run", 0, 0)
    transaction = Transaction(context, pool, ledger, state, state.unfinished.run, state.unfinished.operation)
    if state.pending:
        transaction.write("commit", swapped=_completed_swaps(transaction, catalog))
    if state.deleted:
        catalog.forget()
    transaction.clean_up(_resolve_orphan_parts(transaction, catalog))
    transaction.end(hot_bytes=None)
    return True


def _resolve_orphan_parts(transaction: Transaction, catalog: Catalog) -> set[str]:
    """Return the run's unnamed parts that are proved redundant, and commit the others to the ledger.

    The run's last manifests may have been lost, so a part that none names may hold the only copy of its rows.
    """
    state = transaction.state
    written = transaction.context.tiers.keys_of_run(transaction.run)
    keys = {key for key in written if key.startswith("parts/")} - state.needed_keys() - state.released
    originals = [part for _, take, part in state.archived() if take.id in state.copying]
    # A run that was moving parts wrote only copies, which are redundant while the originals are intact.
    if state.copying and not any(
        check_warm_parts(transaction.context.tiers, [("", part) for part in originals])
    ):
        return keys
    orphans = OrphanParts(transaction.context, catalog, state.copy())
    orphans.resolve(keys)
    transaction.commit(orphans.changes)
    return orphans.redundant


@contextmanager
def locked(
    context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, on_damage: OnDamage
) -> Iterator[LedgerState]:
    """Hold the policy's lock, and yield the ledger's state. Recovers on entry, and again after a failure."""
    context.source.check()
    ledger.check_place(create=True)
    with ledger.journal.lock():
        state = ledger.read(repairing=on_damage == "repair")
        recover(context, pool, catalog, ledger, state)
        delete_unneeded(context.tiers, state)
        if on_damage == "stop":
            require_undamaged(ledger.journal, context.tiers, state)
        try:
            yield state
        except OutcomeUnknownError:
            # The write may still be on its way, so it is too early to look.
            raise
        except Exception as error:
            pool.stop_workers()
            with suppress(RetentionError, OSError):
                recover(context, pool, catalog, ledger, _read_and_sweep(context, ledger))
            if isinstance(error, OSError):
                cause = f"{error.filename or 'a write failed'}: {error.strerror or error}"
                raise StoreError(f"{cause}. No data was lost; run again") from error
            raise


def _read_and_sweep(context: TaskContext, ledger: Ledger) -> LedgerState:
    """Read the ledger, and delete temporary files that no swap needs: on a full disk, that makes room."""
    state = ledger.read()
    if state.unfinished and not state.pending:
        for store in (context.source, *context.tiers.stores.values()):
            with suppress(RetentionError):
                store.sweep(state.unfinished.run)
    return state
