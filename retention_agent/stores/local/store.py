"""The `BlobStore` protocol for a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from retention_agent.errors import FileError, LockedError
from retention_agent.stores.base import MissingError, StoreError
from retention_agent.stores.layout import HIDDEN
from retention_agent.stores.local import creating
from retention_agent.stores.local.storage import LocalStorage
from retention_agent.stores.local.tree import PRIVATE, inherit


class LocalStore(LocalStorage):
    def folders(self) -> list[str]:
        names: list[str] = []
        with suppress(MissingError), self.tree.folder([]) as root, os.scandir(root) as items:
            names = [item.name for item in items if item.is_dir(follow_symlinks=False)]
        return sorted(name for name in names if not name.startswith(HIDDEN))

    def create(self, key: str, content: bytes | Path) -> None:
        with self.tree.name(key, PRIVATE) as name:
            creating.create(name, content)

    def overwrite(self, key: str, content: bytes) -> None:
        with self.tree.name(key, PRIVATE) as name:
            creating.overwrite(name, content)

    def remove(self, key: str) -> None:
        with suppress(MissingError), self.tree.name(key) as name:
            name.unlink()
            os.fsync(name.folder)

    def set_class(self, key: str, storage_class: str) -> None:
        """A folder has one class."""

    def thaw(self, key: str) -> bool:
        return True

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(self.tree.root / key, timeout=0, thread_local=False)
        try:
            with self.tree.name(key, PRIVATE) as name:
                with name.open(os.O_CREAT) as file:
                    inherit(file, name.folder, creating.FILE_MODE)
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
