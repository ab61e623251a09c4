"""A run as a transaction on the ledger.

The order of writes follows from two invariants. A file is swapped only after a durable `prepare`
names its parts. A part is removed only after a durable `commit` has stopped naming it. So a kill
at any instant leaves at worst a spare copy, which the next run to take the lock clears away.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal

from retention_agent.catalog.database import Catalog
from retention_agent.catalog.workspace import Workspace
from retention_agent.engine.recovery import swaps_that_happened
from retention_agent.engine.reserve import without_deleted
from retention_agent.errors import FileError, RetentionError
from retention_agent.ledger.journal import current_user
from retention_agent.ledger.manifest import VERSION, Change, Manifest, Operation
from retention_agent.ledger.results import RestoreResult, RunResult
from retention_agent.ledger.state import State
from retention_agent.ledger.tiers import new_key
from retention_agent.stores.base import Entry, OutcomeUnknownError, StoreError

_SWAPS_AT_ONCE = 8


class Transaction:
    def __init__(self, workspace: Workspace, state: State, run: str, operation: Operation) -> None:
        self.workspace, self.state, self.run, self.operation = workspace, state, run, operation

    def write(self, phase: Literal["begin", "prepare", "commit", "end"], **facts: Any) -> None:
        number, now = self.state.number + 1, datetime.now(UTC)
        manifest = Manifest(VERSION, number, phase, self.run, self.operation, now, current_user(), **facts)
        self.workspace.journal.append(manifest)
        self.state.fold(manifest)

    def swap(self, changes: Sequence[Change]) -> list[Entry | FileError | None]:
        """For each change: the file as it now is, None if it was removed, or why it was left alone."""
        self.write("prepare", changes=tuple(changes))
        with ThreadPoolExecutor(min(_SWAPS_AT_ONCE, len(changes))) as threads:
            swaps = [threads.submit(self._swap, change) for change in changes]
        failures = [error for swap in swaps if (error := swap.exception())]
        if failures:
            raise next((error for error in failures if isinstance(error, OutcomeUnknownError)), failures[0])
        outcomes = [swap.result() for swap in swaps]
        done = (
            c.file.id
            for c, outcome in zip(changes, outcomes, strict=True)
            if not isinstance(outcome, FileError)
        )
        self.write("commit", swapped=tuple(done))
        return outcomes

    def _swap(self, change: Change) -> Entry | FileError | None:
        source = self.workspace.source
        try:
            if change.staged:
                return source.swap(change.staged)
            if change.removes:
                source.delete(change.removes, self.run)
        except FileError as error:
            return error
        return None

    def tidy(self) -> None:
        """Remove all that the run no longer needs. Doing this twice does no harm."""
        workspace, state = self.workspace, self.state
        if (reserve := without_deleted(workspace.tiers, state)) is not None:
            key = new_key(self.run, "reserve", "parquet", "guard")
            self.write("commit", reserve=workspace.tiers.put(workspace.tiers.first, key, reserve))
        workspace.source.sweep(self.run)
        needed = state.needed_keys()
        for store in workspace.tiers.stores.values():
            written = (key for folder in ("parts", "guard") for key in store.keys(f"{folder}/{self.run}"))
            with ThreadPoolExecutor(_SWAPS_AT_ONCE) as threads:
                list(threads.map(store.remove, sorted({*written, *state.released} - needed)))
            store.sweep(self.run)
        if workspace.policy.source.old_versions == "purge":
            for path in sorted(state.rewritten):
                with suppress(FileError):
                    workspace.source.purge(path)

    def end(
        self,
        result: RunResult | None = None,
        restore: RestoreResult | None = None,
        status: str | None = None,
        **totals: Any,
    ) -> None:
        self.write(
            "end",
            result=result,
            restore=restore,
            status=status,
            totals=replace(self.state.totals(), **totals),
        )
        self.workspace.journal.save_snapshot(self.state)
        self.workspace.folder.remember(ledger=self.state.number)


def recover(workspace: Workspace, state: State) -> bool:
    """Finish or undo the work of a run that did not end. The caller holds the lock."""
    if state.unfinished is None:
        return False
    workspace.progress("Recovering an interrupted run", 0, 0)
    transaction = Transaction(workspace, state, state.unfinished.run, state.unfinished.operation)
    if state.pending:
        transaction.write("commit", swapped=swaps_that_happened(workspace, state, transaction.run))
    if state.deleted:
        Catalog(workspace).forget()
    transaction.tidy()
    transaction.end(hot_bytes=None)
    return True


@contextmanager
def locked(workspace: Workspace) -> Iterator[State]:
    """Take the policy's lock, and give the ledger with no run left unfinished."""
    workspace.source.check()
    workspace.check_ledger_place(create=True)
    with workspace.journal.lock():
        state = workspace.read_ledger()
        recover(workspace, state)
        try:
            yield state
        except OutcomeUnknownError:
            # The write may still be on its way, so it is too early to look.
            raise
        except Exception as error:
            workspace.pool.close()
            with suppress(RetentionError, OSError):
                recover(workspace, _swept(workspace))
            if isinstance(error, OSError):
                where = error.filename or "a write failed"
                raise StoreError(
                    f"{where}: {error.strerror or error}. No data was lost; run again"
                ) from error
            raise


def _swept(workspace: Workspace) -> State:
    """Staged files go first where no swap depends on them: on a full disk, that makes room to recover."""
    state = workspace.read_ledger()
    if state.unfinished and not state.pending:
        for store in (workspace.source, *workspace.tiers.stores.values()):
            with suppress(RetentionError):
                store.sweep(state.unfinished.run)
    return state


def begin(workspace: Workspace, state: State, run: str, operation: Operation) -> Transaction:
    transaction = Transaction(workspace, state, run, operation)
    transaction.write(
        "begin",
        policy=workspace.policy.text,
        source=workspace.policy.source.path,
        ledger=workspace.policy.ledger_place.path,
    )
    workspace.job.ledger_seed = state.seed
    workspace.folder.remember(ledger=state.number)
    return transaction
