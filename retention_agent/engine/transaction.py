"""A run as a transaction on the ledger.

The order of writes follows from two invariants. A file is swapped only after a durable `prepare`
names its parts. A part is removed only on proof that its rows are elsewhere or were ordered deleted.
So a kill at any instant leaves at worst a spare copy, which the next run to take the lock clears away.
"""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal

from retention_agent.catalog.context import TaskContext
from retention_agent.engine import delete_parts
from retention_agent.engine.part_labels import WHOLE_FILES, labels_of
from retention_agent.engine.part_writer import PartWriter
from retention_agent.engine.reserve_update import without_deleted
from retention_agent.errors import FileError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.health import unlisted_parts
from retention_agent.ledger.journal import current_user
from retention_agent.ledger.lineage import Part
from retention_agent.ledger.manifest import VERSION, Change, Manifest, Operation, seal
from retention_agent.ledger.redaction import redact
from retention_agent.ledger.results import RestoreResult, RunResult
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import new_key
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import Entry, OutcomeUnknownError

_SWAPS_AT_ONCE = 8


class Transaction:
    """One run's changes. Nothing is written before `begin`, so a dry run has one too."""

    def __init__(
        self,
        context: TaskContext,
        pool: Pool,
        ledger: Ledger,
        state: LedgerState,
        run: str,
        operation: Operation,
    ) -> None:
        self.context, self.pool, self.ledger = context, pool, ledger
        self.state, self.run, self.operation = state, run, operation

    def begin(self) -> None:
        """Write the `begin` manifest. The caller holds the lock."""
        policy = self.context.policy
        # Later looks start from this run, so it carries on the parts that no manifest names, until a repair.
        unlisted = () if self.operation == "apply" else tuple(unlisted_parts(self.context.tiers, self.state))
        self.write(
            "begin",
            policy=policy.text,
            source=policy.source.path,
            ledger=policy.ledger_place.path,
            unlisted=unlisted,
        )
        self.ledger.folder.remember(ledger=self.state.number)

    @property
    def writer(self) -> PartWriter:
        return PartWriter(self.context, self.run, self.state.seed)

    def write(self, phase: Literal["begin", "prepare", "commit", "end"], **facts: Any) -> None:
        number, now = self.state.number + 1, datetime.now(UTC)
        manifest = Manifest(VERSION, number, phase, self.run, self.operation, now, current_user(), **facts)
        self.ledger.journal.append(manifest)
        self.state.fold(manifest)

    def commit(self, changes: Sequence[Change], **facts: Any) -> None:
        """Record changes that need no swap."""
        if changes or facts:
            self.write("commit", changes=self._labelled(changes), **facts)

    def _labelled(self, changes: Sequence[Change]) -> tuple[Change, ...]:
        """Store the labels of the whole files that these changes add to the archive."""
        new = [(c, t) for c in changes for t in c.added if t.kind == "file" and t.part and not t.label]
        if not new:
            return tuple(changes)
        tiers, key = self.context.tiers, new_key(self.run, "labels", "json", WHOLE_FILES)
        takes = [(self.state.after(change), take) for change, take in new]
        tiers.put(tiers.first, key, seal(labels_of(self.state.seed, self.context.policy.source.path, takes)))
        labelled = {take.id: replace(take, label=key) for _, take in new}
        return tuple(replace(c, added=tuple(labelled.get(t.id, t) for t in c.added)) for c in changes)

    def put_reserve(self, data: bytes) -> Part:
        tiers = self.context.tiers
        return tiers.put(tiers.first, new_key(self.run, "reserve", "parquet", "guard"), data)

    def swap(self, changes: Sequence[Change]) -> list[Entry | FileError | None]:
        """For each change: the file as it now is, None if it was removed, or why it was left alone."""
        self.write("prepare", changes=self._labelled(changes))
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
        source = self.context.source
        try:
            if change.staged:
                return source.commit(change.staged)
            if change.removes:
                source.delete(change.removes, self.run)
        except FileError as error:
            return error
        return None

    def tidy(self, spare: Collection[str] | None = None) -> None:
        """Remove all that the run no longer needs. Doing this twice does no harm.

        Only a process that wrote all of the run's manifests may leave `spare` out. It knows that a part
        of the run that none of them names was never swapped for, so its rows are where they were.
        """
        context, state = self.context, self.state
        if state.deleted:
            self._scrub_records()
        context.source.sweep(self.run)
        written = delete_parts.written_by(context.tiers, self.run)
        keys = delete_parts.removable(state, written, written if spare is None else spare)
        state.undeleted = delete_parts.remove(context.tiers, keys)
        # Drafts lie beside their part's place, or above it while the run's folder is not yet there.
        folders = [
            "",
            *(path for folder in delete_parts.FOLDERS for path in (folder, f"{folder}/{self.run}")),
        ]
        for store in context.tiers.stores.values():
            store.sweep(self.run, folders)
        if context.policy.source.old_versions == "purge" or self.operation == "erase":
            for path in sorted(state.rewritten):
                with suppress(FileError):
                    if versions := context.source.old_versions():
                        versions.purge(path)

    def _scrub_records(self) -> None:
        """Deleted rows leave the agent's own records too."""
        if (reserve := without_deleted(self.context.tiers, self.state)) is not None:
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
        state = self.state
        facts = {"totals": replace(state.totals(), **totals), "undeleted": tuple(sorted(state.undeleted))}
        self.write("end", result=result, restore=restore, status=status, **facts)
        self.ledger.journal.save_snapshot(state)
        self.ledger.folder.remember(ledger=state.number)
