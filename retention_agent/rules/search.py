"""Finding the rows that meet a condition, wherever they are: hot, archived, or in the reserve."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import id_map, part_format
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import with_partitions
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.partitions import partitions_of
from retention_agent.catalog.row_sources import Batch, RowSource
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.registry import format_name, get_format
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.reserve_file import COPIED, by_lineage
from retention_agent.rules.scanning import PROTECT, Conditions, scan_batches
from retention_agent.runtime.pool import Pool

Partitions = Mapping[str, pa.Scalar]


@dataclass
class Matches:
    """Those of one lineage. Protected rows are among them."""

    file: Lineage
    source: SourceFile | None = None
    hot: BitMap = field(default_factory=BitMap)
    archived: BitMap = field(default_factory=BitMap)
    """Rows that are archived, alone or with their whole file."""
    cells: BitMap = field(default_factory=BitMap)
    """Other rows, whose archived cells match by themselves."""
    protected: BitMap = field(default_factory=BitMap)
    columns: set[str] = field(default_factory=set)
    """The lower-case names of the condition's columns that it has."""
    errors: list[FileError] = field(default_factory=list)
    """Why some of it could not be searched."""

    @property
    def rows(self) -> BitMap:
        return self.hot | self.archived | self.cells


def is_table(file: Lineage) -> bool:
    return bool(file.layout or format_name(file.path))


def search(
    context: TaskContext, pool: Pool, conditions: Conditions, wanted: Iterable[Matches], *, thaw: bool
) -> list[Matches]:
    """Fill in each one's matches: in its takes, and in its hot file if it has a `source`."""
    wanted = list(wanted)
    partitions = partitions_of(found.file.path for found in wanted)
    tasks = [(found, partitions[found.file.path.rpartition("/")[0]]) for found in wanted]
    answers = pool.map("Searching", partial(_search, context, conditions, thaw), tasks)
    return [
        replace(found, errors=[answer]) if isinstance(answer, FileError) else answer
        for (found, _), answer in answers
    ]


def _search(
    context: TaskContext, conditions: Conditions, thaw: bool, task: tuple[Matches, Partitions]
) -> Matches:
    file, source, partitions = task[0].file, task[0].source, dict(task[1])
    found = Matches(file, source)
    deleted = replace(file, takes=tuple(take for take in file.takes if not take.part))
    homes: list[SourceFile | Take] = [source] if source else []
    for home in homes + [take for take in file.archived if take.before.size]:
        try:
            if thaw and isinstance(home, Take) and home.part:
                context.tiers.warm([home.part])
            if isinstance(home, Take) and home.kind == "cells":
                rows, batches, blanks = (
                    found.cells,
                    _cells(context, conditions, file, home, partitions),
                    _earlier(file, home),
                )
            else:
                rows = found.archived if isinstance(home, Take) else found.hot
                batches, blanks = (
                    RowSource(file, home, partitions).read(context, conditions.columns),
                    deleted.blanks,
                )
            layout = home.layout if isinstance(home, SourceFile) else None
            present: set[str] = set()
            matches = scan_batches(conditions, _noting(batches, present), layout, blanks)
            found.columns |= present | ({""} if source else set())
            if (
                isinstance(home, Take)
                and home.origin
                and home.kind == "rows"
                and source
                and conditions.columns - present
            ):
                _require_no_rename(context, conditions, RowSource(file, home), source, present)
        except FileError as error:
            found.errors.append(error.with_traceback(None))
            continue
        protected = matches.pop(PROTECT, BitMap())
        rows.update(*matches.values())
        found.protected |= protected & rows
    found.cells -= found.hot | found.archived
    return found


def _require_no_rename(
    context: TaskContext, conditions: Conditions, shard: RowSource, source: SourceFile, present: set[str]
) -> None:
    """A part that lacks a column of the condition may have it under a name that has changed since."""
    today = {name.lower() for name in source.layout.names} if source.layout else set()
    first = next(shard.read(context), None)
    former = [
        name
        for name in (first[1].column_names if first else ())
        if name.lower() not in today | set(shard.partitions)
    ]
    if (
        former
        and (missing := conditions.columns & today - present)
        and conditions.columns.isdisjoint(map(str.lower, former))
    ):
        raise FileError(
            f"its archived rows have no `{min(missing)}`, but `{former[0]}`, which may be its former name; "
            "name both in the condition"
        )


def _noting(batches: Iterator[Batch], columns: set[str]) -> Iterator[Batch]:
    for ids, table in batches:
        columns.update(name.lower() for name in table.column_names)
        yield ids, table


def _earlier(file: Lineage, take: Take) -> dict[str, BitMap]:
    """The values that were blank already when a take was cut."""
    return replace(file, takes=tuple(t for t in file.takes if t.time < take.time or not t.part)).blanks


def _cells(
    context: TaskContext, conditions: Conditions, file: Lineage, take: Take, partitions: Partitions
) -> Iterator[Batch]:
    """A cells part by itself, if it has the condition's columns. That of a text file has whole records."""
    assert take.part
    needed = {
        name.lower() for key, one in conditions.by_key.items() if key != PROTECT for name in one.columns
    }
    form, ids = part_format(file, take), id_map(take)
    with context.tiers.fetch(take.part, context.scratch) as path:
        for batch in get_format(form).read_part(path, whole=True):
            table = with_partitions(batch, partitions)
            if form != "jsonl" and not needed <= {name.lower() for name in table.column_names}:
                return
            known, targets = ids.lookup(batch[ROW_ID].to_numpy())
            order = np.argsort(targets)
            if len(order):
                yield targets[order], table.filter(known).take(order)


def search_reserve(conditions: Conditions, reserve: pa.Table, found: Iterable[Matches]) -> dict[str, BitMap]:
    """By lineage, the rows whose copies match or are copies of matches. Protected rows are left out."""
    known, matches = {one.file.id: one for one in found}, {}
    for lineage, table in by_lineage(reserve).items():
        ids, one = table[ROW_ID].to_numpy(), known.get(lineage)
        rows = rowset.from_ids(ids) & one.rows if one else BitMap()
        # A copy lacks nested values and earlier blanks, so where the row itself was searched, that decides.
        searched = (
            BitMap()
            if one is None or one.errors
            else (one.file.ids if one.source else BitMap()).union(
                *(t.rows for t in one.file.archived if t.kind != "cells")
            )
        )
        unsure = any(condition.null_aware for key, condition in conditions.by_key.items() if key != PROTECT)
        copied = table[COPIED].to_numpy() & ~(unsure & rowset.isin(ids, searched))
        try:
            by_key = scan_batches(
                conditions, iter([(ids[copied], table.filter(copied))] if copied.any() else []), None, {}
            )
        except FileError:
            # The guard can spare the copies that can't be searched.
            by_key = {"": rowset.from_ids(ids[copied]) - searched}
        protected = by_key.pop(PROTECT, BitMap())
        rows |= BitMap().union(*by_key.values()) - protected
        if rows := rows - one.protected if one else rows:
            matches[lineage] = rows
    return matches
