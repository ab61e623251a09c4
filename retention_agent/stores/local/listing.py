"""Walking a folder, and what a file's status means."""

import os
import stat
from collections.abc import Iterator

from retention_agent.stores.base import Entry
from retention_agent.stores.layout import HARD_LINKED, HIDDEN, SYMBOLIC_LINK, UNLISTED
from retention_agent.stores.local.failures import OF_ONE_FILE
from retention_agent.stores.local.syscalls import Name

INT64 = 2**63 - 1
LAST_S = INT64 // 10**9 - 1


def entry_of(key: str, status: os.stat_result) -> Entry:
    """No program can set ctime back, so it shows a change that kept the size and mtime."""
    token = f"{status.st_ino & INT64}-{status.st_ctime_ns}"
    seconds, rest = divmod(status.st_mtime_ns, 10**9)
    return Entry(key, status.st_size, max(-LAST_S, min(seconds, LAST_S)) * 10**9 + rest, token)


def problem_of(mode: int, links: int) -> str | None:
    if stat.S_ISLNK(mode):
        return SYMBOLIC_LINK
    if not stat.S_ISREG(mode):
        return "not a regular file"
    return HARD_LINKED if links > 1 else None


def walk(
    root: int, problems: dict[str, str], *, deep: bool = True, after: str = ""
) -> Iterator[tuple[str, int, list[str], list[str]]]:
    """Each folder's key prefix, descriptor, files and temporary names. Fills in `problems`."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            with Name(root, prefix[:-1] or ".").open(os.O_DIRECTORY) as folder:
                files: list[str] = []
                folders: list[str] = []
                with os.scandir(folder) as listing:
                    for item in listing:
                        (folders if item.is_dir(follow_symlinks=False) else files).append(item.name)
                hidden = [name for name in folders if name.startswith(HIDDEN)]
                if HIDDEN in "".join(files):
                    hidden += [name for name in files if name.startswith(HIDDEN)]
                    files = [name for name in files if not name.startswith(HIDDEN)]
                if deep:
                    inner = (f"{prefix}{name}/" for name in folders if not name.startswith(HIDDEN))
                    pending += [path for path in inner if path > after or after.startswith(path)]
                yield prefix, folder, files, hidden
        except OSError as error:
            if not prefix or error.errno not in OF_ONE_FILE:
                raise
            if not isinstance(error, FileNotFoundError):
                problems[prefix[:-1]] = f"{UNLISTED} ({error.strerror})"
