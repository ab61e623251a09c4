"""The `Dataset` protocol, and the precautions that all datasets take before they change a file.

A change to a file is staged, then committed, and after a kill resolved.
"""

from __future__ import annotations

import posixpath
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from retention_agent.stores.base import ChangedError, Entry, Storage
from retention_agent.stores.problems import FileProblem

if TYPE_CHECKING:
    import pyarrow as pa

MIN_IDLE_NS = 3600 * 10**9


def checksum_key(key: str) -> str:
    """The key of Hadoop's checksum of a file. A stale one fails the reader, and a missing one does not."""
    folder, name = posixpath.split(key)
    return posixpath.join(folder, f".{name}.crc")


def require_idle(written_ns: int, because: str) -> None:
    """Raise `ChangedError` if a file was written within the last hour. `because` says why that matters."""
    if time.time_ns() - written_ns < MIN_IDLE_NS:
        raise ChangedError(f"written less than an hour ago, and {because}; it is handled once it is quiet")


def listing_schema() -> pa.Schema:
    import pyarrow as pa

    text, number = pa.string(), pa.int64()
    return pa.schema({"key": text, "size": number, "mtime_ns": number, "token": text, "problem": text})


@dataclass(frozen=True)
class Staged:
    """New content for a key, durable and hidden from readers. It is stored in manifests."""

    key: str
    size: int
    replaces: Entry | None
    """The file to be replaced, or None when the key must not exist yet."""
    handle: dict[str, str] = field(default_factory=dict)
    """Whatever the dataset needs to find the content again, from another process too."""


@dataclass(frozen=True)
class Version:
    key: str
    id: str


class OldVersions(Protocol):
    """The superseded versions of a dataset's files."""

    def all(self) -> list[Version]: ...

    def size(self, key: str) -> int:
        """The bytes that the superseded versions of a key still hold."""

    def fetch(self, version: Version, scratch: Path) -> AbstractContextManager[Path]:
        """Download a version into `scratch`, and remove the download afterwards."""

    def remove(self, version: Version) -> None: ...

    def purge(self, key: str) -> None:
        """Remove every superseded version of a key."""


class Dataset(Storage, Protocol):
    """A policy's source, whose files their owners may write at any time.

    Every run ends with `sweep`, once its commits are resolved. That also clears the files that were
    displaced, and loses no write: a file that was written to while a killed `delete` had it set aside
    comes back. So look whether a delete happened only after the sweep.
    """

    def list(self) -> pa.Table:
        """Every file but the staged ones, in any order, as the columns of `Entry` and `problem`.

        `problem` is NULL, or the name of the `FileProblem` for which the key must be left alone.
        The times of S3 objects are those of the listing.
        """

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
        """Make the content at a staging path ready for `commit`.

        `like` is the entry to replace, or what `describe` gave for a file that is to be created again. With
        `remote`, another machine may commit it, so the content can't stay on local scratch. `mark` replaces
        any earlier mark, and is left out where the storage has no room for it.
        """

    def commit(self, staged: Staged) -> Entry:
        """Put staged content in place in one step, unless the file changed. No write is lost."""

    def resolve(self, staged: Staged) -> bool | None:
        """After a kill: whether the commit happened, or None where only the content can tell.

        Whatever a writer added to a displaced file is put back into the visible one.
        """

    def delete(self, entry: Entry, run: str) -> None:
        """Remove a user's file unless it changed. No write is lost."""

    def discard(self, staged: Staged) -> None:
        """Drop staged content that won't be committed."""

    def has_files(self) -> bool:
        """Whether there is any file, found without listing them all."""

    def describe(self, key: str) -> dict[str, str]:
        """A file's owner, mode, times and extended attributes, or their S3 equivalents, for `stage`."""

    def mark(self, key: str) -> str | None:
        """The mark that `stage` gave a file. It is no part of the file's description."""

    def set_mark(self, key: str, mark: str) -> None:
        """Mark a file where that can be done without writing it anew."""

    def enclosing_table(self) -> FileProblem | None:
        """The problem that all files have if the root, or a folder above it, is a table with a log."""

    def old_versions(self) -> OldVersions | None:
        """The superseded versions of the files, or None where the storage has never kept any."""
