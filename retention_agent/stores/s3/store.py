"""The `Store` protocol for a prefix in a bucket."""

from __future__ import annotations

import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from retention_agent.stores.base import Entry, MissingError, Staged, Usage, Version
from retention_agent.stores.layout import run_prefix, table_format
from retention_agent.stores.local.failures import explained
from retention_agent.stores.s3 import attributes, listing, reading, swapping, uploads, versions, writing
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.failures import DENIED, MISSING
from retention_agent.stores.s3.lease import Lease

if TYPE_CHECKING:
    import pyarrow as pa

    from retention_agent.policy.model import Place


def open_prefix_or_object(place: Place, has_suffix: bool) -> S3Store:
    bucket = Bucket.at(place)
    named_as_folder = not bucket.prefix or place.path.endswith("/")
    if named_as_folder or listing.first_page(bucket, bucket.prefix, MaxKeys=1).paths():
        return S3Store(bucket)
    name = posixpath.basename(bucket.prefix[:-1])
    parent = replace(bucket, prefix=bucket.prefix.removesuffix(f"{name}/"))
    if parent.call("head_object", name, tolerate=(*MISSING, *DENIED)):
        return S3Store(parent, only=name)
    return S3Store(replace(parent, vacant=name), only=name) if has_suffix else S3Store(bucket)


class S3Store:
    def __init__(self, bucket: Bucket, only: str | None = None) -> None:
        self.bucket, self.only = bucket, only
        self.url = bucket.url
        self._leases: list[Lease] = []
        self._scratch_folders: set[Path] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Store, (self.bucket, self.only)

    def check(self, *, create: bool = False) -> None:
        """A prefix needs no making, and buckets are the owner's to make."""
        self.bucket.check()

    def scan(self) -> pa.Table:
        return listing.scan(self.bucket, self.only)

    def keys(self, prefix: str, after: str = "") -> list[str]:
        if self.only:
            return [self.only] if not prefix and self.stat(self.only) else []
        return listing.keys(self.bucket, f"{prefix.rstrip('/')}/" if prefix else "", after)

    def folders(self) -> list[str]:
        return [] if self.only else listing.folders(self.bucket)

    def has_files(self) -> bool:
        if self.only:
            return self.stat(self.only) is not None
        paths = listing.first_page(self.bucket, self.bucket.prefix).paths()
        return any(not path.endswith("/") for path in paths)

    def enclosing_table(self) -> str | None:
        def names_in(folder: str) -> list[str]:
            # Credentials are often confined to the source's own prefix.
            reply = self.bucket.call("list_objects_v2", Prefix=f"{folder[1:]}/", tolerate=DENIED)
            return listing.ListPage(reply["Xml"]).paths() if reply else []

        root = PurePosixPath("/", self.bucket.prefix)
        return table_format(map(str, [root, *root.parents]), names_in)

    def stat(self, key: str) -> Entry | None:
        head = self.bucket.head(key)
        return attributes.entry_of(key, head) if head else None

    def read(self, key: str) -> bytes:
        return b"".join(self.chunks(key))

    def chunks(self, key: str, start: int = 0, length: int | None = None) -> Iterator[bytes]:
        return reading.chunks(self.bucket, key, start, length)

    def fetch(self, key: str, scratch: Path) -> AbstractContextManager[Path]:
        return reading.download(self.bucket, key, scratch)

    def create(self, key: str, content: bytes | Path) -> None:
        self._require_locks()
        writing.create(self.bucket, key, content)
        if isinstance(content, Path):
            content.unlink()

    def overwrite(self, key: str, content: bytes) -> None:
        self._require_locks()
        with uploads.body_of(content) as body:
            self.bucket.call("put_object", key, **body)
        versions.purge(self.bucket, key)

    def remove(self, key: str) -> None:
        self._require_locks()
        versions.remove(self.bucket, key)

    def set_class(self, key: str, storage_class: str) -> None:
        head = self._head(key)
        if head.get("StorageClass", "STANDARD") != storage_class:
            writing.set_class(self.bucket, key, head, storage_class)
        versions.purge(self.bucket, key)

    def thaw(self, key: str) -> bool:
        return reading.thaw(self.bucket, key)

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        lease = Lease(self.bucket, key)
        with lease.held():
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def describe(self, key: str) -> dict[str, str]:
        return attributes.describe(self.bucket, key, self._head(key))

    def mark(self, key: str) -> str | None:
        return attributes.metadata_value(self._head(key), attributes.MARK)

    def set_mark(self, key: str, mark: str) -> None:
        """An object's metadata changes only with a new copy of it."""

    def staging_path(self, key: str, run: str, scratch: Path) -> Path:
        self._scratch_folders.add(scratch)
        with explained(str(scratch)):
            scratch.mkdir(0o700, parents=True, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix=run_prefix(run), dir=scratch), "content")

    def stage(
        self,
        key: str,
        path: Path,
        run: str,
        like: Entry | dict[str, str],
        *,
        remote: bool = False,
        mark: str | None = None,
    ) -> Staged:
        with ExitStack() as failing, explained(str(path.parent)):
            failing.callback(swapping.remove_staging, path)
            staged = swapping.stage(self.bucket, key, path, run, like, remote, mark)
            failing.pop_all()
        return staged

    def swap(self, staged: Staged) -> Entry:
        return swapping.swap(self.bucket, staged)

    def delete(self, entry: Entry, run: str) -> None:
        swapping.delete(self.bucket, entry)

    def discard(self, staged: Staged) -> None:
        swapping.discard(self.bucket, staged)

    def settle(self, staged: Staged) -> bool | None:
        return swapping.settle(self.bucket, staged)

    def sweep(self, run: str, folders: Sequence[str] | None = None) -> None:
        for scratch in tuple(self._scratch_folders):
            for folder in scratch.glob(f"{run_prefix(run)}*"):
                shutil.rmtree(folder, ignore_errors=True)
        uploads.sweep(self.bucket, run_prefix(run))

    def old_bytes(self, key: str) -> int:
        return versions.old_bytes(self.bucket, key)

    def versioned(self) -> bool:
        return self.bucket.versioning is not None

    def purge(self, key: str) -> None:
        versions.purge(self.bucket, key)

    def old_versions(self) -> list[Version]:
        listed = versions.below(self.bucket, self.only or "") if self.bucket.versioning else ()
        old = (found for found in listed if "Size" in found and not found["IsLatest"])
        named = (Version(found["Key"].removeprefix(self.bucket.prefix), found["VersionId"]) for found in old)
        return [version for version in named if self.only in (None, version.key)]

    def fetch_version(self, version: Version, scratch: Path) -> AbstractContextManager[Path]:
        return reading.download(self.bucket, version.key, scratch, VersionId=version.id)

    def remove_version(self, version: Version) -> None:
        versions.remove_one(self.bucket, version.key, version.id)

    def usage(self) -> Usage | None:
        return None

    def _head(self, key: str) -> Reply:
        if head := self.bucket.head(key):
            return head
        raise MissingError("no such object")

    def _require_locks(self) -> None:
        for lease in self._leases:
            lease.require_held()
