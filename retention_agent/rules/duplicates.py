"""Exact repeats of rows across all the files of a source."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.sql import connect
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.rules.fingerprints import BYTES_A_ROW, FileRows, Fingerprinter
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.process_tuning import release_memory

# A row's `place` is the rank of its group in the high bits and its id in the low ones. Of equal rows the
# lowest place stays. Each file has two groups: its judged rows, and its others.
_RANK_SHIFT, _ID_MASK = 32, 2**32 - 1


@dataclass(frozen=True)
class DuplicateInput:
    """A file in which to look for repeats."""

    file: SourceFile
    rows: BitMap
    seconds_left: float
    """The time until a rule takes the whole file."""


@dataclass
class DuplicateRows:
    """The rows of one file that repeat another row."""

    rows: BitMap = field(default_factory=BitMap)
    with_longer_lived_copy: BitMap = field(default_factory=BitMap)
    """Those of the rows whose kept copy is in a file that lives longer."""
    original_paths: set[str] = field(default_factory=set)
    """The files that hold the copies which stay."""


def _insert_digests(
    connection: duckdb.DuckDBPyConnection, file: SourceFile, ranks: tuple[int, int], found: Path | pa.Buffer
) -> None:
    """Add a file's digests to the table `seen`. `ranks` are those of its judged rows and of its others."""
    with pa.input_stream(found, compression=None) as stream:
        for batch in pa.ipc.open_stream(stream):
            ids = batch["id"].to_numpy().astype(np.int64)
            place = np.where(rowset.isin(ids, file.lineage.judged), *ranks) << _RANK_SHIFT | ids
            connection.register("batch", batch.set_column(2, "place", pa.array(place)))
            connection.execute("INSERT INTO seen FROM batch")
    if isinstance(found, Path):
        found.unlink()


def _fingerprint_files(
    pool: Pool, fingerprinter: Fingerprinter, tasks: list[FileRows]
) -> Iterator[tuple[FileRows, Path | pa.Buffer | FileError]]:
    """Yield each file's digests. A cluster answers in memory, so it gets only as many rows as fit."""
    limits, activity = fingerprinter.context.policy.limits, "Finding duplicates"
    max_rows = limits.memory // 8 // BYTES_A_ROW if limits.scheduler else 0
    remote = [(file, rows) for file, rows in tasks if len(rows) < max_rows]
    too_large = [(file, rows) for file, rows in tasks if len(rows) >= max_rows]
    waves = zip(accumulate(len(rows) for _, rows in remote), remote, strict=True)
    for _, wave in groupby(waves, lambda pair: pair[0] // max_rows):
        yield from pool.map(activity, fingerprinter, [task for _, task in wave])
    local = replace(fingerprinter, context=replace(fingerprinter.context, on_cluster=False))
    pool.stop_workers()
    yield from pool.map(activity, local, too_large, local=True)
    pool.stop_workers()


def find_duplicates(
    context: TaskContext, pool: Pool, candidates: Sequence[DuplicateInput], keys: Sequence[str]
) -> dict[str, DuplicateRows | FileError]:
    """By path, the rows that repeat another.

    The copy that stays is in the file that lives longest. Among those it is one already judged, or the first.
    """
    files, lifetimes = [c.file for c in candidates], np.array([c.seconds_left for c in candidates])
    groups = sorted(
        (-lifetime, new, number) for number, lifetime in enumerate(lifetimes) for new in (False, True)
    )
    rank = {(files[number].path, new): at for at, (_, new, number) in enumerate(groups)}
    file_of = np.array([number for _, _, number in groups], np.int64)
    failed: dict[str, FileError] = {}
    found: dict[str, DuplicateRows] = {}
    all_columns = [name for file in files if file.layout for name in file.layout.names]
    all_columns += [name for file in files for name in file.partitions]
    numbers = {
        name: number for number, name in enumerate(sorted({name.lower() for name in keys or all_columns}))
    }
    fingerprinter = Fingerprinter(context, numbers, bool(keys))
    tasks = [(candidate.file, candidate.rows) for candidate in candidates]
    with closing(connect(context.policy.limits.memory // 4, context.local_scratch)) as connection:
        connection.execute("SET preserve_insertion_order = false")
        connection.execute("CREATE TABLE seen (high UBIGINT, low UBIGINT, place BIGINT)")
        for (file, _), digests in _fingerprint_files(pool, fingerprinter, tasks):
            if isinstance(digests, FileError):
                failed[file.path] = digests
            else:
                _insert_digests(connection, file, (rank[file.path, False], rank[file.path, True]), digests)
        # The workers are done, so DuckDB can have their share.
        release_memory()
        connection.execute(f"SET memory_limit = '{context.policy.limits.memory // 2}B'")
        repeats = connection.sql(
            f"""SELECT place, first >> {_RANK_SHIFT} FROM seen JOIN (
                SELECT high, low, min(place) AS first FROM seen GROUP BY ALL HAVING count(*) > 1
            ) USING (high, low) WHERE place > first ORDER BY place"""
        )
        for batch in repeats.to_arrow_reader():
            places, firsts = (column.to_numpy() for column in batch.columns)
            ends = np.flatnonzero(np.diff(places >> _RANK_SHIFT)) + 1
            for run, holders in zip(np.split(places, ends), np.split(file_of[firsts], ends), strict=True):
                number, ids = file_of[run[0] >> _RANK_SHIFT], run & _ID_MASK
                of_file = found.setdefault(files[number].path, DuplicateRows())
                of_file.rows.update(rowset.from_ids(ids))
                of_file.with_longer_lived_copy.update(
                    rowset.from_ids(ids[lifetimes[holders] > lifetimes[number]])
                )
                of_file.original_paths.update(files[holder].path for holder in np.unique(holders))
    return {**found, **failed}
