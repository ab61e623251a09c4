"""The private folder beside a file that holds its staged content, and then the displaced original.

A record in it has the state of both files before the swap. So any process can tell later whether a writer
reached a file that had lost its name, and recover what was written.
"""

from __future__ import annotations

import hashlib
import json
import logging
import mmap
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace

from retention_agent.stores.layout import CHUNK_BYTES
from retention_agent.stores.local import syscalls
from retention_agent.stores.local.storage import CONTENT, remove_staging_dir
from retention_agent.stores.local.syscalls import PathAt

SPARE, RECORD, TEMPORARY = "spare", "note", "scrap"
APPEND_BYTES = 16 << 20
CLOSE_TIMEOUT_S = 2.0
"""How long a writer gets to close a displaced file."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileState:
    """What is needed to tell whether a file has been written to since."""

    inode: int
    size: int
    mtime_ns: int
    edges: str
    """A digest of the first and last bytes, which tells an append from a rewrite."""

    @classmethod
    def of(cls, file: int, size: int | None = None) -> FileState:
        """The state of an open file, or of its first `size` bytes."""
        status = os.fstat(file)
        size = status.st_size if size is None else size
        span = min(size, 4096)
        edges = hashlib.sha256(os.pread(file, span, 0) + os.pread(file, span, size - span))
        return cls(status.st_ino, size, status.st_mtime_ns, edges.hexdigest())

    def matches(self, status: os.stat_result | None) -> bool:
        seen = (self.inode, self.size, self.mtime_ns)
        return status is not None and (status.st_ino, status.st_size, status.st_mtime_ns) == seen


@dataclass(frozen=True)
class SwapRecord:
    """The name of the visible file, and the states of the original and of the staged content."""

    name: str
    old: FileState | None
    """None when a file is being put back."""
    new: FileState | None
    """None when a file is being deleted."""
    appending_at: int | None = None
    """The visible file's size when recovery began to append a chunk, so that none is added twice."""


@dataclass(frozen=True)
class StagingDir:
    """A staging folder: its path, and its open descriptor."""

    path: PathAt
    folder: int

    @property
    def content(self) -> PathAt:
        return PathAt(self.folder, CONTENT)

    def write_record(self, record: SwapRecord, *, first: bool = False) -> None:
        """Write the record durably. The `first` need not be atomic, as nothing is displaced before it."""
        written = PathAt(self.folder, RECORD if first else TEMPORARY)
        with written.open(os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
            syscalls.write_all(file, json.dumps(asdict(record)).encode())
            os.fsync(file)
        if not first:
            written.rename(written.sibling(RECORD))
        os.fsync(self.folder)

    def read_record(self) -> SwapRecord | None:
        try:
            with PathAt(self.folder, RECORD).open() as file:
                fields = json.loads(os.read(file, CHUNK_BYTES))
        except (FileNotFoundError, ValueError):
            return None
        old, new = (fields[side] and FileState(**fields[side]) for side in ("old", "new"))
        return SwapRecord(os.path.basename(fields["name"]), old, new, fields["appending_at"])

    def lease(self, file: int) -> bool | None:
        """Call `take_lease`. NFS refuses leases as if there were a writer, so test that on a new file."""
        leased = syscalls.take_lease(file)
        if leased is False:
            with PathAt(self.folder, TEMPORARY).open(os.O_CREAT) as probe:
                return False if syscalls.take_lease(probe) else None
        return leased

    def exchange(self, displaced: PathAt, visible: PathAt) -> None:
        if not syscalls.renameat2(displaced, visible, syscalls.EXCHANGE):
            self.exchange_by_link(displaced, visible)

    def exchange_by_link(self, displaced: PathAt, visible: PathAt) -> None:
        spare = displaced.sibling(SPARE if displaced.name == CONTENT else CONTENT)
        visible.link(spare)
        displaced.rename(visible)
        spare.rename(displaced)

    def recover(self) -> bool | None:
        """Return to the visible file what writers wrote to a displaced one.

        The result is whether the staged content went into place, or None if there is no record of any.
        """
        for displaced in (self.content, PathAt(self.folder, SPARE)):
            # Going back displaces the staged content in turn, and a writer may have reached that.
            while (record := self.read_record()) and self._recover_file(displaced, record):
                os.fsync(self.path.folder)
        record = self.read_record()
        if record is None or record.new is None:
            return None
        visible = self.path.sibling(record.name).status()
        inode = record.new.inode
        return inode not in self._held_inodes() or (visible is not None and visible.st_ino == inode)

    def drop_displaced(self) -> None:
        """Remove the original, then the folder: if we die, a writer can get it, and needs the record."""
        self.content.unlink()
        self.remove()

    def remove(self) -> None:
        """Remove the folder. The record goes first, since without it nothing is left to recover."""
        remove_staging_dir(self.path, self.folder, first=RECORD)

    def _held_inodes(self) -> Iterator[int]:
        return (status.st_ino for name in (CONTENT, SPARE) if (status := PathAt(self.folder, name).status()))

    def _recover_file(self, displaced: PathAt, record: SwapRecord) -> bool:
        """If a displaced file differs from the record, append its new tail, swap it back or keep both.

        Returns True if it was swapped back.
        """
        visible = self.path.sibling(record.name)
        status, visible_status = displaced.status(), visible.status()
        if status is None or (visible_status and visible_status.st_ino == status.st_ino):
            return False
        state = {side.inode: side for side in (record.new, record.old) if side}.get(status.st_ino)
        with ExitStack() as stack:
            if (
                state
                and stat.S_ISREG(status.st_mode)
                and self._wait_for_writers(file := stack.enter_context(displaced.open()))
            ):
                if state.matches(status := os.fstat(file)):
                    return False
                grown = status.st_size > state.size and FileState.of(file, state.size).edges == state.edges
                if grown and visible_status and stat.S_ISREG(visible_status.st_mode):
                    self._append_tail(file, state, visible, record)
                    return False
        if record.new and record.new.matches(visible_status):
            self.exchange(displaced, visible)
            return True
        self._keep_both(displaced, visible, deleted=record.new is None)
        return False

    def _wait_for_writers(self, file: int) -> bool:
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        while self.lease(file) is False:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        return True

    def _append_tail(self, file: int, state: FileState, visible: PathAt, record: SwapRecord) -> None:
        done, end = state.size, os.fstat(file).st_size
        with visible.open(os.O_RDWR | os.O_APPEND) as target:
            while done < end:
                chunk = os.pread(file, APPEND_BYTES, done)
                if done + len(chunk) < end:
                    # Other writers append between the chunks, so each must end with a line.
                    chunk = chunk[: chunk.rfind(b"\n") + 1] or chunk
                if record.appending_at is None or not _contains(target, chunk, record.appending_at):
                    self.write_record(replace(record, appending_at=os.fstat(target).st_size))
                    syscalls.write_all(target, chunk)
                os.fsync(target)
                done += len(chunk)
                now = FileState.of(file, done)
                old, new = (
                    now if side and side.inode == now.inode else side for side in (record.old, record.new)
                )
                self.write_record(record := SwapRecord(record.name, old, new))

    def _keep_both(self, displaced: PathAt, visible: PathAt, *, deleted: bool) -> None:
        """Give a displaced file its name back if it was deleted, or else one with no reader's suffix."""
        if deleted:
            with suppress(FileExistsError):
                syscalls.rename_no_replace(displaced, visible)
        if displaced.status():
            stem = os.fsencode(visible.name)[:200].decode(errors="ignore")
            copy = visible.sibling(f"{stem}.displaced-{secrets.token_hex(4)}")
            displaced.rename(copy)
            log.warning("%r was written in two places at once; merge %r into it", visible.name, copy.name)
        os.fsync(self.path.folder)
        if next(self._held_inodes(), None) is None:
            PathAt(self.folder, RECORD).unlink()


def _contains(file: int, chunk: bytes, start: int) -> bool:
    if os.fstat(file).st_size < start + len(chunk):
        return False
    with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as view:
        return view.find(chunk, start) >= 0
