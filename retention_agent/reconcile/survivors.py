"""Finding the rows of detached lineages in the files that the ledger does not know."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.digests import DigestHeader, Hasher, Hashes, read_digests
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.reading import read_rows
from retention_agent.catalog.workspace import Job, Workspace
from retention_agent.errors import FileError
from retention_agent.formats.base import name_digest
from retention_agent.formats.idmap import IdMap, Ids, identity
from retention_agent.ledger.lineage import Lineage
from retention_agent.reconcile.join import Pairing, Side, join

_MOST_EDITS = 200_000
"""More rows than this that changed in one file are not told apart one by one."""


@dataclass(eq=False)
class Candidate:
    """A file that may hold survivors. Its rows go by their positions."""

    file: SourceFile
    unclaimed: BitMap
    claims: list["Predecessor"] = field(default_factory=list)
    error: FileError | None = None

    @classmethod
    def of(cls, file: SourceFile) -> "Candidate":
        """Of a file that has only grown, the rows that are new."""
        by_position = Lineage(file.lineage.id, file.path, file.lineage.content, 0, file.rows)
        known = len(file.matched.ids) if file.matched else 0
        return cls(replace(file, lineage=by_position), BitMap(range(known, file.rows)))

    def names(self, digests: Collection[str]) -> list[str]:
        own = self.file.layout.names if self.file.layout else ()
        every = {name.lower(): name for name in (*self.file.partitions, *own)}
        return [name for name in every.values() if name_digest(name) in digests]

    def read(self, job: Job, columns: Collection[str] | None, rows: BitMap) -> Iterator[tuple[Ids, pa.Table]]:
        """One file that can't be read does not hold up the search in the others."""
        try:
            yield from read_rows(job, self.file, columns, rows) if rows else ()
        except FileError as error:
            self.error = error

    def side(self, job: Job, seed: int, columns: Collection[str]) -> Side:
        names, hasher = self.names(columns), Hasher(seed)
        rows = self.unclaimed.copy() if names else BitMap()
        batches = self.read(job, {name.lower() for name in names}, rows)
        return Side(rows, ((ids, hasher(table, names)) for ids, table in batches))


@dataclass(eq=False)
class Predecessor:
    """A lineage whose hot file is no longer as the agent left it."""

    file: Lineage
    hot: BitMap
    """The ids of the rows that its file had."""
    digests: tuple[Path, DigestHeader] | None = None
    tracked: BitMap = field(default_factory=BitMap)
    """The rows that have cells or are in the reserve."""
    found: dict[Candidate, Pairing] = field(default_factory=dict)
    returned: BitMap = field(default_factory=BitMap)
    """The archived rows that are in the source again."""

    @property
    def archived(self) -> BitMap:
        return BitMap().union(*(take.rows for take in self.file.archived if take.kind != "cells")) - self.hot

    @property
    def superseded(self) -> bool:
        """Whether its owner has supplied a fresh copy, which lacks only rows that were changed or dropped."""
        return bool(self.returned) and (not self.hot or 2 * len(self.returned) >= len(self.archived))

    @property
    def unfound(self) -> BitMap:
        covered = self.digests[1].covered if self.digests else BitMap()
        return covered.difference(*(pairing.old for pairing in self.found.values()))

    def side(self) -> Side:
        assert self.digests
        rows = self.unfound
        return Side(rows, read_digests(*self.digests, rows), self.tracked)

    def claim(self, candidate: Candidate, pairing: Pairing) -> None:
        self.found[candidate] = pairing
        candidate.unclaimed -= pairing.new
        candidate.claims.append(self)


def find_survivors(
    workspace: Workspace, lost: Sequence[Predecessor], candidates: Sequence[Candidate]
) -> None:
    """Fill in `found`. The file in a lineage's own place has first claim, and needs less evidence."""
    in_place = {candidate.file.path: candidate for candidate in candidates}
    alike: dict[tuple[int, frozenset[str]], list[Predecessor]] = defaultdict(list)
    for done, old in enumerate(old for old in lost if old.digests and old.digests[1].covered):
        workspace.progress("Recognising rewritten files", done, len(lost))
        assert old.digests
        if candidate := in_place.get(old.file.path):
            if (
                not candidate.claims
                and not candidate.file.matched
                and _is_aligned(workspace.job, old, candidate)
            ):
                old.claim(candidate, Pairing.exact(old.hot, candidate.unclaimed.copy()))
            else:
                _search(workspace, [old], [candidate])
        alike[old.digests[1].seed, frozenset(old.file.blanks)] += [old] if old.unfound else []
    for group in filter(None, alike.values()):
        _search(workspace, group, [candidate for candidate in candidates if candidate.unclaimed])
    for old in lost:
        for candidate, pairing in old.found.items():
            _pair_edited_rows(old, candidate, pairing)


def _search(workspace: Workspace, lost: list[Predecessor], candidates: list[Candidate]) -> None:
    """Half of the smaller side must be in the other, so that chance likeness joins no unrelated files."""
    headers = [old.digests[1] for old in lost if old.digests]
    columns = {name for header in headers for name in header.columns}
    olds, news = (
        [old.side() for old in lost],
        [c.side(workspace.job, headers[0].seed, columns) for c in candidates],
    )
    if not any(side.ids for side in news):
        return
    found = join(olds, news, workspace.policy.limits.memory, workspace.scratch)
    of_old, of_new = np.zeros(len(olds)), np.zeros(len(news))
    for (i, j), pairing in found.items():
        same_place = lost[i].file.path == candidates[j].file.path
        pairing.telling = max(
            pairing.telling, pairing.unique * (same_place and pairing.unique > 0.9 * len(pairing.old))
        )
        of_old[i] += pairing.telling
        of_new[j] += pairing.telling * len(lost[i].hot) / len(headers[i].covered)
    for (i, j), pairing in found.items():
        enough = 2 * of_old[i] >= len(headers[i].covered) or 2 * of_new[j] >= candidates[j].file.rows
        if enough and 2 * pairing.telling >= len(pairing.old) and candidates[j] not in lost[i].found:
            lost[i].claim(candidates[j], pairing)


def _is_aligned(job: Job, old: Predecessor, candidate: Candidate) -> bool:
    """Whether each row is still at its position: most rows or most columns are unchanged, and none moved."""
    assert old.digests
    path, header = old.digests
    if candidate.file.rows != len(old.hot) or not (names := candidate.names(header.columns)):
        return False
    positions = IdMap(old.hot, candidate.unclaimed).image(header.covered)
    hasher, same = Hasher(header.seed), 0
    changed: list[tuple[Hashes, Hashes]] = []
    with path.open("rb") as stored:
        for _, table in candidate.read(job, None, positions):
            after, before = hasher(table, names), np.frombuffer(stored.read(8 * len(table)), "<u8")
            differs = after != before
            same += len(table) - int(differs.sum())
            if sum(len(some) for some, _ in changed) < _MOST_EDITS:
                changed.append((before[differs], after[differs]))
    if candidate.error:
        return False
    if 2 * len(set(header.checksums) & set(hasher.checksums)) > len(header.checksums):
        return True
    before, after = map(np.concatenate, zip(*changed, strict=True))
    return 2 * same >= len(positions) and not np.isin(before, after).any()


def _gaps(rows: BitMap, anchors: BitMap) -> dict[int, list[int]]:
    gaps: dict[int, list[int]] = defaultdict(list)
    for row in rows:
        gaps[anchors.rank(row)].append(row)
    return gaps


def _pair_edited_rows(old: Predecessor, candidate: Candidate, pairing: Pairing) -> None:
    """Where as many unknown rows stand between two known ones as did before, they are those rows, edited."""
    unfound, anchors = old.unfound, pairing.in_order
    complete = old.digests is not None and old.digests[1].covered == old.hot
    if (
        not (complete and unfound and anchors.source)
        or max(len(unfound), len(candidate.unclaimed)) > _MOST_EDITS
    ):
        return
    offered = _gaps(candidate.unclaimed, anchors.target)
    for gap, rows in _gaps(unfound, anchors.source).items():
        if len(new := offered.get(gap, [])) == len(rows):
            for known in (pairing.old, anchors.source):
                known.update(rows)
            for known in (pairing.new, anchors.target):
                known.update(new)
            candidate.unclaimed -= BitMap(new)


def positions_of(pairing: Pairing, rows: BitMap) -> IdMap:
    """From those of the tracked `rows` that were found, to their positions in the new file."""
    moved = [IdMap.of(*map(np.concatenate, zip(*pairing.moved, strict=True)))] if pairing.moved else []
    return identity(rows).then(pairing.in_order.union(*moved))
