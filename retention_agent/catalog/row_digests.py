"""The digests of a hot file's rows, by which they are recognised after its owner has rewritten it.

A digest file has a little-endian uint64 for each covered row, then a JSON header, then the header's length.
Where cells are archived, each digest is followed by a signature, which tells an edited row from another.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import Layout, name_digest
from retention_agent.formats.hashing import row_hashes, value_hashes
from retention_agent.formats.registry import get_format
from retention_agent.ledger.codec import RowSet, decode, encode
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Lineage
from retention_agent.policy.model import Policy

Hashes = NDArray[np.uint64]
VERSION = 1
_RUNS, _RUN_ROWS = 16, 1024
_MAX_UNSAMPLED = 1_000_000
_BATCH_ROWS = 1 << 20


@dataclass(frozen=True)
class DigestHeader:
    version: int
    seed: int
    hot: RowSet
    """The ids of the rows that the file had."""
    covered: RowSet
    """Those that have a digest."""
    columns: tuple[str, ...]
    """The digests of the names of the columns that went into them."""
    checksums: tuple[int, ...]
    """Of the covered values of each of those columns that is not constant, in their order."""
    signed: bool = False


class RowHasher:
    """Turns one file's batches into row digests, and keeps a checksum of each column."""

    def __init__(self, seed: int) -> None:
        self._seed, self._rows = seed, 0
        self._sums: dict[str, int] = {}
        self._firsts: dict[str, np.uint64] = {}
        self._varying: set[str] = set()
        self._latest: list[tuple[str, Hashes]] = []

    def __call__(self, batch: pa.RecordBatch | pa.Table, names: list[str]) -> Hashes:
        """Return the digests of the rows over the columns `names`, and update every column's checksum."""
        hashes = {name: value_hashes(batch[name]) for name in batch.schema.names}
        weights = 2 * np.arange(self._rows, self._rows + len(batch), dtype=np.uint64) + np.uint64(1)
        self._rows += len(batch)
        for name, values in hashes.items() if len(batch) else ():
            self._sums[name] = (self._sums.get(name, self._seed) + int(values @ weights)) % 2**64
            if name not in self._varying and (values != self._firsts.setdefault(name, values[0])).any():
                self._varying.add(name)
        self._latest = [(name, hashes[name]) for name in names]
        return row_hashes({name.lower(): values for name, values in self._latest}, self._seed)

    def signatures(self, columns: tuple[str, ...]) -> Hashes:
        """A signature for each row of the latest batch. Each of its bytes sums every eighth column."""
        signatures = np.zeros((len(self._latest[0][1]), 8), np.uint8)
        for name, values in self._latest:
            signatures[:, columns.index(name_digest(name)) % 8] += values.astype(np.uint8)
        return signatures.view("<u8")[:, 0]

    @property
    def checksums(self) -> tuple[int, ...]:
        return tuple(total for name, total in self._sums.items() if name in self._varying)


def needs_every_row(policy: Policy, file: Lineage) -> bool:
    """Whether each row needs a digest, as for cells and selectors. A sample is enough to find a file."""
    judged = bool(file.judged) and not all(step.repeatable for step in policy.forget)
    return judged or bool(file.taken_cells) or bool(file.digests and file.digests.complete)


def wants_digests(policy: Policy, file: Lineage) -> bool:
    return file.needs_digests and bool(file.archived or file.digests or needs_every_row(policy, file))


def digests_are_due(policy: Policy, file: Lineage) -> bool:
    known = file.digests
    current = known is not None and (known.rows, known.complete) == (file.rows, needs_every_row(policy, file))
    return wants_digests(policy, file) and not current


def _positions_to_digest(file: Lineage, complete: bool) -> BitMap:
    """All rows where that costs less than the takes have freed, or else runs spread over the file."""
    rows = len(file.ids)
    affordable = min(_MAX_UNSAMPLED, sum(take.freed for take in file.takes) // 8)
    if complete or rows <= max(_RUNS * _RUN_ROWS, affordable):
        return BitMap(range(rows))
    starts = np.linspace(0, rows - _RUN_ROWS, _RUNS).astype(int).tolist()
    return BitMap().union(*(BitMap(range(start, start + _RUN_ROWS)) for start in starts))


def write_digests(hot: Path, layout: Layout, file: Lineage, seed: str, complete: bool, out: Path) -> None:
    """Write a hot file's digest file. Blanked columns are left out, so restoring them changes no digest."""
    names = [name for name in layout.names if name.lower() not in file.taken_cells]
    positions = _positions_to_digest(file, complete) if names else BitMap()
    file_format, number = get_format(layout.format), int(short_digest(seed), 16)
    if len(positions) == len(file.ids):
        covered, batches = file.ids, file_format.read(hot, layout, names)
    else:
        covered = BitMap(file.ids[at] for at in positions)
        batches = file_format.read_sample(hot, layout, positions)
    hasher, columns, signed = RowHasher(number), tuple(map(name_digest, names)), bool(file.taken_cells)
    with out.open("wb") as stream:
        # A file with a column that can't be read is thinned all the same, and is known by its checksum alone.
        with suppress(FileError):
            for batch in batches if covered else ():
                digests = hasher(batch.select(names), names)
                records = np.column_stack([digests, hasher.signatures(columns)]) if signed else digests
                stream.write(records.astype("<u8", copy=False).data)
        if stream.tell() != 8 * (1 + signed) * len(covered):
            covered = BitMap()
        header = encode(DigestHeader(VERSION, number, file.ids, covered, columns, hasher.checksums, signed))
        stream.write(header + len(header).to_bytes(8, "little"))


def read_digest_header(path: Path) -> DigestHeader:
    with path.open("rb") as stream:
        stream.seek(-8, 2)
        length = int.from_bytes(stream.read(8), "little")
        stream.seek(-8 - length, 2)
        return decode(DigestHeader, stream.read(length))


def read_digest_records(stream: BinaryIO, header: DigestHeader, rows: int) -> Hashes:
    """The next rows of a digest file: each one's digest first, and its signature last if it has one."""
    width = 1 + header.signed
    return np.frombuffer(stream.read(8 * width * rows), "<u8").reshape(rows, width)


def read_digests(
    path: Path, header: DigestHeader, only: BitMap
) -> Iterator[tuple[NDArray[np.int64], Hashes]]:
    """Batches of those covered ids that are in `only`, with their records."""
    with path.open("rb") as stream:
        for start in range(0, len(header.covered), _BATCH_ROWS):
            ids = rowset.ids_at(header.covered, start, _BATCH_ROWS)
            wanted = rowset.isin(ids, only)
            yield ids[wanted], read_digest_records(stream, header, len(ids))[wanted]
