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
    """Whole rows in `schema`. Where several streams have a cell, the last of them is right."""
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
    """Columns that come from the same streams are joined and put in order together."""
    offered = [set(table.column_names) for _, table in batches]
    families: dict[tuple[int, ...], list[str]] = {}
    for name in schema.names:
        families.setdefault(tuple(n for n, names in enumerate(offered) if name in names), []).append(name)
    columns: dict[str, pa.ChunkedArray] = {}
    for holders, names in families.items():
        tables = [batches[number][1].select(names) for number in holders]
        table = pa.concat_tables(tables or [pa.Table.from_batches([], schema).select(names)])
        picks = _picks(ids, [batches[number][0] for number in holders])
        if picks is not None:
            if picks.null_count and (
                required := [field.name for field in table.schema if not field.nullable]
            ):
                raise FileError(f"its required column {required[0]!r} has no value for some rows")
            table = pc.take(table, picks, boundscheck=False)
        if len(families) == 1:
            return table
        columns |= zip(names, table.columns, strict=True)
    return pa.Table.from_arrays([columns[name] for name in schema.names], schema=schema)


def _picks(ids: Ids, offers: Sequence[Ids]) -> pa.Array | None:
    """For each id, its last place in the joined offers: NULL if it has none, None if all are in place."""
    joined = np.concatenate([ids[:0], *offers])
    if np.array_equal(joined, ids):
        return None
    if not len(joined):
        return pa.nulls(len(ids), pa.int64())
    order = np.argsort(joined, kind="stable")
    ranked = joined[order]
    if np.array_equal(ranked, ids):
        return from_numpy(order)
    places = np.searchsorted(ranked, ids, "right") - 1
    return from_numpy(order[places], ranked[places] == ids)
