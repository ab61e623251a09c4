"""The private folder beside a file that holds its staged content, and then the displaced original.

A note in it says how each file looked before the swap. So any process can tell later whether a
writer reached a file that had lost its name, and give back what was written.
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
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace

from retention_agent.stores.layout import CHUNK
from retention_agent.stores.local import syscalls
from retention_agent.stores.local.storage import CONTENT, remove_staging_dir
from retention_agent.stores.local.syscalls import Name

SPARE, NOTE, SCRAP = "spare", "note", "scrap"
PIECE = 16 << 20
PATIENCE_S = 2.0
"""How long a writer gets to close a displaced file."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Look:
    inode: int
    size: int
    mtime_ns: int
    edges: str
    """A digest of the first and last bytes, which tells an append from a rewrite."""

    @classmethod
    def of(cls, file: int, size: int | None = None) -> Look:
        status = os.fstat(file)
        size = status.st_size if size is None else size
        span = min(size, 4096)
        edges = hashlib.sha256(os.pread(file, span, 0) + os.pread(file, span, size - span))
        return cls(status.st_ino, size, status.st_mtime_ns, edges.hexdigest())

    def fits(self, status: os.stat_result | None) -> bool:
        seen = (self.inode, self.size, self.mtime_ns)
        return status is not None and (status.st_ino, status.st_size, status.st_mtime_ns) == seen


@dataclass(frozen=True)
class Note:
    name: str
    old: Look | None
    """None when a file is being put back."""
    new: Look | None
    """None when a file is being deleted."""
    appending_at: int | None = None
    """The visible file's size when the salvage of a piece began, so that none is added twice."""


@dataclass(frozen=True)
class Aside:
    home: Name
    folder: int

    @property
    def content(self) -> Name:
        return Name(self.folder, CONTENT)

    def write_note(self, note: Note, *, first: bool = False) -> None:
        """Nothing is displaced before the first note is durable, so only later ones must be atomic."""
        written = Name(self.folder, NOTE if first else SCRAP)
        with written.open(os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
            syscalls.write_all(file, json.dumps(asdict(note)).encode())
            os.fsync(file)
        if not first:
            written.rename(written.beside(NOTE))
        os.fsync(self.folder)

    def read_note(self) -> Note | None:
        try:
            with Name(self.folder, NOTE).open() as file:
                fields = json.loads(os.read(file, CHUNK))
        except (FileNotFoundError, ValueError):
            return None
        old, new = (fields[side] and Look(**fields[side]) for side in ("old", "new"))
        return Note(os.path.basename(fields["name"]), old, new, fields["appending_at"])

    def lease(self, file: int) -> bool | None:
        """As `take_lease`. NFS refuses leases as if there were a writer, so test that on a new file."""
        leased = syscalls.take_lease(file)
        if leased is False:
            with Name(self.folder, SCRAP).open(os.O_CREAT) as scrap:
                return False if syscalls.take_lease(scrap) else None
        return leased

    def exchange(self, held: Name, visible: Name) -> None:
        if not syscalls.renameat2(held, visible, syscalls.EXCHANGE):
            self.exchange_by_link(held, visible)

    def exchange_by_link(self, held: Name, visible: Name) -> None:
        spare = held.beside(SPARE if held.name == CONTENT else CONTENT)
        visible.link(spare)
        held.rename(visible)
        spare.rename(held)

    def settle(self) -> bool | None:
        """Give back what writers left here. Whether the staged content went into place."""
        for held in (self.content, Name(self.folder, SPARE)):
            # Going back displaces the staged content in turn, and a writer may have reached that.
            while (note := self.read_note()) and self._rescue(held, note):
                os.fsync(self.home.folder)
        note = self.read_note()
        if note is None or note.new is None:
            return None
        visible = self.home.beside(note.name).status()
        return not self._holds(note.new.inode) or (visible is not None and visible.st_ino == note.new.inode)

    def drop_displaced(self) -> None:
        """The note outlasts the original, which a writer would get if we died and the lease with us."""
        self.content.unlink()
        self.remove()

    def remove(self) -> None:
        """The note goes first: without it, what is left counts as settled."""
        remove_staging_dir(self.home, self.folder, first=NOTE)

    def _holds(self, inode: int) -> bool:
        held = (Name(self.folder, name).status() for name in (CONTENT, SPARE))
        return any(status and status.st_ino == inode for status in held)

    def _rescue(self, held: Name, note: Note) -> bool:
        """Deal with a file that is not as noted. Whether that put another file in its place."""
        visible = self.home.beside(note.name)
        status, shown = held.status(), visible.status()
        if status is None or (shown and shown.st_ino == status.st_ino):
            return False
        look = next((look for look in (note.old, note.new) if look and look.inode == status.st_ino), None)
        with ExitStack() as stack:
            if (
                look
                and stat.S_ISREG(status.st_mode)
                and self._closed(file := stack.enter_context(held.open()))
            ):
                if look.fits(status := os.fstat(file)):
                    return False
                grown = status.st_size > look.size and Look.of(file, look.size).edges == look.edges
                if grown and shown and stat.S_ISREG(shown.st_mode):
                    self._append_tail(file, look, visible, note)
                    return False
        if note.new and note.new.fits(shown):
            self.exchange(held, visible)
            return True
        self._hand_back(held, visible, deleted=note.new is None)
        return False

    def _closed(self, file: int) -> bool:
        deadline = time.monotonic() + PATIENCE_S
        while self.lease(file) is False:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        return True

    def _append_tail(self, file: int, look: Look, visible: Name, note: Note) -> None:
        done, end = look.size, os.fstat(file).st_size
        with visible.open(os.O_RDWR | os.O_APPEND) as target:
            while done < end:
                piece = os.pread(file, PIECE, done)
                if done + len(piece) < end:
                    # Other writers append between the pieces, so each must end with a line.
                    piece = piece[: piece.rfind(b"\n") + 1] or piece
                if note.appending_at is None or not _contains(target, piece, note.appending_at):
                    self.write_note(replace(note, appending_at=os.fstat(target).st_size))
                    syscalls.write_all(target, piece)
                os.fsync(target)
                done += len(piece)
                now = Look.of(file, done)
                old, new = (
                    now if side and side.inode == now.inode else side for side in (note.old, note.new)
                )
                self.write_note(note := Note(note.name, old, new))

    def _hand_back(self, held: Name, visible: Name, *, deleted: bool) -> None:
        """The last resort keeps both files, under a name that matches no reader's suffix."""
        if deleted:
            with suppress(FileExistsError):
                syscalls.rename_unless_taken(held, visible)
        if held.status():
            stem = os.fsencode(visible.name)[:200].decode(errors="ignore")
            copy = visible.beside(f"{stem}.displaced-{secrets.token_hex(4)}")
            held.rename(copy)
            log.warning("%r was written in two places at once; merge %r into it", visible.name, copy.name)
        os.fsync(self.home.folder)
        if not any(Name(self.folder, name).status() for name in (CONTENT, SPARE)):
            Name(self.folder, NOTE).unlink()


def _contains(file: int, piece: bytes, start: int) -> bool:
    if os.fstat(file).st_size < start + len(piece):
        return False
    with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as view:
        return view.find(piece, start) >= 0
