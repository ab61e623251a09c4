"""All that one command opens for one policy."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from retention_agent.catalog.sql import connect
from retention_agent.catalog.state_folder import StateFolder
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.identity import check_not_renamed
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.state import State
from retention_agent.ledger.tiers import Tiers
from retention_agent.policy.model import Policy
from retention_agent.pool import Pool
from retention_agent.progress import Progress, silent
from retention_agent.stores.base import Entry, Store, StoreError
from retention_agent.stores.opening import open_source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_DOWNLOAD_BYTES_KEPT = 1_000_000_000


@dataclass
class Job:
    """What a per-file task needs. It travels to the workers."""

    policy: Policy
    source: Store
    tiers: Tiers
    local_scratch: Path | None
    """None on a cluster, where each worker uses its own temporary folder."""
    keeps_downloads: bool = False
    """A run reads a file several times, so the downloads of a small source are kept until it ends."""

    @property
    def scratch(self) -> Path:
        return self.local_scratch or Path(tempfile.gettempdir())

    def mark(self, path: str) -> str | None:
        """What a thinned file carries, to say which ledger has the rest of it."""
        return None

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


class Workspace:
    def __init__(self, policy: Policy, state: Path | str | None = None, progress: Progress = silent) -> None:
        self.policy = policy
        self.progress = progress
        self.folder = StateFolder(policy, state)
        self.source = open_source(policy.source)
        self.journal = Journal(policy)
        self.tiers = Tiers(policy)
        self.pool = Pool(policy.limits, progress)
        self.scratch = self.folder.new_scratch()
        self.job = Job(policy, self.source, self.tiers, None if policy.limits.scheduler else self.scratch)
        self.policy_digest = short_digest(policy.model_dump(exclude={"limits"}), policy.text)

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
                f"If the archive was removed on purpose, delete {self.folder.path}"
            )

    def require_ledger_place(self) -> None:
        """For commands whose "nothing is archived" must not be the answer of an absent disk."""
        self.journal.store.check()

    def read_ledger(self, *, repairing: bool = False) -> State:
        self.check_ledger_place(create=False)
        state = self.journal.load()
        if state.number < int(self.folder.recall("ledger") or 0) and not repairing:
            raise StoreError(
                f"the ledger at {self.journal.store.url} is older than when it was last seen. "
                "Is its disk mounted? If manifests were lost, `repair` takes the parts in again"
            )
        if not state.number:
            check_not_renamed(self.policy)
        if not repairing:
            self.folder.remember(ledger=state.number)
        return state
