"""Writes the agent's own files: whole, durable, private, and never over another."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from retention_agent.stores.layout import CHUNK, HIDDEN
from retention_agent.stores.local import syscalls
from retention_agent.stores.local.syscalls import Name
from retention_agent.stores.local.tree import inherit

UNFINISHED = f"{HIDDEN}new."
FILE_MODE = 0o660


def create(target: Name, content: bytes | Path) -> None:
    if target.status():
        raise FileExistsError(errno.EEXIST, "exists")
    if isinstance(content, bytes) or not _moved(content, target):
        _write(target, content, syscalls.rename_unless_taken)
    os.fsync(target.folder)
    if isinstance(content, Path):
        content.unlink(missing_ok=True)


def overwrite(target: Name, content: bytes) -> None:
    _write(target, content, Name.rename)
    os.fsync(target.folder)


def remove_if_abandoned(unfinished: Name) -> None:
    """Its writer holds a lock on it for as long as that process lives."""
    with suppress(BlockingIOError, FileNotFoundError), unfinished.open(os.O_RDWR) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        unfinished.unlink()


def _moved(path: Path, target: Name) -> bool:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_dev != os.fstat(target.folder).st_dev or status.st_nlink > 1:
            return False
        _seal(file.fileno(), target)
    try:
        # An absolute name ignores the folder that comes with it.
        syscalls.rename_unless_taken(target.beside(os.path.realpath(path)), target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _write(target: Name, content: bytes | Path, rename: Callable[[Name, Name], object]) -> None:
    unfinished = target.beside(UNFINISHED + secrets.token_hex(8))
    with unfinished.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file, ExitStack() as failing:
        failing.callback(unfinished.unlink)
        fcntl.flock(file, fcntl.LOCK_EX)
        if isinstance(content, bytes):
            syscalls.write_all(file, content)
        else:
            with content.open("rb") as source, open(file, "wb", closefd=False) as sink:
                shutil.copyfileobj(source, sink, CHUNK)
        _seal(file, target)
        rename(unfinished, target)
        failing.pop_all()


def _seal(file: int, target: Name) -> None:
    inherit(file, target.folder, FILE_MODE)
    os.fsync(file)
