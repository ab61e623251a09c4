"""Walks a folder, and turns a file's status into an entry or a problem."""

import errno
import os
import stat
from collections.abc import Iterator

from retention_agent.stores.base import Entry
from retention_agent.stores.layout import TEMP_PREFIX
from retention_agent.stores.local.errors import PROBLEMS
from retention_agent.stores.local.syscalls import PathAt
from retention_agent.stores.problems import FileProblem

INT64_MAX = 2**63 - 1
MAX_MTIME_S = INT64_MAX // 10**9 - 1
_UNLISTED: dict[int | None, FileProblem] = {
    errno.EACCES: FileProblem.UNLISTED_DENIED,
    errno.ENAMETOOLONG: FileProblem.UNLISTED_TOO_LONG,
}


def entry_of(key: str, status: os.stat_result) -> Entry:
    """A file's entry. Its token has the ctime, which shows even a change that kept the size and mtime."""
    token = f"{status.st_ino & INT64_MAX}-{status.st_ctime_ns}"
    seconds, rest = divmod(status.st_mtime_ns, 10**9)
    return Entry(key, status.st_size, max(-MAX_MTIME_S, min(seconds, MAX_MTIME_S)) * 10**9 + rest, token)


def problem_of(mode: int, links: int) -> FileProblem | None:
    if stat.S_ISLNK(mode):
        return FileProblem.SYMBOLIC_LINK
    if not stat.S_ISREG(mode):
        return FileProblem.NOT_REGULAR
    return FileProblem.HARD_LINKED if links > 1 else None


def walk(
    root: int, problems: dict[str, FileProblem], *, deep: bool = True, after: str = ""
) -> Iterator[tuple[str, int, list[str], list[str]]]:
    """Yield each folder's key prefix, descriptor, files and temporary names. Fills in `problems`."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            with PathAt(root, prefix[:-1] or ".").open(os.O_DIRECTORY) as folder:
                files: list[str] = []
                folders: list[str] = []
                with os.scandir(folder) as listing:
                    for item in listing:
                        (folders if item.is_dir(follow_symlinks=False) else files).append(item.name)
                hidden = [name for name in folders if name.startswith(TEMP_PREFIX)]
                if TEMP_PREFIX in "".join(files):
                    hidden += [name for name in files if name.startswith(TEMP_PREFIX)]
                    files = [name for name in files if not name.startswith(TEMP_PREFIX)]
                if deep:
                    inner = (f"{prefix}{name}/" for name in folders if not name.startswith(TEMP_PREFIX))
                    pending += [path for path in inner if path > after or after.startswith(path)]
                yield prefix, folder, files, hidden
        except OSError as error:
            if not prefix or error.errno not in (errno.ENOENT, *PROBLEMS):
                raise
            if error.errno != errno.ENOENT:
                problems[prefix[:-1]] = _UNLISTED.get(error.errno, FileProblem.UNLISTED)
