"""Finding the rows of detached lineages in the files that the ledger does not know."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import read_rows
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.row_digests import (
    DigestHeader,
    Hashes,
    RowHasher,
    read_digest_records,
    read_digests,
)
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import name_digest
from retention_agent.formats.idmap import IdMap, Ids, identity_map
from retention_agent.ledger.lineage import Lineage, rows_removed_by
from retention_agent.reconcile.digest_join import Pairing, Side, join
from retention_agent.reconcile.edited_rows import Row, fill_gaps
from retention_agent.runtime.progress import Progress

Pairings = dict[tuple[int, int], Pairing]
_MAX_EDITS = 200_000
"""More rows than this that changed in one file are not told apart one by one."""


@dataclass(eq=False)
class SuccessorCandidate:
    """A file that may hold survivors. Its rows' ids are their positions."""

    file: SourceFile
    unclaimed: BitMap
    claims: list["Predecessor"] = field(default_factory=list)
    error: FileError | None = None
    _rows: dict[object, dict[int, Row]] = field(default_factory=dict)

    @classmethod
    def of(cls, file: SourceFile) -> "SuccessorCandidate":
        """A candidate with all rows unclaimed, or only the new ones if the file has just grown."""
        by_position = Lineage(file.lineage.id, file.path, file.lineage.content, 0, file.rows)
        known = len(file.matched.ids) if file.matched else 0
        return cls(replace(file, lineage=by_position), BitMap(range(known, file.rows)))

    def names(self, digests: Collection[str]) -> list[str]:
        own = self.file.layout.names if self.file.layout else ()
        every = {name.lower(): name for name in (*self.file.partitions, *own)}
        return [name for name in every.values() if name_digest(name) in digests]

    def read(
        self, context: TaskContext, columns: Collection[str] | None, rows: BitMap
    ) -> Iterator[tuple[Ids, pa.Table]]:
        """Read some rows. An error is stored and not raised, so that the search goes on in other files."""
        try:
            yield from read_rows(context, self.file, columns, rows) if rows else ()
        except FileError as error:
            self.error = error

    def unclaimed_rows(self, context: TaskContext, header: DigestHeader) -> dict[int, Row]:
        """By position, the unclaimed rows' digests and signatures, made as this header says."""
        key = header.seed, header.columns
        if key not in self._rows:
            names, hasher, self._rows[key] = self.names(header.columns), RowHasher(header.seed), {}
            for ids, table in self.read(context, set(map(str.lower, names)), self.unclaimed) if names else ():
                self._rows[key] |= _rows_by_id(ids, hasher(table, names), hasher.signatures(header.columns))
        return self._rows[key]

    def side(self, context: TaskContext, seed: int, columns: Collection[str]) -> Side:
        names, hasher = self.names(columns), RowHasher(seed)
        rows = self.unclaimed.copy() if names else BitMap()
        batches = self.read(context, {name.lower() for name in names}, rows)
        return Side(rows, ((ids, hasher(table, names)) for ids, table in batches))


@dataclass(eq=False)
class Predecessor:
    """A lineage whose hot file is no longer as the agent left it."""

    file: Lineage
    hot: BitMap
    """The ids of the rows that its file had."""
    digests: tuple[Path, DigestHeader] | None = None
    tracked: BitMap = field(default_factory=BitMap)
    """The rows whose new ids are needed even if they have moved out of order."""
    found: dict[SuccessorCandidate, Pairing] = field(default_factory=dict)
    """By successor, where its survivors are."""
    returned: BitMap = field(default_factory=BitMap)
    """The archived rows that are in the source again."""
    replaced: BitMap = field(default_factory=BitMap)
    """The archived rows at whose positions the source has other rows."""

    @property
    def archived(self) -> BitMap:
        return rows_removed_by(self.file.archived) - self.hot

    @property
    def superseded(self) -> BitMap:
        """The rows of the takes that a fresh copy has mostly brought back, and so makes obsolete."""
        back = self.returned | self.replaced
        obsolete = (t for t in self.file.archived if 2 * t.rows.intersection_cardinality(back) >= len(t.rows))
        return back | rows_removed_by(obsolete)

    @property
    def unmatched(self) -> BitMap:
        covered = self.digests[1].covered if self.digests else BitMap()
        return covered.difference(*(pairing.old for pairing in self.found.values()))

    def side(self) -> Side:
        assert self.digests
        rows = self.unmatched
        batches = ((ids, records[:, 0]) for ids, records in read_digests(*self.digests, rows))
        return Side(rows, batches, self.tracked)

    def claim(self, candidate: SuccessorCandidate, pairing: Pairing) -> None:
        self.found[candidate] = pairing
        candidate.unclaimed -= pairing.new
        candidate.claims.append(self)


def find_survivors(
    context: TaskContext,
    progress: Progress,
    lost: Sequence[Predecessor],
    candidates: Sequence[SuccessorCandidate],
) -> None:
    """Fill in each predecessor's `found`. The file at its path has first claim, on less evidence."""
    in_place = {candidate.file.path: candidate for candidate in candidates}
    by_digest_kind: dict[tuple[int, frozenset[str]], list[Predecessor]] = defaultdict(list)
    for done, old in enumerate(old for old in lost if old.digests and old.digests[1].covered):
        progress("Recognising rewritten files", done, len(lost))
        assert old.digests
        if candidate := in_place.get(old.file.path):
            unclaimed = not (candidate.claims or candidate.file.matched)
            if unclaimed and (aligned := _pair_by_position(context, old, candidate)):
                old.claim(candidate, aligned)
            else:
                _claim_by_digests(context, [old], [candidate])
        by_digest_kind[old.digests[1].seed, frozenset(old.file.taken_cells)] += [old] if old.unmatched else []
    for group in filter(None, by_digest_kind.values()):
        _claim_by_digests(context, group, [candidate for candidate in candidates if candidate.unclaimed])
    for old in lost:
        for candidate, pairing in old.found.items():
            _pair_edited_rows(context, old, candidate, pairing)


def _claim_by_digests(
    context: TaskContext, lost: list[Predecessor], candidates: list[SuccessorCandidate]
) -> None:
    found = _join(context, lost, candidates)
    claims = _significant_pairings(found, lost, candidates)
    if any(pairing.ambiguous for pairing in found.values()):
        # Rows that have equals are told apart by their neighbours, unless too many of those have changed.
        in_context = _significant_pairings(
            _join(context, lost, candidates, in_context=True), lost, candidates
        )
        for key, pairing in in_context.items():
            if key not in claims or 2 * len(pairing.old) >= len(claims[key].old):
                claims[key] = pairing
    for (i, j), pairing in claims.items():
        if pairing.new <= candidates[j].unclaimed and pairing.old <= lost[i].unmatched:
            lost[i].claim(candidates[j], pairing)


def _join(
    context: TaskContext,
    lost: list[Predecessor],
    candidates: list[SuccessorCandidate],
    in_context: bool = False,
) -> Pairings:
    headers = [old.digests[1] for old in lost if old.digests]
    columns = {name for header in headers for name in header.columns}
    olds = [old.side() for old in lost]
    news = [candidate.side(context, headers[0].seed, columns) for candidate in candidates]
    if not any(side.ids for side in news):
        return {}
    if in_context:
        olds, news = ([side.in_context() for side in sides] for sides in (olds, news))
    return join(olds, news, context.policy.limits.memory, context.local_scratch)


def _significant_pairings(
    found: Pairings, lost: list[Predecessor], candidates: list[SuccessorCandidate]
) -> Pairings:
    """The pairings that are no chance matches: half of the smaller side must be in the other."""
    covered = [len(old.digests[1].covered) for old in lost if old.digests]
    of_old, of_new = np.zeros(len(lost)), np.zeros(len(candidates))
    for (i, j), pairing in found.items():
        if lost[i].file.path == candidates[j].file.path and pairing.unique > 0.9 * len(pairing.old):
            pairing.significant = max(pairing.significant, pairing.unique)
        of_old[i] += pairing.significant
        of_new[j] += pairing.significant * len(lost[i].hot) / covered[i]
    return {
        (i, j): pairing
        for (i, j), pairing in found.items()
        if 2 * of_old[i] >= covered[i] or 2 * of_new[j] >= candidates[j].file.rows
        if 2 * pairing.significant >= len(pairing.old) and candidates[j] not in lost[i].found
    }


def _pair_by_position(
    context: TaskContext, old: Predecessor, candidate: SuccessorCandidate
) -> Pairing | None:
    """Pair rows by position, if most rows or most columns are unchanged and no row has moved."""
    assert old.digests
    path, header = old.digests
    if candidate.file.rows != len(old.hot) or not (names := candidate.names(header.columns)):
        return None
    every = IdMap(old.hot, candidate.unclaimed)
    positions, hasher, differing = every.image(header.covered), RowHasher(header.seed), BitMap()
    changed: list[tuple[Hashes, Hashes]] = []
    with path.open("rb") as stored:
        for places, table in candidate.read(context, None, positions):
            after, before = hasher(table, names), read_digest_records(stored, header, len(table))[:, 0]
            differs = after != before
            if len(differing) < _MAX_EDITS:
                changed.append((before[differs], after[differs]))
            differing |= rowset.from_ids(places[differs])
    if candidate.error:
        return None
    if 2 * len(set(header.checksums) & set(hasher.checksums)) <= len(header.checksums):
        before, after = map(np.concatenate, zip(*changed, strict=True))
        if 2 * len(differing) > len(positions) or np.isin(before, after).any():
            return None
        if header.signed:
            # A row gets another's cells only once its signature has shown it to be that row, edited.
            return Pairing.exact(old.hot - every.inverse().image(differing), candidate.unclaimed - differing)
    return Pairing.exact(old.hot, candidate.unclaimed)


def _pair_edited_rows(
    context: TaskContext, old: Predecessor, candidate: SuccessorCandidate, pairing: Pairing
) -> None:
    assert old.digests
    unmatched, (path, header), anchors = old.unmatched, old.digests, pairing.in_order.target
    if header.covered != old.hot or not (unmatched and anchors):
        return
    if max(len(unmatched), len(candidate.unclaimed)) > _MAX_EDITS:
        return
    rows: dict[int, Row] = {}
    for ids, records in read_digests(path, header, unmatched):
        rows |= _rows_by_id(ids, records[:, 0], records[:, -1])
    known = candidate.unclaimed_rows(context, header)
    near = BitMap(range(max(0, anchors.min() - 2 * len(rows)), anchors.max() + 2 * len(rows) + 1))
    offered = {position: known[position] for position in candidate.unclaimed & near if position in known}
    fill_gaps(pairing, rows, offered, len(header.columns) if header.signed else None)
    candidate.unclaimed -= pairing.new


def _rows_by_id(ids: Ids, digests: Hashes, signatures: Hashes) -> dict[int, Row]:
    return dict(zip(ids.tolist(), zip(digests.tolist(), signatures.tolist(), strict=True), strict=True))


def positions_of(pairing: Pairing, rows: BitMap) -> IdMap:
    """From those of the tracked `rows` that were found, to their positions in the new file."""
    sides = map(np.concatenate, zip(*pairing.moved, strict=True))
    moved = [IdMap.from_pairs(*sides)] if pairing.moved else []
    return identity_map(rows).compose(pairing.in_order.union(*moved))
