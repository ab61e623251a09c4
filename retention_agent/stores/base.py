"""What every store offers. Keys are relative paths with forward slashes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from retention_agent.errors import FileError, RetentionError

if TYPE_CHECKING:
    import pyarrow as pa


class StoreError(RetentionError):
    """The store as a whole failed: missing, full or out of reach. The operation did not happen."""


class OutcomeUnknownError(StoreError):
    """A write may or may not have happened. Undo nothing: the next command looks first."""


class MissingError(FileError):
    """There is no such key."""


class ExistsError(FileError):
    """The key is taken."""


class ChangedError(FileError):
    """The file is not as it was seen, or is being written. It was left as its owner has it."""


class ColdError(FileError):
    """The object must thaw before it can be read."""


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    size: int
    mtime_ns: int
    """When the owner last wrote the data. The agent's rewrites keep it."""
    token: str
    """Changes whenever the content may have changed, even at the same size and mtime."""


def scan_schema() -> pa.Schema:
    import pyarrow as pa

    text, number = pa.string(), pa.int64()
    return pa.schema({"key": text, "size": number, "mtime_ns": number, "token": text, "problem": text})


@dataclass(frozen=True)
class Staged:
    """New content for a key, durable and hidden from readers. It is stored in manifests."""

    key: str
    size: int
    replaces: Entry | None
    """None when the key must not exist yet."""
    handle: dict[str, str] = field(default_factory=dict)
    """Whatever the store needs to find the content again, from another process too."""


@dataclass(frozen=True)
class Version:
    key: str
    id: str


@dataclass(frozen=True)
class Usage:
    total: int
    free: int


class Store(Protocol):
    """A folder or a prefix. Stores can be pickled and shared between threads.

    A problem with one key is a `FileError`; a problem with the whole store is a `StoreError`.
    """

    url: str

    def check(self, *, create: bool = False) -> None:
        """Raise `StoreError` unless the root is there. `create` makes a missing last folder."""

    def scan(self) -> pa.Table:
        """Every file but the staged ones, in any order, as the columns of `Entry` and `problem`.

        `problem` is NULL, or why the key must be left alone: a link, not a regular file, a folder
        that can't be listed. The times of S3 objects are those of the listing.
        """

    def keys(self, prefix: str, after: str = "") -> list[str]:
        """The sorted keys below a folder, which need not exist, that are greater than `after`.

        It imports nothing heavy, and does not enter the sub-folders that sort before `after`.
        """

    def folders(self) -> list[str]:
        """The names of the folders directly below the root."""

    def has_files(self) -> bool:
        """Whether there is any file, found without listing them all."""

    def enclosing_table(self) -> str | None:
        """`Delta`, `Iceberg` or `Hudi`, if a folder above the root is such a table."""

    def stat(self, key: str) -> Entry | None: ...

    def read(self, key: str) -> bytes:
        """A small file, whole."""

    def chunks(self, key: str, start: int = 0, length: int | None = None) -> Iterator[bytes]:
        """A file or a range of it, read from the storage itself and not from a copy."""

    def fetch(self, key: str, scratch: Path) -> AbstractContextManager[Path]:
        """A local path to read: the file itself, or a download into `scratch` that is removed after."""

    def create(self, key: str, content: bytes | Path) -> None:
        """Write one of the agent's own files, whole and durably, unless it exists. A path is consumed."""

    def overwrite(self, key: str, content: bytes) -> None:
        """Replace or write one of the agent's own files in one step, leaving no old version."""

    def remove(self, key: str) -> None:
        """Remove one of the agent's own files with all its versions. A missing key is no error."""

    def set_class(self, key: str, storage_class: str) -> None:
        """Move one of the agent's own objects to a storage class, leaving no warm version."""

    def thaw(self, key: str) -> bool:
        """Whether the object can be read now. If not, ask for it to be made readable."""

    def lock(self, key: str) -> AbstractContextManager[None]:
        """Hold a lock that a dead process does not keep, or raise `LockedError` at once."""

    def describe(self, key: str) -> dict[str, str]:
        """Owner, mode, times and extended attributes, or their S3 kin, for `stage` to put back."""

    def mark(self, key: str) -> str | None:
        """The mark that `stage` gave a file. It is no part of the file's description."""

    def set_mark(self, key: str, mark: str) -> None:
        """Mark a file where that can be done without writing it anew."""

    def staging_path(self, key: str, run: str, scratch: Path) -> Path:
        """Where to write new content for a key. Only the agent's user can read it there."""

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
        """Make the content at a staging path ready to replace an entry, or to return as described.

        With `remote`, another machine may do the swap, so the content can't stay on local scratch.
        `mark` replaces any earlier mark, and is left out where the storage has no room for it.
        """

    def swap(self, staged: Staged) -> Entry:
        """Put staged content in place in one step, unless the file changed. No write is lost."""

    def delete(self, entry: Entry, run: str) -> None:
        """Remove a user's file unless it changed. No write is lost."""

    def discard(self, staged: Staged) -> None:
        """Drop staged content that won't be swapped in."""

    def settle(self, staged: Staged) -> bool | None:
        """After a kill: whether the swap happened, or None where only the content can tell.

        Whatever a writer added to a displaced file is put back into the visible one.
        """

    def sweep(self, run: str, folders: Sequence[str] | None = None) -> None:
        """Clear all that a run staged or displaced, once its swaps are settled. No write is lost.

        Every run ends with this. A file that was written to while a killed `delete` had it set
        aside comes back, so look whether a delete happened only after the sweep.
        With `folders`, only those need be looked at, and nothing below them.
        """

    def old_bytes(self, key: str) -> int:
        """What superseded versions of the key still hold."""

    def versioned(self) -> bool: ...

    def purge(self, key: str) -> None:
        """Remove the superseded versions of a user's file."""

    def old_versions(self) -> list[Version]:
        """Every superseded version of every key."""

    def fetch_version(self, version: Version, scratch: Path) -> AbstractContextManager[Path]: ...

    def remove_version(self, version: Version) -> None: ...

    def usage(self) -> Usage | None:
        """The filesystem's size and free space; None for S3."""
