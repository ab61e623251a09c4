"""Hearing of changed files from the kernel, where it can tell."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from retention_agent.catalog.paths import is_selected
from retention_agent.policy.model import Source
from retention_agent.service.logs import log
from retention_agent.stores.layout import HIDDEN

# Reads, and each write to a file that is still open, are left out: on a busy disk they never end.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
]
_REMOTE = ("nfs", "cifs", "smb", "ceph", "fuse", "lustre", "gpfs", "9p", "virtiofs", "afs", "beegfs")


class _Handler(events.FileSystemEventHandler):
    def __init__(self, hear: Callable[[str, bool], None]) -> None:
        self._hear = hear

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for path in filter(None, (event.src_path, event.dest_path)):
            self._hear(os.fsdecode(path), event.is_directory)


class _Shortage(logging.Handler):
    """Once a watch is running, watchdog only logs that inotify had no room for a new folder."""

    seen = False

    def emit(self, record: logging.LogRecord) -> None:
        self.seen = True


_shortage = _Shortage(logging.WARNING)
logging.getLogger("watchdog.observers.inotify").addHandler(_shortage)


def watch(folder: Path, hear: Callable[[str, bool], None], recursive: bool = False) -> BaseObserver | None:
    """`hear` gets each changed path, and whether it is a folder. None means: poll."""
    observer = Observer()
    try:
        observer.schedule(_Handler(hear), str(folder), recursive=recursive, event_filter=_CHANGES)
        observer.start()
    except OSError as error:
        observer.stop()
        log.warning("polling", path=str(folder), cause=f"it can't be watched: {error.strerror}")
        return None
    return observer


def is_remote(path: Path) -> bool:
    """The kernel does not hear of what other machines write."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of mounts on one point, as with an automounter, the last is on top.
    top = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return top is not None and top.fstype.startswith(_REMOTE)


class SourceWatch:
    """Knows when a file that a policy is about last changed."""

    def __init__(self, source: Source, state: Path, wake: Callable[[], None]) -> None:
        self.changed_at = 0.0
        self._source, self._state, self._wake = source, state.resolve(), wake
        self._root = Path(source.path)
        self._observer: BaseObserver | None = None
        self._identity: tuple[int, int] | None = None

    def renew(self) -> bool:
        """Watch the source, anew if it was replaced or mounted. True if no change can have gone unheard."""
        if self._source.is_s3:
            return False
        self._root = Path(self._source.path).resolve()
        folder = self._root if self._root.is_dir() else self._root.parent
        try:
            status = folder.stat()
        except OSError:
            return False
        if self._observer and self._identity == (status.st_dev, status.st_ino):
            return not _shortage.seen
        self.close()
        if not is_remote(folder):
            self._identity = (status.st_dev, status.st_ino)
            self._observer = watch(folder, self._hear, recursive=folder == self._root)
        return False

    def close(self) -> None:
        if self._observer:
            self._observer.stop()
        self._observer = None

    def _hear(self, name: str, is_folder: bool) -> None:
        path = Path(name)
        if HIDDEN in name or not path.is_relative_to(self._root) or path.is_relative_to(self._state):
            return
        if not (is_folder or path == self._root or is_selected(self._source, self._key(path))):
            return
        # Events come late, so only the file's own time tells whether the last index saw the change.
        for witness in (path, *path.parents):
            with suppress(OSError):
                self.changed_at = max(self.changed_at, witness.lstat().st_ctime)
                break
        self._wake()

    def _key(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()
