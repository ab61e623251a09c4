"""A hot file's rows, with their ids and partition columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import SourceFile
from retention_agent.formats import rowset
from retention_agent.formats.base import BATCH_BYTES
from retention_agent.formats.registry import get_format
from retention_agent.formats.unify import require_distinct_names
from retention_agent.stores.base import ChangedError

RowIds = NDArray[np.int64]
Batch = tuple[RowIds, pa.Table]
"""Rows, and the id of each."""


def with_partitions(batch: pa.RecordBatch, partitions: Mapping[str, pa.Scalar]) -> pa.Table:
    """Add the partitions as columns, except where the file has a column of the same name."""
    present = {name.lower() for name in batch.schema.names}
    for name, value in partitions.items():
        if name.lower() not in present:
            batch = batch.append_column(name, pa.repeat(value, len(batch)))
    return pa.Table.from_batches([batch])


def read_rows(
    context: TaskContext, file: SourceFile, columns: Collection[str] | None = None, only: BitMap | None = None
) -> Iterator[Batch]:
    """Batches of the rows that were indexed. `columns` are lower-case, and those absent are left out."""
    layout = file.layout
    if layout is None or not file.rows:
        return
    names = [name for name in layout.names if columns is None or name.lower() in columns]
    inside = {name.lower() for name in layout.names}
    partitions = {
        name: value
        for name, value in file.partitions.items()
        if name.lower() not in inside and (columns is None or name.lower() in columns)
    }
    require_distinct_names([*names, *partitions])
    position = 0
    with context.fetch(file.entry) as path:
        for batch in get_format(layout.format).read(path, layout, names):
            ids = rowset.ids_at(file.lineage.ids, position, len(batch))
            position += len(batch)
            batch = batch.slice(0, len(ids))
            if only is not None:
                wanted = rowset.isin(ids, only)
                ids = ids[wanted]
                batch = batch.filter(wanted) if batch.num_columns else batch.slice(0, len(ids))
            if len(ids):
                yield ids, with_partitions(batch, partitions)
            if position >= file.rows:
                return
    raise ChangedError("changed while it was being read")


def rebatch(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """The same rows in batches of this many, or fewer where their values are long."""
    held: list[Batch] = []
    count = size = 0
    for ids, table in batches:
        row_bytes = table.nbytes // len(ids)
        while len(ids):
            room = min(rows - count, len(ids))
            held.append((ids[:room], table.slice(0, room)))
            ids, table, count, size = ids[room:], table.slice(room), count + room, size + room * row_bytes
            if count == rows or size >= BATCH_BYTES:
                yield _concatenate(held)
                held, count, size = [], 0, 0
    if held:
        yield _concatenate(held)


def _concatenate(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    ids, table = np.concatenate([ids for ids, _ in batches]), pa.concat_tables(table for _, table in batches)
    # Without columns, a joined table would forget its length.
    return ids, table if table.num_columns else pa.table({"": pa.nulls(len(ids))}).select([])
