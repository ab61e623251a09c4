"""Reading a part under the row ids of the hot file's current version."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from retention_agent.formats.arrays import from_numpy
from retention_agent.formats.base import BATCH_BYTES, ROW_ID, MappedPart
from retention_agent.formats.idmap import IdMap
from retention_agent.formats.registry import get_format
from retention_agent.formats.row_batches import Batch, split_ids
from retention_agent.runtime.resources import current_budget

Read = Callable[[], Iterator[Batch]]

_WINDOWS_IN_MEMORY = 8
"""A sorted window takes this fraction of the memory: sorting copies it, and the caller needs room too."""


def read_mapped(part: MappedPart) -> Iterator[pa.RecordBatch]:
    """The mapped rows of a part in ascending order of target id: `ROW_ID`, typed values, constants."""

    def read() -> Iterator[Batch]:
        return map(split_ids, get_format(part.format).read_part(part.path))

    for ids, table in remap(read, part.ids):
        yield from with_constants(table, part).add_column(0, ROW_ID, from_numpy(ids)).to_batches()


def constants_of(part: MappedPart, names: list[str]) -> dict[str, pa.Scalar]:
    """The constants to add to a part that has these columns. A column of its own takes precedence."""
    own = {name.lower() for name in names}
    constants = part.constants if part.kind == "rows" else {}
    return {name: value for name, value in constants.items() if name.lower() not in own}


def with_constants(table: pa.Table, part: MappedPart) -> pa.Table:
    for name, value in constants_of(part, table.column_names).items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def remap(read: Read, ids: IdMap) -> Iterator[Batch]:
    """The rows of `read()` that `ids` maps, under their target ids and in that order.

    A map that is not ascending takes one pass for each window of rows that fits in memory.
    """
    if not ids.order:
        yield from _map_ids(read(), ids)
        return
    ids = replace(ids)  # A map keeps its unpacked order, which must not outlive this read.
    start, end = 0, ids.target.max() + 1
    while start < end:
        buffered, start = _read_window(_map_ids(read(), ids), start, end)
        if buffered:
            targets = np.concatenate([targets for targets, _ in buffered])
            table = pa.concat_tables(table for _, table in buffered).combine_chunks()
            buffered.clear()
            order, step = np.argsort(targets), rows_per_batch(table, BATCH_BYTES)
            for at in range(0, len(order), step):
                yield targets[order[at : at + step]], table.take(from_numpy(order[at : at + step]))


def rows_per_batch(table: pa.Table, size: int) -> int:
    """How many of a table's rows take about `size` bytes, and at least one."""
    return max(1, size * len(table) // max(int(table.nbytes), 1))


def _map_ids(batches: Iterator[Batch], ids: IdMap) -> Iterator[Batch]:
    for source, table in batches:
        known, targets = ids.lookup(source)
        if len(targets):
            yield targets, table if len(targets) == len(source) else table.filter(from_numpy(known))


def _read_window(batches: Iterator[Batch], start: int, end: int) -> tuple[list[Batch], int]:
    """The rows with ids from `start` on that fit in memory, unsorted, and the id at which they end."""
    buffered: list[Batch] = []
    size, budget = 0, current_budget().memory // _WINDOWS_IN_MEMORY
    for batch in batches:
        for ids, table in _between([batch], start, end):
            buffered.append((ids, table))
            size += ids.nbytes + table.nbytes
        while size > budget and len(ids := np.concatenate([ids for ids, _ in buffered])) > 1:
            keep = 3 * len(ids) // 4
            end = int(np.partition(ids, keep)[keep])
            buffered = list(_between(buffered, start, end))
            size = sum(ids.nbytes + table.nbytes for ids, table in buffered)
    return buffered, end


def _between(batches: list[Batch], start: int, end: int) -> Iterator[Batch]:
    for ids, table in batches:
        if (inside := (ids >= start) & (ids < end)).any():
            yield ids[inside], table.filter(from_numpy(inside))
