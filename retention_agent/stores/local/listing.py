"""Walks a folder into columns. The work for each file stays inside C loops, for speed."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from retention_agent.stores.base import Entry, scan_schema
from retention_agent.stores.layout import HIDDEN
from retention_agent.stores.local.failures import OF_ONE_FILE
from retention_agent.stores.local.syscalls import Name, Statuses

if TYPE_CHECKING:
    import pyarrow as pa

BATCH = 8192
INT64 = 2**63 - 1
LAST_S = INT64 // 10**9 - 1
NOT_UTF8 = "its name is not valid UTF-8; rename it"
FIELDS: Any = {
    "names": ["links", "mode", "inode", "size", "ctime_s", "ctime_ns", "mtime_s", "mtime_ns"],
    "formats": ["u4", "u2", "i8", "i8", "i8", "u4", "i8", "u4"],
    "offsets": [16, 28, 32, 40, 96, 104, 112, 120],
    "itemsize": Statuses.RECORD.size,
}


def entry_of(key: str, status: os.stat_result) -> Entry:
    """No program can set ctime back, so it shows a change that kept the size and mtime."""
    token = f"{status.st_ino & INT64}-{status.st_ctime_ns}"
    seconds, rest = divmod(status.st_mtime_ns, 10**9)
    return Entry(key, status.st_size, max(-LAST_S, min(seconds, LAST_S)) * 10**9 + rest, token)


def problem_of(mode: int, links: int) -> str | None:
    if stat.S_ISLNK(mode):
        return "a symbolic link, which is not followed"
    if not stat.S_ISREG(mode):
        return "not a regular file"
    return "has other hard links, so nothing would be reclaimed" if links > 1 else None


def walk(
    root: int, problems: dict[str, str], *, deep: bool = True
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
                    pending += [f"{prefix}{name}/" for name in folders if not name.startswith(HIDDEN)]
                yield prefix, folder, files, hidden
        except OSError as error:
            if not prefix or error.errno not in OF_ONE_FILE:
                raise
            if not isinstance(error, FileNotFoundError):
                problems[prefix[:-1]] = f"a folder that can't be listed ({error.strerror})"


def scan(root: int | None, only: str | None) -> pa.Table:
    columns = _Columns()
    if root is not None and only is not None:
        columns.add("", root, [only])
    elif root is not None:
        for prefix, folder, files, _ in walk(root, columns.problems):
            for start in range(0, len(files), BATCH):
                columns.add(prefix, folder, files[start : start + BATCH])
    return columns.table()


class _Columns:
    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        """The keys that have no status to show, or no name that Arrow can hold."""
        self.keys: list[str] = []
        self.statuses = Statuses(BATCH)
        self.records: list[bytes] = []
        self.batches: list[pa.RecordBatch] = []

    def add(self, prefix: str, folder: int, names: list[str]) -> None:
        try:
            (prefix + "".join(names)).encode()
            self.records.append(self.statuses.read(folder, names))
            self.keys += map(prefix.__add__, names)
        except (OSError, UnicodeError) as error:
            if len(names) > 1:
                for name in names:
                    self.add(prefix, folder, [name])
            elif isinstance(error, UnicodeError):
                self.problems[prefix + names[0]] = NOT_UTF8
            elif error.errno not in OF_ONE_FILE:
                raise
            elif not isinstance(error, FileNotFoundError):
                self.problems[prefix + names[0]] = OF_ONE_FILE[error.errno][1]
        if len(self.keys) >= BATCH:
            self._flush()

    def _flush(self) -> None:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        rows = np.frombuffer(b"".join(self.records), np.dtype(FIELDS))
        mode, links, size, inode = rows["mode"], rows["links"], rows["size"].copy(), rows["inode"] & INT64
        ctime = rows["ctime_s"] * 10**9 + rows["ctime_ns"]
        mtime = rows["mtime_s"].clip(-LAST_S, LAST_S) * 10**9 + rows["mtime_ns"]
        problems: list[str | None] = [None] * len(self.keys)
        for row in np.flatnonzero((mode & 0o170000 != stat.S_IFREG) | (links > 1)):
            problems[row] = problem_of(int(mode[row]), int(links[row]))
        token = pc.binary_join_element_wise(pc.cast(inode, pa.string()), pc.cast(ctime, pa.string()), "-")
        self.batches.append(pa.record_batch([self.keys, size, mtime, token, problems], schema=scan_schema()))
        self.keys, self.records = [], []

    def table(self) -> pa.Table:
        import pyarrow as pa

        self._flush()
        keys = [os.fsencode(key).decode(errors="backslashreplace") for key in self.problems]
        zeros = [0] * len(keys)
        odd = [keys, zeros, zeros, [""] * len(keys), list(self.problems.values())]
        return pa.Table.from_batches([*self.batches, pa.record_batch(odd, schema=scan_schema())])
