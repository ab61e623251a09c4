"""A one-to-one mapping between two sets of row ids."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap

from retention_agent.formats import rowset

Ids = NDArray[np.int64]
_WINDOW = 1 << 20


@dataclass(frozen=True)
class IdMap:
    """Maps the k-th id of `source` to the k-th id of `target`, unless `order` says otherwise."""

    source: BitMap
    target: BitMap
    order: bytes = b""
    """If the mapping is not ascending: the target of each source id, as zlib of little-endian uint32."""

    @classmethod
    def from_pairs(cls, source: Ids, target: Ids) -> IdMap:
        """The mapping of `source[i]` to `target[i]`, for pairs in any order."""
        target = target[np.argsort(source, kind="stable")]
        order = b"" if (np.diff(target) > 0).all() else zlib.compress(target.astype("<u4").tobytes(), 1)
        return cls(rowset.from_ids(source), rowset.from_ids(target), order)

    @cached_property
    def _targets(self) -> NDArray[np.uint32]:
        return np.frombuffer(zlib.decompress(self.order), "<u4")

    def _window(self, start: int, count: int) -> Ids:
        if self.order:
            return self._targets[start : start + count].astype(np.int64)
        return rowset.ids_at(self.target, start, count)

    def pairs(self, first: int = 0, stop: int | None = None) -> Iterator[tuple[Ids, Ids]]:
        """Batches of source ids, ascending, with their targets: all, or those between two ranks."""
        stop = len(self.source) if stop is None else stop
        for start in range(first, stop, _WINDOW):
            count = min(_WINDOW, stop - start)
            yield rowset.ids_at(self.source, start, count), self._window(start, count)

    def lookup(self, ids: Ids) -> tuple[NDArray[np.bool_], Ids]:
        """Which of these ascending ids are mapped, and the targets of those."""
        known = rowset.isin(ids, self.source)
        if not known.any():
            return known, ids[:0]
        ids = ids[known]
        start = self.source.rank(int(ids[0])) - 1
        count = self.source.rank(int(ids[-1])) - start
        places = np.searchsorted(rowset.ids_at(self.source, start, count), ids)
        return known, self._window(start, count)[places]

    def image(self, rows: BitMap) -> BitMap:
        """The targets of those of `rows` that are mapped."""
        if self.source <= rows:
            return self.target
        if self.source == self.target and not self.order:
            return rows & self.source
        if not (rows := rows & self.source):
            return rows
        pairs = self.pairs(self.source.rank(rows.min()) - 1, self.source.rank(rows.max()))
        return BitMap().union(*(rowset.from_ids(to[rowset.isin(ids, rows)]) for ids, to in pairs))

    def inverse(self) -> IdMap:
        if not self.order:
            return IdMap(self.target, self.source)
        return IdMap.from_pairs(self._targets.astype(np.int64), rowset.to_ids(self.source))

    def union(self, *others: IdMap) -> IdMap:
        """This mapping together with others, which must share no source or target with it."""
        maps = [self, *others]
        pairs = (pair for one in maps for pair in one.pairs())
        return ascending_union(maps) or IdMap.from_pairs(*map(np.concatenate, zip(*pairs, strict=True)))

    def compose(self, following: IdMap) -> IdMap:
        """This mapping followed by another, for the ids that both carry."""
        middle = self.target & following.source
        source, target = self.inverse().image(middle), following.image(middle)
        if not (self.order or following.order):
            return IdMap(source, target)
        ids = rowset.to_ids(middle)
        return IdMap.from_pairs(self.inverse().lookup(ids)[1], following.lookup(ids)[1])


def ascending_union(maps: Sequence[IdMap]) -> IdMap | None:
    """The union of the mappings if it keeps the order of ids, else None."""
    joined = IdMap(BitMap.union(*(one.source for one in maps)), BitMap.union(*(one.target for one in maps)))
    return joined if all(not one.order and joined.image(one.source) == one.target for one in maps) else None


def identity_map(rows: BitMap) -> IdMap:
    return IdMap(rows, rows)
