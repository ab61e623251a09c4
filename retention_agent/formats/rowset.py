"""Sets of row ids: roaring bitmaps, to and from NumPy. A file can have up to 2**32 rows."""

from array import array

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap


def from_ids(ids: NDArray[np.integer]) -> BitMap:
    return BitMap(array("I", ids.astype(np.uint32, copy=False).tobytes()))


def to_ids(rows: BitMap) -> NDArray[np.int64]:
    return np.frombuffer(rows.to_array(), dtype=np.uint32).astype(np.int64)


def _between(rows: BitMap, first: int, last: int) -> NDArray[np.int64]:
    return to_ids(rows & BitMap(range(first, last + 1)))


def ids_at(rows: BitMap, start: int, count: int) -> NDArray[np.int64]:
    """The ids at positions `start` to `start + count`, or fewer where the set ends."""
    stop = min(start + count, len(rows))
    if stop <= start:
        return np.empty(0, np.int64)
    first, last = rows[start], rows[stop - 1]
    return np.arange(first, last + 1) if last - first == stop - 1 - start else _between(rows, first, last)


def consecutive_runs(rows: BitMap, start: int, stop: int) -> list[range]:
    """The runs of consecutive ids from `start` up to `stop`, counted from `start`."""
    ids = _between(rows, start, stop - 1) - start
    found = np.split(ids, np.flatnonzero(np.diff(ids) > 1) + 1) if len(ids) else []
    return [range(run[0], run[-1] + 1) for run in found]


def isin(ids: NDArray[np.int64], rows: BitMap) -> NDArray[np.bool_]:
    """Which of these ascending ids are in the set."""
    if not len(ids) or not rows:
        return np.zeros(len(ids), bool)
    first, last = int(ids[0]), int(ids[-1])
    span = np.zeros(last - first + 1, bool)
    span[_between(rows, first, last) - first] = True
    return span if len(span) == len(ids) else span[ids - first]
