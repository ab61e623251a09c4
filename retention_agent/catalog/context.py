"""What a per-file task needs, wherever it runs."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from retention_agent.datasets.base import Dataset
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.tiers import Tiers
from retention_agent.policy.model import Policy
from retention_agent.stores.base import Entry

_DOWNLOADS = "downloads"
_MAX_CACHED_BYTES = 1_000_000_000


@dataclass(frozen=True)
class TaskContext:
    """The policy, its source and tiers, and a scratch folder. It is pickled and sent to the workers."""

    policy: Policy
    source: Dataset
    tiers: Tiers
    local_scratch: Path
    """The command's scratch folder, on the coordinator's machine."""
    on_cluster: bool = False

    @property
    def scratch(self) -> Path:
        """Where a task puts its temporary files. A cluster's worker uses its own temporary folder."""
        return Path(tempfile.gettempdir()) if self.on_cluster else self.local_scratch

    def cache_downloads_if_small(self, source_bytes: int) -> None:
        """Make the folder in which `fetch` keeps its downloads, so that a run pays for each only once."""
        if self.policy.source.is_s3 and not self.on_cluster and source_bytes <= _MAX_CACHED_BYTES:
            with suppress(OSError):
                (self.local_scratch / _DOWNLOADS).mkdir()

    @contextmanager
    def fetch(self, entry: Entry) -> Iterator[Path]:
        """Yield a local path with the content of a source file."""
        downloads = self.local_scratch / _DOWNLOADS
        caching = self.policy.source.is_s3 and not self.on_cluster and downloads.is_dir()
        cached = downloads / short_digest(entry.key, entry.token) if caching else None
        if cached and cached.exists():
            yield cached
            return
        with self.source.fetch(entry.key, self.scratch) as path:
            if cached:
                with suppress(OSError):
                    os.link(path, cached)
            yield path
