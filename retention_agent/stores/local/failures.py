"""The operating system's errors, sorted into those of one file and those of the whole store."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from retention_agent.errors import FileError, RetentionError
from retention_agent.stores.base import ExistsError, MissingError, StoreError
from retention_agent.stores.layout import DENIED, SYMBOLIC_LINK

OF_ONE_FILE: dict[int | None, tuple[type[FileError], str]] = {
    errno.ENOENT: (MissingError, "no such file"),
    errno.EEXIST: (ExistsError, "a file of that name exists"),
    errno.EACCES: (FileError, DENIED),
    errno.EPERM: (FileError, "not permitted; it is immutable, or only its owner may replace it"),
    errno.ELOOP: (FileError, SYMBOLIC_LINK),
    errno.ENOTDIR: (FileError, "a part of its path is a symbolic link or a file, not a folder"),
    errno.EISDIR: (FileError, "not a regular file"),
    errno.ENXIO: (FileError, "not a regular file"),
    errno.ENAMETOOLONG: (FileError, "its path is too long for the filesystem"),
    errno.EBUSY: (FileError, "a mount point or otherwise in use, so it can't be replaced"),
    errno.EXDEV: (FileError, "mounted by itself, so it can't be replaced; mount its folder"),
    errno.EAGAIN: (FileError, "another program holds a lease on it; the next run tries again"),
}
ADVICE: dict[int | None, str] = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "raise the quota",
    errno.EROFS: "make it writable for the agent",
}


def explain(error: OSError, url: str) -> RetentionError:
    if error.errno in OF_ONE_FILE:
        kind, reason = OF_ONE_FILE[error.errno]
        return kind(reason)
    advice = ADVICE.get(error.errno, "check the disk and its mount")
    return StoreError(f"{url}: {error.strerror or error}; {advice}, then run again")


@contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(error, url) from error
