"""Opens paths below a store's root. No link is followed, and a vanished root is never made again."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from retention_agent.stores.base import StoreError
from retention_agent.stores.layout import key_parts
from retention_agent.stores.local.errors import translate_os_errors
from retention_agent.stores.local.syscalls import PathAt

FSTAB = Path("/etc/fstab")
MOUNTS = Path("/proc/self/mounts")
PRIVATE_MASK = 0o2770
"""The most that a folder of the agent's own takes over from its parent's mode."""
FULL_MASK = 0o7777


@dataclass
class DirectoryTree:
    place: Path
    below: str = ""
    must_exist: bool = False
    """Whether a missing place is a failure. A tier that nobody has seen yet is merely empty."""

    @property
    def root(self) -> Path:
        return self.place / self.below

    def check(self, *, create: bool) -> None:
        self.require_mounted()
        if create and not os.path.lexists(self.place):
            try:
                with suppress(FileExistsError):
                    self.place.mkdir(0o750)
                with _open_folder(self.place.parent) as parent:
                    os.fsync(parent)
            except OSError as error:
                raise StoreError(
                    f"{self.place}: can't make the folder ({error.strerror}); "
                    f"check that {self.place.parent} exists, is mounted and is writable"
                ) from error
        self.must_exist = True
        with self._open_place():
            pass

    def require_mounted(self) -> None:
        """Raise `StoreError` if the place lies under a mount point of fstab that is not mounted."""
        real = Path(os.path.realpath(self.place))
        for point in _mount_points(FSTAB):
            # `ismount` misses a bind mount within one filesystem.
            if (
                real.is_relative_to(point)
                and not os.path.ismount(point)
                and point not in _mount_points(MOUNTS)
            ):
                raise StoreError(f"{self.place}: {point} is in {FSTAB} but is not mounted; mount it")

    @contextmanager
    def _open_place(self) -> Iterator[int]:
        with ExitStack() as stack:
            if not self.must_exist:
                self.require_mounted()
            try:
                folder = stack.enter_context(_open_folder(self.place))
            except OSError as error:
                if isinstance(error, FileNotFoundError) and not self.must_exist:
                    raise
                raise StoreError(
                    f"{self.place}: can't open the folder ({error.strerror}); "
                    "check the path, its permissions and that its disk is mounted"
                ) from error
            self.must_exist = True
            yield folder

    @contextmanager
    def folder(self, parts: list[str], make: int | None = None) -> Iterator[int]:
        """Open a folder below the root. `make` is the most that missing folders inherit of a mode."""
        if make is not None:
            self.check(create=False)
        with translate_os_errors(str(self.root)), ExitStack() as stack:
            folder = stack.enter_context(self._open_place())
            for part in [*key_parts(self.below), *parts] if self.below else parts:
                child = PathAt(folder, part)
                if make is not None and child.status() is None:
                    _make_folder(child, make)
                folder = stack.enter_context(child.open(os.O_DIRECTORY))
            yield folder

    @contextmanager
    def name(self, key: str, make: int | None = None) -> Iterator[PathAt]:
        *parts, name = key_parts(key)
        with self.folder(parts, make) as folder:
            yield PathAt(folder, name)


def inherit_permissions(file: int, folder: int, mask: int) -> None:
    """Give a file its folder's owner and mode, so that root leaves nothing that the service can't use."""
    parent = os.fstat(folder)
    # Filesystems without owners refuse both; the file then stays as private as it was made.
    with suppress(PermissionError):
        if os.geteuid() == 0:
            os.fchown(file, parent.st_uid, parent.st_gid)
        elif parent.st_mode & stat.S_ISGID:
            os.fchown(file, -1, parent.st_gid)
    with suppress(PermissionError):
        os.fchmod(file, (parent.st_mode | 0o700) & mask)


def _make_folder(child: PathAt, mask: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(child.name, 0o700, dir_fd=child.folder)
        with child.open(os.O_DIRECTORY) as made:
            inherit_permissions(made, child.folder, mask)
    os.fsync(child.folder)


@contextmanager
def _open_folder(path: Path) -> Iterator[int]:
    folder = os.open(path, os.O_DIRECTORY)
    try:
        yield folder
    finally:
        os.close(folder)


def _mount_points(table: Path) -> list[str]:
    try:
        rows = [line.split() for line in os.fsdecode(table.read_bytes()).splitlines()]
    except OSError:
        return []
    fields = [row[1] for row in rows if len(row) > 2 and row[0][0] != "#" and row[1][0] == "/"]
    return [os.path.realpath(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), field)) for field in fields]
