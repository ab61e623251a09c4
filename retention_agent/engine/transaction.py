"""A run as a transaction on the ledger.

The order of writes follows from two invariants. A file is swapped only after a durable `prepare`
names its parts. A part is removed only on proof that its rows are elsewhere or were ordered deleted.
So a kill at any instant leaves at worst a redundant copy, which the next run to take the lock deletes.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

from retention_agent.catalog.context import TaskContext
from retention_agent.engine.delete_parts import delete_unneeded
from retention_agent.engine.part_writer import PartWriter
from retention_agent.engine.reserve_update import reserve_without_deleted
from retention_agent.errors import FileError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.health import unlisted_parts
from retention_agent.ledger.journal import current_user
from retention_agent.ledger.lineage import Part
from retention_agent.ledger.manifest import VERSION, Change, Manifest, Operation
from retention_agent.ledger.redaction import redact
from retention_agent.ledger.results import RestoreResult, RunResult
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import FOLDERS, WHOLE_FILES, new_key
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import Entry, OutcomeUnknownError

Item = TypeVar("Item")
SwapOutcome = Entry | FileError | None
"""The file as it is after the swap, the reason why it was left alone, or None if it was removed."""
_SWAPS_AT_ONCE = 8
_MAX_BATCH_FILES, _MAX_BATCH_BYTES = 500, 256_000_000


def in_batches(items: Iterable[Item], size: Callable[[Item], int] = lambda item: 0) -> Iterator[list[Item]]:
    """Group items by count and by total size, so that few manifests are written and little is staged."""
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) >= _MAX_BATCH_FILES or total >= _MAX_BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _staged_bytes(change: Change) -> int:
    return (change.staged.size if change.staged else 0) + sum(take.freed for take in change.added)


@dataclass(frozen=True)
class Transaction:
    """One run's changes. Nothing is written before `begin`, so a dry run has one too."""

    context: TaskContext
    pool: Pool
    ledger: Ledger
    state: LedgerState
    run: str
    operation: Operation

    def begin(self) -> None:
        """Write the `begin` manifest. The caller holds the lock."""
        policy = self.context.policy
        # Later searches for unlisted parts start at this run, so it carries the known ones forward.
        unlisted = () if self.operation == "apply" else tuple(unlisted_parts(self.context.tiers, self.state))
        source, ledger = policy.source.path, policy.ledger_place.path
        self.write("begin", policy=policy.text, source=source, ledger=ledger, unlisted=unlisted)
        self.ledger.folder.set_note(ledger=self.state.number)

    @property
    def writer(self) -> PartWriter:
        return PartWriter(self.context, self.run, self.state.seed)

    def write(self, phase: Literal["begin", "prepare", "commit", "end"], **fields: Any) -> None:
        """Append the next manifest, durably, and apply it to `state`."""
        number, now = self.state.number + 1, datetime.now(UTC)
        manifest = Manifest(VERSION, number, phase, self.run, self.operation, now, current_user(), **fields)
        self.ledger.journal.append(manifest)
        self.state.apply_manifest(manifest)

    def commit(self, changes: Sequence[Change], **fields: Any) -> None:
        """Write a `commit` for changes that need no swap, unless there is nothing to record."""
        if changes or fields:
            self.write("commit", changes=self._store_whole_file_labels(changes), **fields)

    def _store_whole_file_labels(self, changes: Sequence[Change]) -> tuple[Change, ...]:
        """Store the labels of the whole files that these changes add to the archive."""
        new = [(c, t) for c in changes for t in c.added if t.kind == "file" and t.part and not t.label]
        if not new:
            return tuple(changes)
        tiers, key = self.context.tiers, new_key(self.run, "labels", "json", WHOLE_FILES)
        takes = [(self.state.after(change), take) for change, take in new]
        tiers.put(tiers.first, key, self.writer.sealed_labels(takes))
        labelled = {take.id: replace(take, label=key) for _, take in new}
        return tuple(replace(c, added=tuple(labelled.get(t.id, t) for t in c.added)) for c in changes)

    def put_reserve(self, data: bytes) -> Part:
        tiers = self.context.tiers
        return tiers.put(tiers.first, new_key(self.run, "reserve", "parquet", "guard"), data)

    def swap(self, staged: Iterable[tuple[Item, Change]]) -> Iterator[tuple[Item, Change, SwapOutcome]]:
        """Swap staged files in, a batch at a time. Yields each with its outcome, once that is committed."""
        for batch in in_batches(staged, lambda pair: _staged_bytes(pair[1])):
            outcomes = self._swap_batch([change for _, change in batch])
            for (item, change), outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, FileError) and change.staged:
                    self.context.source.discard(change.staged)
                yield item, change, outcome

    def _swap_batch(self, changes: Sequence[Change]) -> list[SwapOutcome]:
        self.write("prepare", changes=self._store_whole_file_labels(changes))
        with ThreadPoolExecutor(min(_SWAPS_AT_ONCE, len(changes))) as threads:
            swaps = [threads.submit(self._swap_file, change) for change in changes]
        failures = [error for swap in swaps if (error := swap.exception())]
        if failures:
            raise next((error for error in failures if isinstance(error, OutcomeUnknownError)), failures[0])
        outcomes = [swap.result() for swap in swaps]
        pairs = zip(changes, outcomes, strict=True)
        swapped = tuple(change.file.id for change, outcome in pairs if not isinstance(outcome, FileError))
        self.write("commit", swapped=swapped)
        return outcomes

    def _swap_file(self, change: Change) -> SwapOutcome:
        source = self.context.source
        try:
            if change.staged:
                return source.commit(change.staged)
            if change.removes:
                source.delete(change.removes, self.run)
        except FileError as error:
            return error
        return None

    def clean_up(self, redundant: Collection[str] | None = None) -> None:
        """Delete the temporary files, parts and old versions that the run no longer needs. Repeatable.

        `redundant` has the keys that the caller has proved to be copies. Only a process that wrote all the
        run's manifests may omit it: it knows that no file was swapped for a part that none of them names.
        """
        context, state = self.context, self.state
        if state.deleted:
            self._scrub_records()
        context.source.sweep(self.run)
        written = context.tiers.keys_of_run(self.run)
        delete_unneeded(context.tiers, state, written if redundant is None else redundant, written)
        # Temporary files lie beside their part's place, or above it while the run's folder is not yet there.
        folders = ["", *(path for folder in FOLDERS for path in (folder, f"{folder}/{self.run}"))]
        for store in context.tiers.stores.values():
            store.sweep(self.run, folders)
        if context.policy.source.old_versions == "purge" or self.operation == "erase":
            for path in sorted(state.rewritten):
                with suppress(FileError):
                    if versions := context.source.old_versions():
                        versions.purge(path)

    def _scrub_records(self) -> None:
        """Remove what deleted rows have left in the reserve, the manifests and the saved plans."""
        if (reserve := reserve_without_deleted(self.context.tiers, self.state)) is not None:
            self.write("commit", reserve=self.put_reserve(reserve))
        if self.state.names_keys and redact(self.ledger.journal):
            self.write("commit", redacted=True)
        self.ledger.folder.retire_plans()

    def end(
        self,
        result: RunResult | None = None,
        restore: RestoreResult | None = None,
        status: str | None = None,
        **totals: Any,
    ) -> None:
        """Write the `end` manifest and the snapshot. `totals` overrides fields of `Totals`."""
        state = self.state
        fields = {"totals": replace(state.totals(), **totals), "undeleted": tuple(sorted(state.undeleted))}
        self.write("end", result=result, restore=restore, status=status, **fields)
        self.ledger.journal.save_snapshot(state)
        self.ledger.folder.set_note(ledger=state.number)
