"""What keys and names mean, in every kind of store."""

import posixpath
import time
from collections.abc import Callable, Iterable
from urllib.parse import quote

from retention_agent.errors import FileError
from retention_agent.stores.base import ChangedError

HIDDEN = ".retention-agent."
"""Starts the name of everything temporary. Spark, pyarrow and shells pass over dot files."""

QUIET_NS = 3600 * 10**9
COLD = ("GLACIER", "DEEP_ARCHIVE")
CHUNK = 1 << 20
CHANGED = "changed by its owner since it was read; the next run looks at it again"
ODD_KEY = "its path has an empty, '.' or '..' part; rename it"
SYMBOLIC_LINK = "a symbolic link, which is not followed"
HARD_LINKED = "has other hard links, so nothing would be reclaimed"
UNLISTED = "a folder that can't be listed"
DENIED = "permission denied; give the agent's user access to the file and its folder"


def is_link(problem: str | None) -> bool:
    return problem in (SYMBOLIC_LINK, HARD_LINKED)


def may_hide_files(problem: str | None) -> bool:
    """Whether a key with this problem could be a folder whose files went unseen."""
    return problem is not None and problem.startswith((UNLISTED, DENIED))


def run_prefix(run: str) -> str:
    """Starts the names of what a run stages. Quoting keeps one run's from starting another's."""
    return f"{HIDDEN}run.{quote(run, safe='')}+"


def key_parts(key: str) -> list[str]:
    """Keys come from manifests too, so none may lead out of the store."""
    parts = key.split("/")
    if "\0" in key or not {"", ".", ".."}.isdisjoint(parts):
        raise FileError(ODD_KEY)
    return parts


def checksum_key(key: str) -> str:
    """Hadoop's checksum of a file. A stale one fails the reader, and a missing one does not."""
    folder, name = posixpath.split(key)
    return posixpath.join(folder, f".{name}.crc")


def require_quiet(written_ns: int, because: str) -> None:
    if time.time_ns() - written_ns < QUIET_NS:
        raise ChangedError(f"written less than an hour ago, and {because}; it is handled once it is quiet")


def table_format(folders: Iterable[str], names_in: Callable[[str], Iterable[str]]) -> str | None:
    """The table format whose log lies in one of the folders."""
    for folder in folders:
        for kind, log, marks in (
            ("Delta", "_delta_log", ("",)),
            ("Hudi", ".hoodie", ("",)),
            ("Iceberg", "metadata", (".metadata.json", ".metadata.json.gz", "version-hint.text")),
        ):
            if any(name.endswith(marks) for name in names_in(posixpath.join(folder, log))):
                return kind
    return None
