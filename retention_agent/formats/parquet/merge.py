"""Merging streams of rows and of cells, each in order of row id."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.errors import FileError
from retention_agent.formats.parquet import arrays
from retention_agent.formats.parquet.arrays import Ids

Batch = tuple[Ids, pa.Table]


class Cursor:
    """The next rows of one stream. Without `has_rows` it only has cells for the rows of others."""

    def __init__(self, batches: Iterator[Batch], has_rows: bool) -> None:
        self._batches, self.has_rows = batches, has_rows
        self.ids: Ids = np.empty(0, np.int64)
        self._table: pa.Table = None
        self._batch_rows = 1
        self.spent = False

    def fill(self) -> None:
        """Topping up early keeps every step of the merge long, however many streams there are."""
        if self.spent or 2 * len(self.ids) >= self._batch_rows:
            return
        batch = next(self._batches, None)
        if batch is None:
            self.spent = True
            return
        ids, table = batch
        self._batch_rows = len(ids)
        if len(self.ids):
            ids, table = np.concatenate([self.ids, ids]), pa.concat_tables([self._table, table])
        self.ids, self._table = ids, table

    def take(self, last: int) -> Batch:
        count = int(np.searchsorted(self.ids, last, "right"))
        batch = self.ids[:count], self._table.slice(0, count)
        self.ids, self._table = self.ids[count:], self._table.slice(count)
        return batch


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
            raise FileError("a row is both in the file and in a part, or in two parts; run `verify`")
        previous = int(ids[-1])
        yield ids, _assemble(ids, batches, schema)


def _assemble(ids: Ids, batches: Sequence[Batch], schema: pa.Schema) -> pa.Table:
    offered = [dict(zip(table.column_names, table.columns, strict=True)) for _, table in batches]
    picks: dict[tuple[int, ...], pa.Array | None] = {}
    columns = []
    for field in schema:
        holders = tuple(number for number, found in enumerate(offered) if field.name in found)
        if holders not in picks:
            picks[holders] = _picks(ids, [batches[number][0] for number in holders])
        chunks = [chunk for number in holders for chunk in offered[number][field.name].chunks]
        column, pick = pa.chunked_array(chunks, field.type), picks[holders]
        column = column if pick is None else pc.take(column, pick, boundscheck=False)
        if column.null_count and not field.nullable:
            raise FileError(f"its required column {field.name!r} has no value for some rows")
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=schema)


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
        return arrays.to_arrow(order)
    places = np.searchsorted(ranked, ids, "right") - 1
    return arrays.to_arrow(order[places], ranked[places] == ids)
