"""Archived data that its owner has put back in the source, as a nightly sync does."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.digests import Hasher, Hashes
from retention_agent.catalog.inventory import SourceFile, stored
from retention_agent.catalog.shards import Shard
from retention_agent.catalog.workspace import Job, Workspace
from retention_agent.formats.base import name_digest
from retention_agent.formats.idmap import Ids
from retention_agent.ledger.content import Content
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.manifest import Change
from retention_agent.reconcile.join import Pairing, Side, join
from retention_agent.reconcile.survivors import Candidate, Predecessor


def returned_exactly(old: Lineage, file: SourceFile, prefixes: list[Content]) -> Change | None:
    """Undo the takes since the file had the very bytes that it has now. `prefixes` ends with its content."""
    if len(old.takes) == 1 and old.takes[0].kind == "file" and old.takes[0].before in prefixes[:-1]:
        return Change(old.bare(), takes=()) if old.takes[0].before.size else None
    first = next(
        (i for i, take in enumerate(old.takes) if take.before == prefixes[-1] and not take.origin), None
    )
    if first is None:
        return None
    undone = old.takes[first:]
    back = replace(
        old, content=prefixes[-1], takes=old.takes[:first], layout=stored(file.survey) or old.layout
    )
    # Rows that were appended or restored since then are not in those bytes.
    if (file.survey or len(undone) > 1 or undone[0].kind != "file") and len(back.ids) != file.rows:
        return None
    judged = old.judged.difference(*(take.rows for take in undone)) if first else BitMap()
    return Change(replace(back.bare(), judged=judged, mtime_ns=file.entry.mtime_ns), takes=back.takes)


def may_have_returned(old: Predecessor, candidate: Candidate, alone: bool) -> list[Take]:
    """The takes whose rows the candidate has room for. `alone`: no other file has vanished, into it perhaps.

    A repeat equals a row that stayed, in its own file or another, so finding it says little by itself.
    """
    in_place = alone and candidate.file.path == old.file.path
    takes = (take for take in old.file.archived if take.kind != "cells" and (in_place or not take.repeats))
    return list(takes) if _surplus(candidate) > 0 else []


def _surplus(candidate: Candidate) -> int:
    """How many of its rows can't be survivors."""
    unsampled = (
        old.hot - old.digests[1].covered - old.found[candidate].old for old in candidate.claims if old.digests
    )
    return len(candidate.unclaimed) - sum(map(len, unsampled))


def find_returned(workspace: Workspace, old: Predecessor, candidate: Candidate, takes: list[Take]) -> None:
    """Claim the archived rows that the candidate has with every one of their values."""
    job, deleted = workspace.job, {name.lower() for t in old.file.takes if not t.part for name in t.columns}
    shards = [Shard(old.file, take) for take in takes]
    names = {name.lower() for shard in shards for name in next(shard.read(job))[1].column_names} - deleted
    olds = [Side(shard.ids, _digests(job, shard, names)) for shard in shards]
    new = candidate.side(job, 0, set(map(name_digest, names)))
    found = join(olds, [new], workspace.policy.limits.memory, workspace.scratch).values()
    returned, places = BitMap().union(*(p.old for p in found)), BitMap().union(*(p.new for p in found))
    room = _surplus(candidate)
    likely = 2 * sum(pairing.telling for pairing in found) >= min(room, sum(len(side.ids) for side in olds))
    whole = old.file.whole.rows if old.file.whole else BitMap()
    if returned and likely and len(returned) <= room and whole <= returned:
        old.returned |= returned
        if candidate not in old.found:
            old.claim(candidate, Pairing())
        old.found[candidate].restored |= places
        candidate.unclaimed -= places


def _digests(job: Job, shard: Shard, names: set[str]) -> Iterator[tuple[Ids, Hashes]]:
    hasher = Hasher(0)
    for ids, table in shard.read(job, names):
        table = table if table.num_columns else pa.table({"": pa.nulls(len(ids))})
        yield ids, hasher(table, table.column_names)
