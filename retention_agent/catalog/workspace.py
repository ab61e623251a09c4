"""All that one command opens for one policy."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from retention_agent.catalog.marks import FileMark, read_marks
from retention_agent.catalog.sql import connect
from retention_agent.catalog.state_folder import StateFolder
from retention_agent.datasets.base import Dataset
from retention_agent.datasets.opening import open_source
from retention_agent.errors import UsageError
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.identity import (
    adopt_command,
    check_not_renamed,
    check_source,
    existing_journal,
    find_ledger,
)
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.places import archive_places, lies_in, same_place
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import Tiers
from retention_agent.policy.model import Policy
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.progress import Progress, silent
from retention_agent.stores.base import Entry, StoreError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_DOWNLOAD_BYTES_KEPT = 1_000_000_000


@dataclass
class TaskContext:
    """What a per-file task needs. It travels to the workers."""

    policy: Policy
    source: Dataset
    tiers: Tiers
    local_scratch: Path | None
    """None on a cluster, where each worker uses its own temporary folder."""
    keeps_downloads: bool = False
    """A run reads a file several times, so the downloads of a small source are kept until it ends."""
    ledger_seed: str = ""
    """Empty until the ledger has begun."""

    @property
    def scratch(self) -> Path:
        return self.local_scratch or Path(tempfile.gettempdir())

    def mark(self, path: str) -> str:
        """What a thinned file carries, to say which ledger has the rest of it."""
        return FileMark.of(self.policy, self.ledger_seed).text

    def has_marked(self, key: str) -> bool:
        """Whether a source file carries this ledger's mark."""
        mark = FileMark.on(self.source, key)
        return mark is not None and mark.is_from(self.policy, self.ledger_seed)

    @contextmanager
    def fetch(self, entry: Entry) -> Iterator[Path]:
        """A source file on local disk."""
        kept = self.scratch / short_digest(entry.key, entry.token) if self.keeps_downloads else None
        if kept and kept.exists():
            yield kept
            return
        with self.source.fetch(entry.key, self.scratch) as path:
            if kept:
                with suppress(OSError):
                    os.link(path, kept)
            yield path


def _with_ledger_found(policy: Policy, state: Path | str | None) -> Policy:
    """The policy with `ledger` set to the place that has it, which an edit of `tiers` does not move."""
    folder, places = StateFolder(policy, state), [place.path for place in archive_places(policy)]
    # Once the ledger was found where the policy says, the later tiers need not be asked again.
    if len(places) == 1 or folder.recall("searched") == short_digest(places):
        return policy
    place = find_ledger(policy)
    if place and place.path != policy.ledger_place.path:
        return policy.model_copy(update={"ledger": place})
    if place:
        folder.remember(searched=short_digest(places))
    return policy


class Workspace:
    def __init__(self, policy: Policy, state: Path | str | None = None, progress: Progress = silent) -> None:
        self.policy = policy = _with_ledger_found(policy, state)
        self.progress = progress
        self.folder = StateFolder(policy, state)
        self.source = open_source(policy.source)
        self.journal = Journal(policy)
        self.tiers = Tiers(policy)
        self.pool = Pool(policy.limits, progress)
        self.scratch = self.folder.new_scratch()
        self.job = TaskContext(
            policy, self.source, self.tiers, None if policy.limits.scheduler else self.scratch
        )
        self.policy_digest = short_digest(policy.model_dump(exclude={"limits"}), policy.text)
        self._discarded: set[str] = set()
        self._starts_history = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not KeyboardInterrupt:
            self.pool.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    @cached_property
    def database(self) -> "DuckDBPyConnection":
        """For the catalog. Starting DuckDB takes longer than most of what is asked of it."""
        return connect(self.policy.limits.memory // 2, self.scratch)

    def expect(self, source_bytes: int) -> None:
        downloads = self.policy.source.is_s3 and self.job.local_scratch is not None
        self.job.keeps_downloads = downloads and source_bytes <= _DOWNLOAD_BYTES_KEPT

    def check_ledger_place(self, *, create: bool) -> None:
        """Once this policy has run, a missing folder means a missing disk, and is never made anew."""
        has_run = int(self.folder.recall("ledger") or 0) > 0
        if has_run or create:
            self.journal.store.check(create=not has_run)
        if has_run and not self.journal.store.folders():
            raise StoreError(
                f"{self.journal.store.url} is empty, but this policy has run. Is its disk mounted? "
                f"If the archive was removed on purpose, run {adopt_command(self.policy, self.policy.name)}"
            )

    def require_ledger_place(self) -> None:
        """For commands whose "nothing is archived" must not be the answer of an absent disk."""
        self.journal.store.check()

    def read_ledger(self, *, repairing: bool = False, any_source: bool = False) -> LedgerState:
        """The ledger's state. Raises `UsageError` if it is another source's, or this one's is elsewhere.

        `any_source` is for reading the archive out, or adopting it, when the source is gone or has moved.
        """
        self.check_ledger_place(create=False)
        state = self.journal.load()
        if state.number < int(self.folder.recall("ledger") or 0) and not repairing:
            raise StoreError(
                f"the ledger at {self.journal.store.url} is older than when it was last seen. "
                "Is its disk mounted? If manifests were lost, `repair` takes the parts in again"
            )
        self.job.ledger_seed, self._discarded = state.seed, state.discarded
        self._starts_history = not state.number and not repairing
        if not state.number:
            check_not_renamed(self.policy)
        if self._starts_history:
            self._check_no_ledger_elsewhere()
        if not any_source:
            check_source(self.policy, self.journal, state)
        if not (repairing or any_source):
            source, place = self.policy.source.path, self.policy.ledger_place.path
            self.folder.remember(ledger=state.number, source=source, place=place)
        return state

    def foreign_marks(self, keys: Sequence[str]) -> dict[str, FileMark]:
        """Of these source files, those that another ledger has thinned. Read the ledger first."""
        return {
            key: mark
            for key, mark in read_marks(self.source, self.policy, keys)
            if mark.seed not in self._discarded and not mark.is_from(self.policy, self.job.ledger_seed)
        }

    def check_first_history(self, keys: Sequence[str]) -> None:
        """Without a ledger, raise `UsageError` if these files' marks show that the policy has had one."""
        source, place = self.policy.source.path, self.policy.ledger_place
        for mark in self.foreign_marks(keys).values() if self._starts_history else ():
            nested = lies_in(source, mark.source) != lies_in(mark.source, source)
            if mark.policy != self.policy.name or nested:
                continue
            if place.is_s3 or os.path.exists(place.path) or not same_place(mark.ledger, place.path):
                raise self._ledger_elsewhere(mark.ledger)
            # Its disk is absent. A command that only reads names that gap, and no later one makes the folder.
            self.folder.remember(ledger=1)
            return

    def _check_no_ledger_elsewhere(self) -> None:
        for place in self.folder.used_ledgers().values():
            journal = existing_journal(self.policy, place) if place else None
            # Once all was restored, nothing ties the source to its old ledger.
            if journal is None or (old := journal.load()).unfinished or old.totals().files_thinned:
                raise self._ledger_elsewhere(place)

    def _ledger_elsewhere(self, place: str | None) -> UsageError:
        policy = self.policy
        if place and same_place(place, policy.ledger_place.path):
            advice = "Is its disk mounted? If manifests were lost, `repair` takes the parts in again."
        else:
            advice = (
                f"Put {place or 'its place'} back among `tiers`, or move its folder `{policy.name}` here."
            )
        return UsageError(
            f"{policy.where('tiers')}: {policy.ledger_place.path} has no ledger, but `{policy.name}` has run "
            f"on this source before. {advice} If that archive is gone for good, run "
            f"{adopt_command(policy, policy.name)}"
        )
