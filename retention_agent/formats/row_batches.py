"""Streams of rows in ascending order of row id: what the merges of all formats share."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.arrays import to_array, to_numpy
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.idmap import Ids
from retention_agent.formats.rowset import ids_at

Batch = tuple[Ids, pa.Table]
"""Ascending row ids, and the rows that have them."""
_Rows = TypeVar("_Rows", bound=Sized)

DUPLICATE_ROW = "a row is both in the file and in the archive, or in the archive twice; run `verify`"
_WRONG_ROW_COUNT = "it does not have the rows that were counted in it; it has changed since"


class Cursor:
    """A buffer over one stream of batches. Without `has_rows` it only has cells for the rows of others."""

    def __init__(self, batches: Iterator[Batch], has_rows: bool = True) -> None:
        self._batches, self.has_rows = batches, has_rows
        self.ids: Ids = np.empty(0, np.int64)
        self._table: pa.Table = None
        self._batch_rows = 1
        self.spent = False

    def fill(self) -> None:
        """Read a batch if under half of one is buffered, which keeps the steps of a many-way merge long."""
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
        """Remove and return the buffered rows with ids up to and including `last`."""
        count = int(np.searchsorted(self.ids, last, "right"))
        batch = self.ids[:count], self._table.slice(0, count)
        self.ids, self._table = self.ids[count:], self._table.slice(count)
        return batch


def with_row_ids(batches: Iterable[_Rows], ids: BitMap) -> Iterator[tuple[Ids, _Rows]]:
    """Each non-empty batch of a file with its row ids. Raises `FileError` unless there is one id a row."""
    seen = 0
    for batch in filter(len, batches):
        if seen + len(batch) > len(ids):
            raise FileError(_WRONG_ROW_COUNT)
        yield ids_at(ids, seen, len(batch)), batch
        seen += len(batch)
    if seen < len(ids):
        raise FileError(_WRONG_ROW_COUNT)


def part_row_ids(table: pa.Table) -> Ids:
    return to_numpy(to_array(table[ROW_ID]))


def split_ids(batch: pa.RecordBatch) -> Batch:
    """A part's `ROW_ID` column, and its other columns."""
    return to_numpy(batch[ROW_ID]), pa.Table.from_batches([batch]).drop_columns(ROW_ID)


def sort_ids(ids: Sequence[Ids]) -> tuple[Ids, Ids]:
    """The ids of several streams sorted, and where each is in their concatenation. Refuses a repeated id."""
    joined = np.concatenate([np.empty(0, np.int64), *ids])
    order = np.argsort(joined, kind="stable")
    joined = joined[order]
    if (joined[1:] == joined[:-1]).any():
        raise FileError(DUPLICATE_ROW)
    return joined, order
