"""Streams of rows in ascending order of row id: what the merges of all formats share."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.arrays import single, to_numpy
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.idmap import Ids
from retention_agent.formats.rowset import window

Batch = tuple[Ids, pa.Table]
"""Ascending row ids, and the rows that have them."""
_Rows = TypeVar("_Rows", bound=Sized)

DUPLICATE_ROW = "a row is both in the file and in the archive, or in the archive twice; run `verify`"
_MISCOUNT = "it does not have the rows that were counted in it; it has changed since"


class Cursor:
    """The next rows of one stream. Without `has_rows` it only has cells for the rows of others."""

    def __init__(self, batches: Iterator[Batch], has_rows: bool = True) -> None:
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


def numbered(batches: Iterable[_Rows], ids: BitMap) -> Iterator[tuple[Ids, _Rows]]:
    """Each non-empty batch of a file with its row ids. Raises `FileError` unless there is one id a row."""
    seen = 0
    for batch in filter(len, batches):
        if seen + len(batch) > len(ids):
            raise FileError(_MISCOUNT)
        yield window(ids, seen, len(batch)), batch
        seen += len(batch)
    if seen < len(ids):
        raise FileError(_MISCOUNT)


def part_row_ids(table: pa.Table) -> Ids:
    return to_numpy(single(table[ROW_ID]))


def split_ids(batch: pa.RecordBatch) -> Batch:
    """A part's `ROW_ID` column, and its other columns."""
    return to_numpy(batch[ROW_ID]), pa.Table.from_batches([batch]).drop_columns(ROW_ID)


def ascending(ids: Sequence[Ids]) -> tuple[Ids, Ids]:
    """The ids of several streams sorted, and where each is in their concatenation. Refuses a repeated id."""
    joined = np.concatenate([np.empty(0, np.int64), *ids])
    order = np.argsort(joined, kind="stable")
    joined = joined[order]
    if (joined[1:] == joined[:-1]).any():
        raise FileError(DUPLICATE_ROW)
    return joined, order
