"""The operating system's errors, sorted into those of one file and those of the whole store."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from retention_agent.errors import RetentionError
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


def explain(error: OSError, url: str) -> RetentionError:
    if error.errno == errno.ENOENT:
        return MissingError("no such file")
    if error.errno == errno.EEXIST:
        return ExistsError("a file of that name exists")
    if error.errno in PROBLEMS:
        return FileProblemError(PROBLEMS[error.errno])
    advice = ADVICE.get(error.errno, "check the disk and its mount")
    return StoreError(f"{url}: {error.strerror or error}; {advice}, then run again")


@contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(error, url) from error
