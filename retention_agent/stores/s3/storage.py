"""The `Storage` protocol for a prefix in a bucket: reading objects, and staging new ones on local scratch."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from retention_agent.stores.base import Entry, MissingError, Storage
from retention_agent.stores.layout import TEMP_PREFIX, run_prefix
from retention_agent.stores.local.errors import translate_os_errors
from retention_agent.stores.s3 import attributes, downloads, listing, uploads
from retention_agent.stores.s3.bucket import Bucket, Reply


class S3Storage(Storage):
    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket
        self.url = bucket.url
        self._scratch_folders: set[Path] = set()

    def check(self, *, create: bool = False) -> None:
        """Check that the bucket answers. A prefix needs no creating, and the agent creates no bucket."""
        self.bucket.check()

    def keys(self, prefix: str, after: str = "") -> list[str]:
        root, folder = self.bucket.prefix, f"{prefix.rstrip('/')}/" if prefix else ""
        pages = listing.pages(self.bucket, root + folder, **({"StartAfter": root + after} if after else {}))
        keys = (path[len(root) :] for page in pages for path in page.paths() if not path.endswith("/"))
        return sorted(key for key in keys if key > after and f"/{TEMP_PREFIX}" not in f"/{key}")

    def stat(self, key: str) -> Entry | None:
        head = self.bucket.head(key)
        return attributes.entry_of(key, head) if head else None

    def chunks(self, key: str, start: int = 0, length: int | None = None) -> Iterator[bytes]:
        return downloads.chunks(self.bucket, key, start, length)

    def fetch(self, key: str, scratch: Path) -> AbstractContextManager[Path]:
        return downloads.download(self.bucket, key, scratch)

    def staging_path(self, key: str, run: str, scratch: Path) -> Path:
        self._scratch_folders.add(scratch)
        with translate_os_errors(str(scratch)):
            scratch.mkdir(0o700, parents=True, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix=run_prefix(run), dir=scratch), "content")

    def sweep(self, run: str, folders: Sequence[str] | None = None) -> None:
        for scratch in tuple(self._scratch_folders):
            for folder in scratch.glob(f"{run_prefix(run)}*"):
                shutil.rmtree(folder, ignore_errors=True)
        uploads.sweep(self.bucket, run_prefix(run))

    def _head(self, key: str) -> Reply:
        if head := self.bucket.head(key):
            return head
        raise MissingError("no such object")
