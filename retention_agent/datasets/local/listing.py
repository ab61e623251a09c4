"""Lists a folder's files as an Arrow table. The work for each file stays inside C loops, for speed."""

import os
import stat
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.datasets.base import listing_schema
from retention_agent.datasets.local.statx import stat_many
from retention_agent.runtime.prefetch import ordered_map
from retention_agent.stores.local.errors import PROBLEMS
from retention_agent.stores.local.listing import INT64_MAX, MAX_MTIME_S, problem_of, walk
from retention_agent.stores.problems import FileProblem

BATCH_FILES = 8192
BATCHES_BEFORE_COMPILING = 12
"""Only a long listing repays numba's start-up, and can then use several threads."""


def list_files(root: int, only: str | None) -> pa.Table:
    # The keys that have no status to show, or no name that Arrow can hold.
    problems: dict[str, FileProblem] = {}
    folders = (map(prefix.__add__, names) for prefix, _, names, _ in walk(root, problems))
    all_keys = iter([only]) if only is not None else chain.from_iterable(folders)
    batches: Iterator[list[str]] = iter(lambda: list(islice(all_keys, BATCH_FILES)), [])
    found = [_stat_batch(root, problems, False, keys) for keys in islice(batches, BATCHES_BEFORE_COMPILING)]
    found += ordered_map(partial(_stat_batch, root, problems, True), batches)
    keys = [os.fsencode(key).decode(errors="backslashreplace") for key in problems]
    zeros = [0] * len(keys)
    unreadable = pa.record_batch(
        [keys, zeros, zeros, [""] * len(keys), [problem.name for problem in problems.values()]],
        schema=listing_schema(),
    )
    return pa.Table.from_batches([*found, unreadable])


def _is_utf8(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def _stat_batch(
    root: int, problems: dict[str, FileProblem], compiled: bool, keys: list[str]
) -> pa.RecordBatch:
    if not _is_utf8("".join(keys)):
        problems |= {key: FileProblem.NOT_UTF8 for key in keys if not _is_utf8(key)}
        keys = list(filter(_is_utf8, keys))
    rows, errors = stat_many(root, keys, compiled)
    for at, error in errors.items():
        if error.errno in PROBLEMS:
            problems[keys[at]] = PROBLEMS[error.errno]
        elif not isinstance(error, FileNotFoundError):
            raise error
    if errors:
        rows, keys = np.delete(rows, list(errors)), [key for at, key in enumerate(keys) if at not in errors]
    mode, links, inode = rows["mode"], rows["links"], rows["inode"] & INT64_MAX
    ctime = rows["ctime_s"] * 10**9 + rows["ctime_ns"]
    mtime = rows["mtime_s"].clip(-MAX_MTIME_S, MAX_MTIME_S) * 10**9 + rows["mtime_ns"]
    causes: list[str | None] = [None] * len(keys)
    for row in np.flatnonzero((mode & 0o170000 != stat.S_IFREG) | (links > 1)):
        if problem := problem_of(int(mode[row]), int(links[row])):
            causes[row] = problem.name
    token = pc.binary_join_element_wise(pc.cast(inode, pa.string()), pc.cast(ctime, pa.string()), "-")
    return pa.record_batch([keys, rows["size"].copy(), mtime, token, causes], schema=listing_schema())
