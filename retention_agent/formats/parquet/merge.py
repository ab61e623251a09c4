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
            required = (
                [field.name for field in table.schema if not field.nullable] if picks.null_count else []
            )
            if required:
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
        return arrays.to_arrow(order)
    places = np.searchsorted(ranked, ids, "right") - 1
    return arrays.to_arrow(order[places], ranked[places] == ids)
