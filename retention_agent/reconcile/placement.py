"""Giving archived rows their positions among the rows of a rewritten file, beside their old neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pyroaring import BitMap

from retention_agent.formats import rowset
from retention_agent.formats.idmap import IdMap, Ids

_WINDOW = 1 << 20


@dataclass(frozen=True)
class RowsToPlace:
    """The archived rows of one old file."""

    ids: BitMap
    hot: BitMap
    """The ids of the rows that the old file had."""
    anchors: IdMap
    """Maps some of the `hot` ids, ascending, to their positions in the new file."""


def _ranks(rows: BitMap, ids: Ids) -> Ids:
    """For ascending ids, how many of `rows` are less."""
    first, last = int(ids[0]), int(ids[-1])
    before = rows.rank(first - 1) if first else 0
    return before + np.searchsorted(rowset.ids_at(rows, before, rows.rank(last) - before), ids)


def _select(rows: BitMap, ranks: Ids) -> Ids:
    """The ids of `rows` at these ascending ranks."""
    first = int(ranks[0])
    return rowset.ids_at(rows, first, int(ranks[-1]) - first + 1)[ranks - first]


def _insertion_points(old: RowsToPlace, ids: Ids, rows: int) -> Ids:
    """For each id, how many of the new file's rows come before it."""
    source, target = old.anchors.source, old.anchors.target
    if not source:
        return np.full(len(ids), rows)
    following = _ranks(source, ids)
    nearest = np.maximum(following - 1, 0)
    # Rows that only a sample of digests covers are taken to be still in their order.
    points = _select(target, nearest) + _ranks(old.hot, ids) - _ranks(old.hot, _select(source, nearest))
    ceiling = np.where(following < len(target), _select(target, np.minimum(following, len(target) - 1)), rows)
    return np.minimum(points, ceiling)


def place_rows(olds: Sequence[RowsToPlace], rows: int) -> tuple[list[IdMap], IdMap]:
    """New ids for each old file's archived rows, and for the `rows` positions of the new file."""
    placed = [BitMap() for _ in olds]
    floor = inserted = 0
    for i in sorted(range(len(olds)), key=lambda i: next(iter(olds[i].anchors.target), rows)):
        ids = olds[i].ids
        for start in range(0, ids.max() + 1 if ids else 0, _WINDOW):
            if len(some := rowset.to_ids(ids & BitMap(range(start, start + _WINDOW)))):
                points = np.maximum.accumulate(np.maximum(_insertion_points(olds[i], some, rows), floor))
                placed[i] |= rowset.from_ids(points + inserted + np.arange(len(some)))
                floor, inserted = int(points[-1]), inserted + len(some)
    hot = IdMap(BitMap(range(rows)), BitMap(range(rows + inserted)).difference(*placed))
    return [IdMap(old.ids, new) for old, new in zip(olds, placed, strict=True)], hot
