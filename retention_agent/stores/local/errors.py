"""Translates the operating system's errors into those of one file and those of the whole store."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from retention_agent.stores.base import ExistsError, MissingError, StoreError
from retention_agent.stores.problems import FileProblem, FileProblemError

PROBLEMS: dict[int | None, FileProblem] = {
    errno.EACCES: FileProblem.DENIED,
    errno.EPERM: FileProblem.NOT_PERMITTED,
    errno.ELOOP: FileProblem.SYMBOLIC_LINK,
    errno.ENOTDIR: FileProblem.NOT_IN_A_FOLDER,
    errno.EISDIR: FileProblem.NOT_REGULAR,
    errno.ENXIO: FileProblem.NOT_REGULAR,
    errno.ENAMETOOLONG: FileProblem.PATH_TOO_LONG,
    errno.EBUSY: FileProblem.BUSY,
    errno.EXDEV: FileProblem.MOUNTED,
    errno.EAGAIN: FileProblem.LEASED,
}
ADVICE: dict[int | None, str] = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "raise the quota",
    errno.EROFS: "make it writable for the agent",
}


@contextmanager
def translate_os_errors(url: str) -> Iterator[None]:
    """Raise an `OSError` of the block as a `FileError`, or as a `StoreError` that names `url`."""
    try:
        yield
    except FileNotFoundError as error:
        raise MissingError("no such file") from error
    except FileExistsError as error:
        raise ExistsError("a file of that name exists") from error
    except OSError as error:
        if error.errno in PROBLEMS:
            raise FileProblemError(PROBLEMS[error.errno]) from error
        advice = ADVICE.get(error.errno, "check the disk and its mount")
        raise StoreError(f"{url}: {error.strerror or error}; {advice}, then run again") from error
