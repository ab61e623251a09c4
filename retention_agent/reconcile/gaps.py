"""Pairing the rows that are left between two recognised ones: those that were edited, or lie near an edit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from pyroaring import BitMap

from retention_agent.reconcile.join import Pairing

Row = tuple[int, int]
"""A row's digest and signature."""
_LOOK_AHEAD = 16


def _by_gap(rows: Mapping[int, Row], anchors: BitMap) -> dict[int, list[int]]:
    gaps: dict[int, list[int]] = defaultdict(list)
    for row in rows:
        gaps[anchors.rank(row)].append(row)
    return gaps


def fill_gaps(pairing: Pairing, old: Mapping[int, Row], new: Mapping[int, Row], columns: int | None) -> None:
    """Add the pairs. `old` and `new` are the unpaired rows; `columns` is None without signatures."""
    offered = _by_gap(new, pairing.in_order.target)
    for gap, ids in _by_gap(old, pairing.in_order.source).items():
        places = offered.get(gap, [])
        if not gap:
            # Before the first known row, the neighbours are those nearest to it.
            ids, places = ids[::-1], places[::-1]
        for id_, place in _align(
            ids, places, lambda i, j: _likeness(old[i], new[j], columns), columns is None
        ):
            for known, row in (
                (pairing.old, id_),
                (pairing.in_order.source, id_),
                (pairing.new, place),
                (pairing.in_order.target, place),
            ):
                known.add(row)


def _likeness(old: Row, new: Row, columns: int | None) -> int:
    """2 for the same values, 1 where only a few differ, and otherwise 0."""
    if old[0] == new[0]:
        return 2
    differing = sum(map(bool, (old[1] ^ new[1]).to_bytes(8, "little")))
    return int(columns is not None and differing < columns and differing <= max(1, min(columns, 8) // 4))


def _align(
    ids: list[int], places: list[int], likeness: Callable[[int, int], int], by_count: bool
) -> Iterator[tuple[int, int]]:
    """Equal rows from both ends, then like ones in order. With `by_count`, equal numbers of rows pair up."""
    start, end, most = 0, 0, min(len(ids), len(places))
    while start < most and likeness(ids[start], places[start]) == 2:
        yield ids[start], places[start]
        start += 1
    while start + end < most and likeness(ids[-1 - end], places[-1 - end]) == 2:
        yield ids[-1 - end], places[-1 - end]
        end += 1
    ids, places = ids[start : len(ids) - end], places[start : len(places) - end]
    if len(ids) == len(places):
        yield from (pair for pair in zip(ids, places, strict=True) if by_count or likeness(*pair))
        return
    at = 0
    for id_ in ids:
        like = [j for j in range(at, min(at + _LOOK_AHEAD, len(places))) if likeness(id_, places[j])]
        # Two like rows leave it open which one this is.
        if len(like) == 1:
            yield id_, places[like[0]]
            at = like[0] + 1
