"""The `Storage` and `BlobStore` protocols, and their errors. Keys are relative paths with forward slashes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from retention_agent.errors import FileError, RetentionError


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


@contextmanager
def on_failure(cleanup: Callable[..., object], *arguments: object) -> Iterator[None]:
    """Call `cleanup` with the arguments if the block raises."""
    try:
        yield
    except BaseException:
        cleanup(*arguments)
        raise


class Storage(Protocol):
    """What blob stores and datasets share. Both can be pickled and shared between threads.

    A problem with one key is a `FileError`; a problem with the whole folder or prefix is a `StoreError`.
    """

    url: str

    def check(self, *, create: bool = False) -> None:
        """Raise `StoreError` unless the root is there. `create` makes a missing last folder."""

    def keys(self, prefix: str, after: str = "") -> list[str]:
        """The sorted keys below a folder, which need not exist, that are greater than `after`.

        It imports nothing heavy, and does not enter the sub-folders that sort before `after`.
        """

    def stat(self, key: str) -> Entry | None: ...

    def read(self, key: str) -> bytes:
        """Read a small file whole."""
        return b"".join(self.chunks(key))

    def chunks(self, key: str, start: int = 0, length: int | None = None) -> Iterator[bytes]:
        """Read a file or a range of it, from the storage itself and not from a copy."""

    def fetch(self, key: str, scratch: Path) -> AbstractContextManager[Path]:
        """A local path to read: the file itself, or a download into `scratch` that is removed after."""

    def staging_path(self, key: str, run: str, scratch: Path) -> Path:
        """Where to write new content for a key. Only the agent's user can read it there."""

    def sweep(self, run: str, folders: Sequence[str] | None = None) -> None:
        """Remove what a run left at its staging paths, and the unfinished writes of dead processes.

        With `folders`, only those need be looked at, and nothing below them.
        """


class BlobStore(Storage, Protocol):
    """Holds the agent's own files: a tier or a ledger."""

    def folders(self) -> list[str]:
        """The names of the folders directly below the root."""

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
