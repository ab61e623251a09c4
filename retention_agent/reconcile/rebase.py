"""Giving a rewritten file a new lineage that takes over its predecessors' takes. No part is written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pyroaring import BitMap

from retention_agent.catalog.archived_rows import narrow_take, remap_take
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import stored_layout
from retention_agent.catalog.paths import parse_partitions
from retention_agent.formats.idmap import IdMap, ascending_union
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.manifest import Change
from retention_agent.reconcile.digest_join import Pairing
from retention_agent.reconcile.placement import RowsToPlace, place_rows
from retention_agent.reconcile.refilled_cells import RefilledCells
from retention_agent.reconcile.survivors import Predecessor, SuccessorCandidate, positions_of


@dataclass
class Rebased:
    changes: list[Change] = field(default_factory=list)
    moves: list[tuple[str, str, IdMap]] = field(default_factory=list)
    """Each has an old lineage's id, a new one's, and the map from old to new ids of the tracked rows."""
    carried: dict[str, BitMap] = field(default_factory=dict)
    """By old take, the rows that a new lineage has taken over."""


def _main_successor(old: Predecessor) -> SuccessorCandidate | None:
    """The successor that gets the archived rows: that with most survivors, if its partitions fit them."""

    def partitions(path: str) -> set[tuple[str, str | None]]:
        return set(parse_partitions(path.rpartition("/")[0]).items())

    fitting = [c for c in old.found if partitions(c.file.path) <= partitions(old.file.path)]
    return max(fitting, key=lambda candidate: len(old.found[candidate].old), default=None)


def rebase(context: TaskContext, candidates: Sequence[SuccessorCandidate], number: int) -> Rebased:
    """The changes that give each candidate a new lineage, and leave its predecessors with the rest."""
    result = Rebased()
    for candidate in candidates:
        _add_successor(context, candidate, number, result)
    for old in dict.fromkeys(old for candidate in candidates for old in candidate.claims):
        result.changes.append(_remainder(old, result.carried))
    return result


def _add_successor(context: TaskContext, candidate: SuccessorCandidate, number: int, result: Rebased) -> None:
    """Add the candidate's new lineage to `result`, with its predecessors' takes under the new row ids."""
    file, predecessors = candidate.file, candidate.claims
    name = short_digest(file.path, file.lineage.content, number, "successor")
    archived = [
        old.archived - old.superseded if _main_successor(old) is candidate else BitMap()
        for old in predecessors
    ]
    pairs = zip(predecessors, archived, strict=True)
    to_place = [
        RowsToPlace(ids, old.hot | old.returned, _anchors(old.found[candidate])) for old, ids in pairs
    ]
    placed, hot = place_rows(to_place, file.rows)
    takes, judged, seen = [], BitMap(), BitMap()
    for old, inserted in zip(predecessors, placed, strict=True):
        pairing = old.found[candidate]
        ids = inserted.union(positions_of(pairing, old.tracked - pairing.ambiguous).compose(hot))
        new_ids = partial(_new_ids, old, pairing, hot, inserted)
        result.moves.append((old.file.id, name, ids))
        for take in old.file.takes:
            carried = ids if take.kind == "cells" else inserted
            if (take.kind == "cells" or take.part) and (rows := take.rows & carried.source):
                moved = replace(remap_take(old.file, take, carried), id=short_digest(name, take.id))
                # If the file was split, the kept rows that are here stand for an unknown part of the take.
                pool = new_ids(take.pool) if take.pool and len(old.found) == 1 else BitMap()
                takes.append(replace(moved, pool=pool))
                result.carried[take.id] = result.carried.get(take.id, BitMap()) | rows
        # When what was taken is back, every row is judged afresh, as after a restore.
        if old.file.judged and (old.file.deleted or not old.superseded or old.archived - old.superseded):
            judged |= new_ids(old.file.judged)
        if old.file.seen:
            seen |= hot.image(pairing.new.union(*(back.new for back in pairing.returned))) | inserted.target
    lineage = Lineage(
        name,
        file.path,
        file.lineage.content,
        file.entry.mtime_ns,
        file.rows + sum(map(len, archived)),
        stored_layout(file.survey),
        judged,
        seen.max() + 1 if seen else 0,
        max(filter(None, (old.file.hold_until for old in predecessors)), default=None),
        takes=tuple(takes),
        formerly=tuple(
            dict.fromkeys(name for old in predecessors for name in (*old.file.formerly, old.file.id))
        ),
    )
    refills = RefilledCells(context, replace(file, lineage=lineage), set(lineage.taken_cells))
    takes = [one for take in takes for one in (refills.divide(take) if take.kind == "cells" else [take])]
    result.changes.append(
        Change(lineage.without_takes(), takes=tuple(sorted(takes, key=lambda take: take.time)))
    )


def _new_ids(old: Predecessor, pairing: Pairing, hot: IdMap, inserted: IdMap, rows: BitMap) -> BitMap:
    """The ids that a predecessor's rows have in its successor. Its other hot rows must be tracked."""
    others = positions_of(pairing, old.hot - rows).target
    return hot.image(pairing.new - others) | inserted.image(rows)


def _anchors(pairing: Pairing) -> IdMap:
    """The survivors that are in order, with the rows that came back if those are in order among them."""
    maps = [one.in_order for one in (pairing, *pairing.returned)]
    return ascending_union(maps) or pairing.in_order


def _remainder(old: Predecessor, carried: dict[str, BitMap]) -> Change:
    """The change that leaves a predecessor with no file, and with the takes that no successor carries."""
    takes = []
    for take in old.file.takes:
        left = take.rows - carried.get(take.id, BitMap()) - old.returned
        if left := left - old.file.deleted if take.kind == "cells" else left:
            takes += [narrow_take(old.file, take, left)] if take.part or take.kind == "rows" else []
    absent = BitMap(range(old.file.rows)).difference(*(take.rows for take in takes if take.kind == "rows"))
    restorable = any(take.part and take.kind == "rows" and take.rows - old.superseded for take in takes)
    file = replace(
        old.file.without_takes(), content=None, absent=absent, judged=BitMap(), dismissed=not restorable
    )
    return Change(replace(file, hold_until=None), takes=tuple(takes))
