"""Archived cells that the file's owner has since filled with values of their own."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import narrow_take, read_take
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import read_rows
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.row_digests import RowHasher
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Take

_WINDOW_ROWS = 1 << 22


class RefilledCells:
    """The values that one rewritten file has in columns that the agent had taken."""

    def __init__(self, context: TaskContext, file: SourceFile, columns: set[str]) -> None:
        self._context, self._file, self._columns = context, file, columns

    @cached_property
    def _filled(self) -> dict[str, BitMap]:
        filled = {name: BitMap() for name in self._columns}
        for ids, table in read_rows(self._context, self._file, self._columns):
            for name, column in zip(table.column_names, table.columns, strict=True):
                text = column.type == pa.string()
                valid = pc.fill_null(pc.not_equal(column, ""), False) if text else column.is_valid()
                filled[name.lower()] |= rowset.from_ids(ids[np.asarray(valid)])
        return filled

    def divide(self, take: Take) -> list[Take]:
        """Split a take of cells: drop those that are hot again, and put overwritten ones in their own take.

        It is split only if each of its columns has values again, so that none is left without its cells.
        """
        file, filled = self._file.lineage, [self._filled[name.lower()] & take.rows for name in take.columns]
        if take.overwritten or not all(filled):
            return [take]
        rest = take.rows - self._equal_rows(take)
        changed = rest & BitMap().union(*filled)
        overwritten = replace(narrow_take(file, take, changed), id=short_digest(take.id), overwritten=True)
        takes = (narrow_take(file, take, rest - changed), *([overwritten] if take.part else []))
        return [one for one in takes if one.rows]

    def _equal_rows(self, take: Take) -> BitMap:
        """The hot rows whose values equal the archived ones. An unreadable part gives none."""
        rows, equal = take.rows & self._file.lineage.ids, BitMap()
        names = set(map(str.lower, take.columns))
        for start in range(0, len(rows), _WINDOW_ROWS):
            some = rows[start : start + _WINDOW_ROWS]
            with suppress(FileError):
                ids, archived = _ids_and_digests(
                    self._read_archived(narrow_take(self._file.lineage, take, some)), take.columns
                )
                hot = read_rows(self._context, self._file, names, rowset.from_ids(ids))
                equal |= rowset.from_ids(ids[archived == _ids_and_digests(hot, take.columns)[1]])
        return equal

    def _read_archived(self, take: Take) -> Iterator[tuple[np.ndarray, pa.Table]]:
        for batch in read_take(self._context, self._file.lineage, take, thaw=False):
            yield batch[ROW_ID].to_numpy(), pa.Table.from_batches([batch])


def _ids_and_digests(
    batches: Iterator[tuple[np.ndarray, pa.Table]], columns: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """All the ids, and a digest of each row's values of the columns."""
    ids, digests, wanted = [np.empty(0, np.int64)], [np.empty(0, np.uint64)], set(map(str.lower, columns))
    for some, table in batches:
        ids.append(some)
        digests.append(RowHasher(0)(table, [name for name in table.column_names if name.lower() in wanted]))
    return np.concatenate(ids), np.concatenate(digests)
