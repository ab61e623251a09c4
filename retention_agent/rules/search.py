"""Finding the rows that meet a condition, wherever they are: hot, archived, or in the reserve."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import part_format, take_id_map
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import Batch, with_partitions
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.partitions import partitions_of
from retention_agent.catalog.row_sources import RowSource
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.registry import format_name, get_format
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.reserve_file import COPIED, by_lineage
from retention_agent.rules.evaluation import PROTECT, Conditions, scan_batches
from retention_agent.runtime.pool import Pool

Partitions = Mapping[str, pa.Scalar]


@dataclass
class LineageMatches:
    """The matching rows of one lineage. Protected rows are among them."""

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


def search_lineages(
    context: TaskContext, pool: Pool, conditions: Conditions, wanted: Iterable[LineageMatches], *, thaw: bool
) -> list[LineageMatches]:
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
    context: TaskContext, conditions: Conditions, thaw: bool, task: tuple[LineageMatches, Partitions]
) -> LineageMatches:
    file, source, partitions = task[0].file, task[0].source, dict(task[1])
    found = LineageMatches(file, source)
    deleted = replace(file, takes=tuple(take for take in file.takes if not take.part))
    locations: list[SourceFile | Take] = [source] if source else []
    for location in locations + [take for take in file.archived if take.before.size]:
        try:
            if thaw and isinstance(location, Take) and location.part:
                context.tiers.require_thawed([location.part])
            if isinstance(location, Take) and location.kind == "cells":
                rows, blanks = found.cells, _blanks_before(file, location)
                batches = _read_cells(context, conditions, file, location, partitions)
            else:
                rows, blanks = (
                    found.archived if isinstance(location, Take) else found.hot,
                    deleted.taken_cells,
                )
                batches = RowSource(file, location, partitions).read(context, conditions.columns)
            layout = location.layout if isinstance(location, SourceFile) else None
            present: set[str] = set()
            matches = scan_batches(conditions, _record_columns(batches, present), layout, blanks)
            # The empty name shows that a lineage with a hot file was searched, even if it has none of them.
            found.columns |= present | ({""} if source else set())
            remapped_rows = isinstance(location, Take) and location.origin and location.kind == "rows"
            if remapped_rows and source and conditions.columns - present:
                _require_no_rename(context, conditions, RowSource(file, location), source, present)
        except FileError as error:
            found.errors.append(error.with_traceback(None))
            continue
        protected = matches.pop(PROTECT, BitMap())
        rows.update(*matches.values())
        found.protected |= protected & rows
    found.cells -= found.hot | found.archived
    return found


def _require_no_rename(
    context: TaskContext, conditions: Conditions, row_source: RowSource, source: SourceFile, present: set[str]
) -> None:
    """Raise `FileError` if a part lacks a column of the condition, but may have it under a former name."""
    hot_columns = {name.lower() for name in source.layout.names} if source.layout else set()
    first = next(row_source.read(context), None)
    current = hot_columns | set(row_source.partitions)
    former = [name for name in (first[1].column_names if first else ()) if name.lower() not in current]
    missing = conditions.columns & hot_columns - present
    if former and missing and conditions.columns.isdisjoint(map(str.lower, former)):
        raise FileError(
            f"its archived rows have no `{min(missing)}`, but `{former[0]}`, which may be its former name; "
            "name both in the condition"
        )


def _record_columns(batches: Iterator[Batch], columns: set[str]) -> Iterator[Batch]:
    for ids, table in batches:
        columns.update(name.lower() for name in table.column_names)
        yield ids, table


def _blanks_before(file: Lineage, take: Take) -> dict[str, BitMap]:
    """The values that were blank already when a take was cut."""
    return replace(file, takes=tuple(t for t in file.takes if t.time < take.time or not t.part)).taken_cells


def _read_cells(
    context: TaskContext, conditions: Conditions, file: Lineage, take: Take, partitions: Partitions
) -> Iterator[Batch]:
    """Read a cells part by itself, if it has the condition's columns. A text file's has whole records."""
    assert take.part
    needed = {
        name.lower() for key, one in conditions.by_key.items() if key != PROTECT for name in one.columns
    }
    file_format, ids = part_format(file, take), take_id_map(take)
    with context.tiers.fetch(take.part, context.scratch) as path:
        for batch in get_format(file_format).read_part(path, whole=True):
            table = with_partitions(batch, partitions)
            if file_format != "jsonl" and not needed <= {name.lower() for name in table.column_names}:
                return
            known, targets = ids.lookup(batch[ROW_ID].to_numpy())
            order = np.argsort(targets)
            if len(order):
                yield targets[order], table.filter(known).take(order)


def search_reserve(
    conditions: Conditions, reserve: pa.Table, found: Iterable[LineageMatches]
) -> dict[str, BitMap]:
    """By lineage, the rows whose copies match or are copies of matches. Protected rows are left out."""
    known, matches = {one.file.id: one for one in found}, {}
    for lineage, table in by_lineage(reserve).items():
        ids, one = table[ROW_ID].to_numpy(), known.get(lineage)
        rows = rowset.from_ids(ids) & one.rows if one else BitMap()
        # A copy lacks nested values and earlier blanks, so where the row itself was searched, that decides.
        searched = BitMap()
        if one and not one.errors:
            archived = (take.rows for take in one.file.archived if take.kind != "cells")
            searched = searched.union(*archived, one.file.ids if one.source else BitMap())
        unsure = any(condition.null_aware for key, condition in conditions.by_key.items() if key != PROTECT)
        copied = table[COPIED].to_numpy() & ~(unsure & rowset.isin(ids, searched))
        batches = [(ids[copied], table.filter(copied))] if copied.any() else []
        try:
            by_key = scan_batches(conditions, batches, None, {})
        except FileError:
            # Copies that can't be searched count as matches, since the guard can do without them.
            by_key = {"": rowset.from_ids(ids[copied]) - searched}
        protected = by_key.pop(PROTECT, BitMap())
        rows |= BitMap().union(*by_key.values()) - protected
        if rows := rows - one.protected if one else rows:
            matches[lineage] = rows
    return matches
