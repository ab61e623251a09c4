"""Watches folders for changed files through inotify."""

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
from retention_agent.stores.layout import TEMP_PREFIX

# Reads, and each write to a file that is still open, are left out: on a busy disk they never end.
_CHANGE_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
]
_REMOTE_TYPES = ("nfs", "cifs", "smb", "ceph", "fuse", "lustre", "gpfs", "9p", "virtiofs", "afs", "beegfs")
ChangeCallback = Callable[[str, bool], None]


class _EventHandler(events.FileSystemEventHandler):
    def __init__(self, callback: ChangeCallback) -> None:
        self._callback = callback

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for path in filter(None, (event.src_path, event.dest_path)):
            self._callback(os.fsdecode(path), event.is_directory)


class _WatchLimitDetector(logging.Handler):
    """Detects that inotify had no watch left for a new folder, which a running watchdog only logs."""

    reached = False

    def emit(self, record: logging.LogRecord) -> None:
        self.reached = True


_watch_limit = _WatchLimitDetector(logging.WARNING)
logging.getLogger("watchdog.observers.inotify").addHandler(_watch_limit)


def watch_folder(folder: Path, callback: ChangeCallback, recursive: bool = False) -> BaseObserver | None:
    """Call `callback` with each changed path and whether it is a folder. None if it can't be watched."""
    observer = Observer()
    try:
        observer.schedule(
            _EventHandler(callback), str(folder), recursive=recursive, event_filter=_CHANGE_EVENTS
        )
        observer.start()
    except OSError as error:
        observer.stop()
        log.warning("polling", path=str(folder), cause=f"it can't be watched: {error.strerror}")
        return None
    return observer


def is_remote(path: Path) -> bool:
    """Whether the path is on a network or FUSE filesystem, where inotify misses other machines' writes."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of mounts on one point, as with an automounter, the last is on top.
    top = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return top is not None and top.fstype.startswith(_REMOTE_TYPES)


class SourceWatcher:
    """Calls `on_change` when a file of the source changes, and keeps the latest such time in `changed_at`."""

    def __init__(self, source: Source, state: Path, on_change: Callable[[], None]) -> None:
        self.changed_at = 0.0
        self._source, self._state, self._on_change = source, state.resolve(), on_change
        self._root = Path(source.path)
        self._observer: BaseObserver | None = None
        self._identity: tuple[int, int] | None = None

    def ensure_watching(self) -> bool:
        """Watch the source, anew if it was replaced or mounted. True if no change can have been missed."""
        if self._source.is_s3:
            return False
        self._root = Path(self._source.path).resolve()
        folder = self._root if self._root.is_dir() else self._root.parent
        try:
            status = folder.stat()
        except OSError:
            return False
        if self._observer and self._identity == (status.st_dev, status.st_ino):
            return not _watch_limit.reached
        self.close()
        if not is_remote(folder):
            self._identity = (status.st_dev, status.st_ino)
            self._observer = watch_folder(folder, self._on_event, recursive=folder == self._root)
        return False

    def close(self) -> None:
        if self._observer:
            self._observer.stop()
        self._observer = None

    def _on_event(self, name: str, is_folder: bool) -> None:
        path = Path(name)
        if TEMP_PREFIX in name or not path.is_relative_to(self._root) or path.is_relative_to(self._state):
            return
        key = path.relative_to(self._root).as_posix()
        if not (is_folder or path == self._root or is_selected(self._source, key)):
            return
        # Events come late, so only the file's own time tells whether the last index saw the change.
        # For a deleted file, that is the time of the nearest folder that still exists.
        for candidate in (path, *path.parents):
            with suppress(OSError):
                self.changed_at = max(self.changed_at, candidate.lstat().st_ctime)
                break
        self._on_change()
