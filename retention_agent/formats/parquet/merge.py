"""Merging streams of rows and of cells, each in order of row id."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.errors import FileError
from retention_agent.formats.arrays import from_numpy
from retention_agent.formats.idmap import Ids
from retention_agent.formats.row_batches import DUPLICATE_ROW, Batch, Cursor


def merge(cursors: Sequence[Cursor], schema: pa.Schema) -> Iterator[Batch]:
    """Merge the streams into whole rows of `schema`. Where several have a cell, the last of them wins."""
    previous = -1
    while True:
        for cursor in cursors:
            cursor.fill()
        live = [cursor for cursor in cursors if len(cursor.ids)]
        if not any(cursor.has_rows for cursor in live):
            return
        ends = [int(cursor.ids[-1]) for cursor in live if not cursor.spent]
        last = min(ends) if ends else max(int(cursor.ids[-1]) for cursor in live)
        live = [cursor for cursor in live if cursor.ids[0] <= last]
        batches = [cursor.take(last) for cursor in live]
        present = [ids for cursor, (ids, _) in zip(live, batches, strict=True) if cursor.has_rows]
        if not present:
            continue
        ids = np.sort(np.concatenate(present), kind="stable")
        if ids[0] <= previous or (ids[1:] == ids[:-1]).any():
            raise FileError(DUPLICATE_ROW)
        previous = int(ids[-1])
        yield ids, _assemble(ids, batches, schema)


def _assemble(ids: Ids, batches: Sequence[Batch], schema: pa.Schema) -> pa.Table:
    """The rows with these ids. Columns that come from the same streams are joined and ordered together."""
    present = [set(table.column_names) for _, table in batches]
    by_streams: dict[tuple[int, ...], list[str]] = {}
    for name in schema.names:
        by_streams.setdefault(tuple(n for n, names in enumerate(present) if name in names), []).append(name)
    columns: dict[str, pa.ChunkedArray] = {}
    for streams, names in by_streams.items():
        tables = [batches[number][1].select(names) for number in streams]
        table = pa.concat_tables(tables or [pa.Table.from_batches([], schema).select(names)])
        indices = _take_indices(ids, [batches[number][0] for number in streams])
        if indices is not None:
            if indices.null_count and (
                required := [field.name for field in table.schema if not field.nullable]
            ):
                raise FileError(f"its required column {required[0]!r} has no value for some rows")
            table = pc.take(table, indices, boundscheck=False)
        if len(by_streams) == 1:
            return table
        columns |= zip(names, table.columns, strict=True)
    return pa.Table.from_arrays([columns[name] for name in schema.names], schema=schema)


def _take_indices(ids: Ids, stream_ids: Sequence[Ids]) -> pa.Array | None:
    """For each id, its last position in the joined streams, or NULL. None if all are already in position."""
    joined = np.concatenate([ids[:0], *stream_ids])
    if np.array_equal(joined, ids):
        return None
    if not len(joined):
        return pa.nulls(len(ids), pa.int64())
    order = np.argsort(joined, kind="stable")
    ranked = joined[order]
    if np.array_equal(ranked, ids):
        return from_numpy(order)
    positions = np.searchsorted(ranked, ids, "right") - 1
    return from_numpy(order[positions], ranked[positions] == ids)
