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
_DOWNLOAD_BYTES_KEPT = 1_000_000_000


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

    @property
    def _downloads_locally(self) -> bool:
        return self.policy.source.is_s3 and not self.on_cluster

    def cache_downloads_if_small(self, source_bytes: int) -> None:
        """Make the folder in which `fetch` keeps its downloads, since a run reads a file several times."""
        if self._downloads_locally and source_bytes <= _DOWNLOAD_BYTES_KEPT:
            with suppress(OSError):
                (self.local_scratch / _DOWNLOADS).mkdir()

    @contextmanager
    def fetch(self, entry: Entry) -> Iterator[Path]:
        """A source file on local disk."""
        downloads = self.local_scratch / _DOWNLOADS
        kept = (
            downloads / short_digest(entry.key, entry.token)
            if self._downloads_locally and downloads.is_dir()
            else None
        )
        if kept and kept.exists():
            yield kept
            return
        with self.source.fetch(entry.key, self.scratch) as path:
            if kept:
                with suppress(OSError):
                    os.link(path, kept)
            yield path
