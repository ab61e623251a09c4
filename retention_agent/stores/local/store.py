"""The `BlobStore` protocol for a folder. Files are written whole, durably and closed to other users."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from retention_agent.errors import FileError, LockedError
from retention_agent.stores.base import MissingError, StoreError, on_failure
from retention_agent.stores.layout import CHUNK_BYTES, TEMP_PREFIX
from retention_agent.stores.local import syscalls
from retention_agent.stores.local.storage import UNFINISHED, LocalStorage
from retention_agent.stores.local.syscalls import PathAt
from retention_agent.stores.local.tree import PRIVATE_MASK, inherit_permissions

FILE_MODE = 0o660


class LocalStore(LocalStorage):
    def folders(self) -> list[str]:
        names: list[str] = []
        with suppress(MissingError), self.tree.folder([]) as root, os.scandir(root) as items:
            names = [item.name for item in items if item.is_dir(follow_symlinks=False)]
        return sorted(name for name in names if not name.startswith(TEMP_PREFIX))

    def create(self, key: str, content: bytes | Path) -> None:
        with self.tree.name(key, PRIVATE_MASK) as name:
            if name.status():
                raise FileExistsError(errno.EEXIST, "exists")
            if isinstance(content, bytes) or not _try_move(content, name):
                _write(name, content, syscalls.rename_no_replace)
            os.fsync(name.folder)
            if isinstance(content, Path):
                content.unlink(missing_ok=True)

    def overwrite(self, key: str, content: bytes) -> None:
        with self.tree.name(key, PRIVATE_MASK) as name:
            _write(name, content, PathAt.rename)
            os.fsync(name.folder)

    def remove(self, key: str) -> None:
        with suppress(MissingError), self.tree.name(key) as name:
            name.unlink()
            os.fsync(name.folder)

    def set_class(self, key: str, storage_class: str) -> None:
        """Do nothing, since a folder has no storage classes."""

    def thaw(self, key: str) -> bool:
        return True

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(self.tree.root / key, timeout=0, thread_local=False)
        try:
            with self.tree.name(key, PRIVATE_MASK) as name:
                with name.open(os.O_CREAT) as file:
                    inherit_permissions(file, name.folder, FILE_MODE)
                with suppress(filelock.Timeout):
                    lock.acquire()
        except FileError as error:
            raise StoreError(f"{self.url}/{key}: {error}") from error
        if not lock.is_locked:
            raise LockedError(f"{self.url}/{key}: another run holds the lock; wait for it to end")
        try:
            yield
        finally:
            lock.release()


def _try_move(path: Path, target: PathAt) -> bool:
    """Rename a file into place. False if it is on another filesystem or has other links."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_dev != os.fstat(target.folder).st_dev or status.st_nlink > 1:
            return False
        _set_owner_and_sync(file.fileno(), target)
    try:
        # An absolute name ignores the folder that comes with it.
        syscalls.rename_no_replace(target.sibling(os.path.realpath(path)), target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _write(target: PathAt, content: bytes | Path, rename: Callable[[PathAt, PathAt], object]) -> None:
    unfinished = target.sibling(UNFINISHED + secrets.token_hex(8))
    with unfinished.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file, on_failure(unfinished.unlink):
        fcntl.flock(file, fcntl.LOCK_EX)
        if isinstance(content, bytes):
            syscalls.write_all(file, content)
        else:
            with content.open("rb") as source, open(file, "wb", closefd=False) as sink:
                shutil.copyfileobj(source, sink, CHUNK_BYTES)
        _set_owner_and_sync(file, target)
        rename(unfinished, target)


def _set_owner_and_sync(file: int, target: PathAt) -> None:
    inherit_permissions(file, target.folder, FILE_MODE)
    os.fsync(file)
