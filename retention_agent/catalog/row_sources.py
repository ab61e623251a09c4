"""Rows wherever they are now, hot or archived, with the values of forgotten columns back in place."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import read_take
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import Batch, RowIds, read_rows, with_partitions
from retention_agent.catalog.inventory import SourceFile
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.unify import conform_to_schema, require_distinct_fields, unified_schema
from retention_agent.ledger.content import content_of
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.stores.base import ChangedError

ColumnFilter = Collection[str] | None
"""Lower-case column names, or None for all."""


@dataclass(frozen=True)
class RowSource:
    """The rows of one hot file, or of one take from a file."""

    file: Lineage
    home: SourceFile | Take
    partitions: dict[str, pa.Scalar] = field(default_factory=dict)
    with_archived_cells: bool = True
    """Whether archived cells are put back. False leaves those columns as the hot file has them."""

    @property
    def ids(self) -> BitMap:
        return self.home.rows if isinstance(self.home, Take) else self.file.ids

    def read(self, context: TaskContext, wanted: ColumnFilter = None) -> Iterator[Batch]:
        home = self.home
        if isinstance(home, Take):
            batches = _read_archived(context, self.file, home, self.partitions, wanted)
        else:
            batches = _read_hot(context, home, wanted)
        for take in self.file.archived if self.with_archived_cells else ():
            needed = any(wanted is None or name.lower() in wanted for name in take.columns)
            if needed and not take.overwritten and take is not home and take.rows.intersect(self.ids):
                cells = _read_archived(context, self.file, take, {}, wanted)
                batches = _restore_cells(batches, cells, self.ids & take.rows)
        return batches


def _read_hot(context: TaskContext, file: SourceFile, wanted: ColumnFilter) -> Iterator[Batch]:
    """Read a hot file, or raise if it has been replaced. No lock is held, and the ids would be wrong."""

    def check() -> None:
        entry, content = context.source.stat(file.path), file.lineage.content
        if entry and entry.token == file.entry.token:
            return
        actual = entry and content and content_of(context.source.chunks(file.path, 0, content.size))
        if actual is None or actual != content:
            raise ChangedError("changed while it was being read; try again")

    for position, batch in enumerate(read_rows(context, file, wanted)):
        if not position:
            check()
            require_distinct_fields(batch[1].schema)
        yield batch


def _read_archived(
    context: TaskContext, file: Lineage, take: Take, partitions: dict[str, pa.Scalar], wanted: ColumnFilter
) -> Iterator[Batch]:
    for batch in read_take(context, file, take, thaw=False):
        if len(batch):
            table = with_partitions(batch, partitions)
            names = (name for name in table.column_names if name != ROW_ID)
            chosen = table.select([name for name in names if wanted is None or name.lower() in wanted])
            require_distinct_fields(chosen.schema)
            yield batch[ROW_ID].to_numpy(), chosen


def _restore_cells(batches: Iterator[Batch], cells: Iterator[Batch], rows: BitMap) -> Iterator[Batch]:
    """Put archived cells back into batches. Both come in order of id; `rows` are the ids that they share."""
    head = next(cells, None)
    if head is None:
        yield from batches
        return
    schema = head[1].schema
    for ids, table in batches:
        found_ids, found = [ids[:0]], [schema.empty_table()]
        while head and len(head[0]) and head[0][0] <= ids[-1]:
            cell_ids, values = head
            end = int(np.searchsorted(cell_ids, ids[-1], "right"))
            shared = rowset.isin(cell_ids[:end], rows)
            found_ids.append(cell_ids[:end][shared])
            found.append(values.slice(0, end).filter(shared))
            head = (cell_ids[end:], values.slice(end)) if end < len(cell_ids) else next(cells, None)
        yield ids, _fill(table, np.searchsorted(ids, np.concatenate(found_ids)), pa.concat_tables(found))


def _fill(table: pa.Table, at: RowIds, cells: pa.Table) -> pa.Table:
    """Write cells over the rows `at`, except NULLs: those are the blanks that an earlier take left."""
    schema = unified_schema([table.schema, cells.schema])
    taken = {name.lower() for name in cells.column_names}
    columns = []
    table, cells = conform_to_schema(table, schema), conform_to_schema(cells, schema)
    for name, own, archived in zip(schema.names, table.columns, cells.columns, strict=True):
        if name.lower() in taken:
            order, valid = np.arange(len(table)), np.flatnonzero(archived.is_valid().to_numpy())
            order[at[valid]] = len(table) + valid
            own = pa.chunked_array([*own.chunks, *archived.chunks], own.type).take(order)
        columns.append(own)
    return pa.Table.from_arrays(columns, schema=schema)
