"""Pairing edited rows, which lie in the gaps between the rows that were recognised by their digests."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from pyroaring import BitMap

from retention_agent.reconcile.digest_join import Pairing

Row = tuple[int, int]
"""A row's digest and signature."""
_LOOK_AHEAD = 16


def _group_by_gap(rows: Mapping[int, Row], anchors: BitMap) -> dict[int, list[int]]:
    gaps: dict[int, list[int]] = defaultdict(list)
    for row in rows:
        gaps[anchors.rank(row)].append(row)
    return gaps


def fill_gaps(pairing: Pairing, old: Mapping[int, Row], new: Mapping[int, Row], columns: int | None) -> None:
    """Add pairs of the unpaired `old` and `new` rows to `pairing`. `columns` is None without signatures."""
    offered = _group_by_gap(new, pairing.in_order.target)
    for gap, ids in _group_by_gap(old, pairing.in_order.source).items():
        positions = offered.get(gap, [])
        if not gap:
            # Before the first known row, the neighbours are those nearest to it.
            ids, positions = ids[::-1], positions[::-1]
        pairs = _align(ids, positions, lambda i, j: _similarity(old[i], new[j], columns), columns is None)
        for id_, position in pairs:
            pairing.old.add(id_)
            pairing.in_order.source.add(id_)
            pairing.new.add(position)
            pairing.in_order.target.add(position)


def _similarity(old: Row, new: Row, columns: int | None) -> int:
    """2 for the same values, 1 where only a few differ, and otherwise 0."""
    if old[0] == new[0]:
        return 2
    differing = sum(map(bool, (old[1] ^ new[1]).to_bytes(8, "little")))
    return int(columns is not None and differing < columns and differing <= max(1, min(columns, 8) // 4))


def _align(
    ids: list[int], positions: list[int], similarity: Callable[[int, int], int], by_count: bool
) -> Iterator[tuple[int, int]]:
    """Pair equal rows from both ends, then similar ones in order. `by_count` pairs equal counts blindly."""
    start, end, most = 0, 0, min(len(ids), len(positions))
    while start < most and similarity(ids[start], positions[start]) == 2:
        yield ids[start], positions[start]
        start += 1
    while start + end < most and similarity(ids[-1 - end], positions[-1 - end]) == 2:
        yield ids[-1 - end], positions[-1 - end]
        end += 1
    ids, positions = ids[start : len(ids) - end], positions[start : len(positions) - end]
    if len(ids) == len(positions):
        yield from (pair for pair in zip(ids, positions, strict=True) if by_count or similarity(*pair))
        return
    at = 0
    for id_ in ids:
        similar = [
            j for j in range(at, min(at + _LOOK_AHEAD, len(positions))) if similarity(id_, positions[j])
        ]
        # Two like rows leave it open which one this is.
        if len(similar) == 1:
            yield id_, positions[similar[0]]
            at = similar[0] + 1
