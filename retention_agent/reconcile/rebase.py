"""Making a rewritten file the heir of the lineages whose rows it holds. No part is read or written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc
from pyroaring import BitMap

from retention_agent.catalog.archive import remapped, subset
from retention_agent.catalog.inventory import stored
from retention_agent.catalog.paths import written_partitions
from retention_agent.catalog.reading import read_rows
from retention_agent.catalog.workspace import Job
from retention_agent.formats import rowset
from retention_agent.formats.idmap import IdMap, identity
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.manifest import Change
from retention_agent.reconcile.placement import Archived, place
from retention_agent.reconcile.survivors import Candidate, Predecessor, positions_of


@dataclass
class Rebased:
    changes: list[Change] = field(default_factory=list)
    moves: list[tuple[str, str, IdMap]] = field(default_factory=list)
    """An old lineage, a new one, and the new ids of its tracked rows."""
    carried: dict[str, BitMap] = field(default_factory=dict)
    """By old take, the rows that a new lineage has taken over."""


def _home(old: Predecessor) -> Candidate | None:
    """The file with most of its survivors, among those whose folder would not mislabel its archived rows."""

    def partitions(path: str) -> set[tuple[str, str | None]]:
        return set(written_partitions(path.rpartition("/")[0]).items())

    fitting = [
        c for c in old.found if not old.superseded and partitions(c.file.path) <= partitions(old.file.path)
    ]
    return max(fitting, key=lambda candidate: len(old.found[candidate].old), default=None)


def rebase(job: Job, candidates: Sequence[Candidate], number: int) -> Rebased:
    result = Rebased()
    for candidate in candidates:
        _succeed(job, candidate, number, result)
    for old in dict.fromkeys(old for candidate in candidates for old in candidate.claims):
        result.changes.append(_remainder(old, result.carried))
    return result


def _succeed(job: Job, candidate: Candidate, number: int, result: Rebased) -> None:
    file, olds = candidate.file, candidate.claims
    name = short_digest(file.path, file.lineage.content, number, "successor")
    archived = [old.archived - old.returned if _home(old) is candidate else BitMap() for old in olds]
    pairs = zip(olds, archived, strict=True)
    placed, hot = place(
        [Archived(ids, old.hot, old.found[candidate].in_order) for old, ids in pairs], file.rows
    )
    takes, judged, seen = [], BitMap(), BitMap()
    for old, inserted in zip(olds, placed, strict=True):
        pairing = old.found[candidate]
        ids = inserted.union(positions_of(pairing, old.tracked).then(hot))
        result.moves.append((old.file.id, name, ids))
        for take in (
            take for take in old.file.takes if take.kind == "cells" or (take.part and take.kind == "rows")
        ):
            carried = inserted if take.kind == "rows" else _still_blank(job, candidate, take, ids, hot)
            if rows := take.rows & carried.source:
                takes.append(replace(remapped(old.file, take, carried), id=short_digest(name, take.id)))
                result.carried[take.id] = result.carried.get(take.id, BitMap()) | rows
        # When what was taken is back, every row is judged afresh, as after a restore.
        if old.file.judged and (old.file.deleted or not old.superseded):
            unjudged = positions_of(pairing, old.hot - old.file.judged).target
            judged |= hot.image(pairing.new - unjudged) | inserted.image(old.file.judged)
        seen |= hot.image(pairing.new | pairing.restored) | inserted.target if old.file.seen else BitMap()
    lineage = Lineage(
        name,
        file.path,
        file.lineage.content,
        file.entry.mtime_ns,
        file.rows + sum(map(len, archived)),
        stored(file.survey),
        judged,
        seen.max() + 1 if seen else 0,
        max(filter(None, (old.file.hold_until for old in olds)), default=None),
        formerly=tuple(dict.fromkeys(name for old in olds for name in (*old.file.formerly, old.file.id))),
    )
    result.changes.append(Change(lineage, takes=tuple(sorted(takes, key=lambda take: take.time))))


def _still_blank(job: Job, candidate: Candidate, take: Take, ids: IdMap, hot: IdMap) -> IdMap:
    """`ids` without the rows to which the owner has given values, which are data again."""
    names, places = {name.lower() for name in take.columns}, hot.inverse().image(ids.image(take.rows))
    filled = {name: BitMap() for name in names}
    for positions, table in read_rows(job, candidate.file, names, places):
        for name, column in zip(table.column_names, table.columns, strict=True):
            valid = (
                pc.fill_null(pc.not_equal(column, ""), False)
                if column.type == "string"
                else column.is_valid()
            )
            filled[name.lower()] |= rowset.from_ids(positions[np.asarray(valid)])
    if not all(filled.values()):
        return ids
    return ids.then(identity(ids.target - hot.image(BitMap().union(*filled.values()))))


def _remainder(old: Predecessor, carried: dict[str, BitMap]) -> Change:
    """What no new lineage has taken over stays with the old one, which has no file any more."""
    takes = []
    for take in old.file.takes:
        left = take.rows - carried.get(take.id, BitMap()) - old.returned
        if left := left - old.file.deleted if take.kind == "cells" else left:
            takes += [subset(old.file, take, left)] if take.part or take.kind == "rows" else []
    absent = BitMap(range(old.file.rows)).difference(*(take.rows for take in takes if take.kind == "rows"))
    restorable = not old.superseded and any(take.part and take.kind == "rows" for take in takes)
    file = replace(old.file.bare(), content=None, absent=absent, judged=BitMap(), dismissed=not restorable)
    return Change(replace(file, hold_until=None), takes=tuple(takes))
