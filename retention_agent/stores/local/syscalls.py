"""Leases and atomic renames, which Python's `os` lacks. Names are relative to open folders."""

import ctypes
import errno
import fcntl
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from retention_agent.stores.problems import FileProblem, FileProblemError

LINUX = sys.platform == "linux"
NOREPLACE, EXCHANGE = 1, 2
_libc = ctypes.CDLL(None, use_errno=True)


class PathAt(NamedTuple):
    """A name in a folder that is held open, so that no link put into the path can divert it."""

    folder: int
    name: str

    def sibling(self, name: str) -> "PathAt":
        return PathAt(self.folder, name)

    def status(self) -> os.stat_result | None:
        try:
            return os.lstat(self.name, dir_fd=self.folder)
        except FileNotFoundError:
            return None

    def unlink(self) -> None:
        os.unlink(self.name, dir_fd=self.folder)

    def rename(self, to: "PathAt") -> None:
        os.rename(self.name, to.name, src_dir_fd=self.folder, dst_dir_fd=to.folder)

    def link(self, to: "PathAt") -> None:
        os.link(self.name, to.name, src_dir_fd=self.folder, dst_dir_fd=to.folder, follow_symlinks=False)

    @contextmanager
    def open(self, flags: int = os.O_RDONLY) -> Iterator[int]:
        """Open a regular file, or with O_DIRECTORY a folder. O_NONBLOCK keeps a fifo from blocking."""
        file = os.open(self.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.folder)
        try:
            if not flags & os.O_DIRECTORY and not stat.S_ISREG(os.fstat(file).st_mode):
                raise FileProblemError(FileProblem.NOT_REGULAR)
            yield file
        finally:
            os.close(file)


def renameat2(source: PathAt, target: PathAt, flag: int) -> bool:
    """Rename with `NOREPLACE` or `EXCHANGE`. Returns False where the filesystem can't do it."""
    if not hasattr(_libc, "renameat2"):
        return False
    old, new = os.fsencode(source.name), os.fsencode(target.name)
    if _libc.renameat2(source.folder, old, target.folder, new, flag) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        return False
    raise OSError(code, os.strerror(code))


def rename_no_replace(source: PathAt, target: PathAt) -> None:
    if not renameat2(source, target, NOREPLACE):
        source.link(target)
        source.unlink()


def take_lease(file: int) -> bool | None:
    """Make writers wait in `open` until the file is closed. False if it has one, None if unsupported."""
    if not LINUX:
        return None
    try:
        # A waiting writer is announced by SIGIO, which would kill us. SIGURG is ignored by default.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def writer_is_waiting(file: int) -> bool:
    return fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_RDLCK


def write_all(file: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(file, rest) :]
