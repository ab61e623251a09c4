"""Pairing the rows of old and new files by their digests, in bounded memory.

The k-th old row with a digest is paired with the k-th new one. Rows spill to scratch files in buckets
of digests, and the pairs spill again in ranges of the old rows' order.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap

from retention_agent.catalog.row_digests import Hashes
from retention_agent.formats import rowset
from retention_agent.formats.idmap import IdMap, Ids

_ROW = np.dtype([("digest", "<u8"), ("place", "<i8")])
_PAIR = np.dtype([("old", "<i8"), ("new", "<i8"), ("significant", "?"), ("unique", "?"), ("ambiguous", "?")])
_BYTES_A_ROW = 600
"""Of the memory limit, for each row of a bucket: both sides, their sorted copies, and room for the rest."""
_CONTEXT_ROWS, _MIX_FACTOR = 32, np.uint64(0x9E3779B97F4A7C15)
_FILE_SHIFT, _ID_MASK = 32, 2**32 - 1


@dataclass(frozen=True)
class Side:
    """Some rows of one file, as an input of `join`."""

    ids: BitMap
    batches: Iterable[tuple[Ids, Hashes]]
    """The ids, ascending, with their digests."""
    tracked: BitMap = field(default_factory=BitMap)
    """Old rows whose pair is needed even if it is out of order."""

    def in_context(self) -> "Side":
        """This side with each digest mixed with the next 31, which tells equal rows apart by position."""
        return replace(self, batches=_in_context(self.batches))


def _in_context(batches: Iterable[tuple[Ids, Hashes]]) -> Iterator[tuple[Ids, Hashes]]:
    ids, digests = np.empty(0, np.int64), np.empty(0, np.uint64)
    for more_ids, more in chain(batches, [(ids, np.zeros(_CONTEXT_ROWS - 1, np.uint64))]):
        ids, digests = np.append(ids, more_ids), np.append(digests, more)
        if (ready := len(digests) - _CONTEXT_ROWS + 1) > 0:
            mixed = digests
            for step in (1, 2, 4, 8, 16):
                mixed = (mixed[:-step] ^ mixed[:-step] >> np.uint64(29)) * _MIX_FACTOR + mixed[step:]
            yield ids[:ready], mixed
            ids, digests = ids[ready:], digests[ready:]


@dataclass
class Pairing:
    """Where the rows of one old file are in one new file."""

    old: BitMap = field(default_factory=BitMap)
    new: BitMap = field(default_factory=BitMap)
    in_order: IdMap = field(default_factory=lambda: IdMap(BitMap(), BitMap()))
    """The pairs that have kept their order."""
    moved: list[tuple[Ids, Ids]] = field(default_factory=list)
    """The other pairs of the tracked rows."""
    significant: int = 0
    """How many pairs have a digest that is about as frequent on both sides, which is rare by chance."""
    unique: int = 0
    """How many pairs have a digest that no other old row has."""
    ambiguous: BitMap = field(default_factory=BitMap)
    """The old rows with duplicates of which the new side has another number, so the pairs are arbitrary."""
    returned: list["Pairing"] = field(default_factory=list)
    """The pairings of the archived rows that the owner has put back."""

    @classmethod
    def exact(cls, old: BitMap, new: BitMap) -> "Pairing":
        return cls(old.copy(), new.copy(), IdMap(old.copy(), new.copy()), [], len(old), len(old))

    def add(self, old: Ids, new: Ids, tracked: BitMap) -> None:
        """Add pairs whose old ids ascend and follow those added so far."""
        self.old |= rowset.from_ids(old)
        self.new |= rowset.from_ids(new)
        # A single row that was moved far ahead must not put all that follow it out of order.
        ascending = np.where(np.append(new[:-1] < new[1:], True), new, -1)
        highest = self.in_order.target.max() if self.in_order.target else -1
        ordered = ascending > np.maximum.accumulate(np.append(highest, ascending))[:-1]
        self.in_order.source.update(rowset.from_ids(old[ordered]))
        self.in_order.target.update(rowset.from_ids(new[ordered]))
        if (moved := ~ordered & rowset.isin(old, tracked)).any():
            self.moved.append((old[moved], new[moved]))


class _Buckets:
    """Records on disk, which come back one bucket at a time in the order of their arrival."""

    def __init__(self, folder: Path, name: str, count: int, kind: np.dtype) -> None:
        self._paths, self._kind = [folder / f"{name}{number}" for number in range(count)], kind

    def add(self, records: NDArray[np.void], buckets: NDArray[np.integer]) -> None:
        buckets = buckets.astype(np.uint16)
        ends = np.bincount(buckets, minlength=len(self._paths)).cumsum()
        pieces = np.split(records.take(np.argsort(buckets, kind="stable")), ends[:-1])
        for path, piece in zip(self._paths, pieces, strict=True):
            if len(piece):
                with path.open("ab") as stream:
                    piece.tofile(stream)

    def __iter__(self) -> Iterator[NDArray[np.void]]:
        for path in self._paths:
            yield np.fromfile(path, self._kind) if path.exists() else np.empty(0, self._kind)
            path.unlink(missing_ok=True)


def _spill(buckets: _Buckets, count: int, digests: Hashes, places: Ids) -> None:
    rows = np.empty(len(digests), _ROW)
    rows["digest"], rows["place"] = digests, places
    buckets.add(rows, digests % np.uint64(count))


def _pair_bucket(old: NDArray[np.void], new: NDArray[np.void]) -> NDArray[np.void]:
    old, new = (rows.take(np.argsort(rows["digest"], kind="stable")) for rows in (old, new))
    digests, others = old["digest"].copy(), new["digest"].copy()
    first, found = np.searchsorted(digests, digests), np.searchsorted(others, digests)
    copies = np.searchsorted(digests, digests, "right") - first
    offered = np.searchsorted(others, digests, "right") - found
    occurrence = np.arange(len(old)) - first
    paired = occurrence < offered
    pairs = np.empty(int(paired.sum()), _PAIR)
    pairs["old"], pairs["new"] = old["place"][paired], new["place"][(found + occurrence)[paired]]
    pairs["significant"] = (25 * (copies - offered) ** 2 <= copies)[paired]
    pairs["unique"] = (copies == 1)[paired]
    pairs["ambiguous"] = ((copies > 1) & (copies != offered))[paired]
    return pairs


def join(
    old: Sequence[Side], new: Sequence[Side], memory: int, scratch: Path
) -> dict[tuple[int, int], Pairing]:
    """The rows that each old side has in common with each new one, by the indices of the two."""
    starts = np.cumsum([0, *(len(side.ids) for side in old)])
    size = max(1, memory // _BYTES_A_ROW)
    count = max(int(starts[-1]), sum(len(side.ids) for side in new)) // size + 1
    found: dict[tuple[int, int], Pairing] = {}
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        olds, news = (_Buckets(Path(name), side, count, _ROW) for side in ("old", "new"))
        pairs = _Buckets(Path(name), "pairs", count, _PAIR)
        for start, side in zip(starts.tolist(), old, strict=False):
            for _, digests in side.batches:
                _spill(olds, count, digests, np.arange(start, start := start + len(digests)))
        for number, side in enumerate(new):
            for ids, digests in side.batches:
                _spill(news, count, digests, number << _FILE_SHIFT | ids)
        for some in map(_pair_bucket, olds, news):
            pairs.add(some, some["old"] // size)
        for some in pairs:
            some = some.take(np.argsort(some["old"]))
            for number, of_one in enumerate(np.split(some, np.searchsorted(some["old"], starts[1:-1]))):
                if len(of_one):
                    _add_to_pairings(found, number, old[number], of_one["old"] - starts[number], of_one)
    return found


def _add_to_pairings(
    found: dict[tuple[int, int], Pairing], number: int, side: Side, positions: Ids, pairs: NDArray[np.void]
) -> None:
    first = int(positions[0])
    ids = rowset.ids_at(side.ids, first, int(positions[-1]) - first + 1)[positions - first]
    files = pairs["new"] >> _FILE_SHIFT
    order = np.argsort(files, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(files[order])) + 1):
        pairing = found.setdefault((number, int(files[rows[0]])), Pairing())
        pairing.add(ids[rows], pairs["new"][rows] & _ID_MASK, side.tracked)
        pairing.significant += int(pairs["significant"][rows].sum())
        pairing.unique += int(pairs["unique"][rows].sum())
        pairing.ambiguous |= rowset.from_ids(ids[rows[pairs["ambiguous"][rows]]])
