"""Archived data that its owner has put back in the source, as a nightly sync does."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import subset
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import SourceFile, stored_lineage
from retention_agent.catalog.row_digests import Hasher, Hashes
from retention_agent.catalog.row_sources import RowSource
from retention_agent.errors import FileError
from retention_agent.formats.base import name_digest
from retention_agent.formats.idmap import Ids
from retention_agent.ledger.content import Content
from retention_agent.ledger.lineage import Lineage, Part
from retention_agent.ledger.manifest import Change
from retention_agent.reconcile.join import Pairing, Side, join
from retention_agent.reconcile.survivors import Predecessor, SuccessorCandidate
from retention_agent.stores.base import ColdError

_FEWEST_TELLING = 8
"""Fewer rows than this can be alike by chance."""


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
        old, content=prefixes[-1], takes=old.takes[:first], layout=stored_lineage(file.survey) or old.layout
    )
    # Rows that were appended or restored since then are not in those bytes.
    if (file.survey or len(undone) > 1 or undone[0].kind != "file") and len(back.ids) != file.rows:
        return None
    judged = old.judged.difference(*(take.rows for take in undone)) if first else BitMap()
    return Change(replace(back.bare(), judged=judged, mtime_ns=file.entry.mtime_ns), takes=back.takes)


def only_seems_appended(context: TaskContext, file: SourceFile) -> bool:
    """Whether a file's new rows are those that were taken from its end, so that it is a fresh copy."""
    old = file.matched
    assert old
    tail = BitMap(range(old.ids.max() + 1 if old.ids else 0, old.rows))
    take = next((t for t in reversed(old.archived) if t.kind == "rows" and t.rows.intersect(tail)), None)
    if (
        take is None
        or take.repeats
        or min(len(take.rows & tail), file.lineage.rows - old.rows) < _FEWEST_TELLING
    ):
        return False
    with suppress(FileError):
        shard = RowSource(old, subset(old, take, tail))
        found = _join(context, [shard], _columns(context, old, [shard]), SuccessorCandidate.of(file)).values()
        return any(min(p.unique, p.telling) >= max(_FEWEST_TELLING, len(shard.ids) / 10) for p in found)
    return False


def find_returned(
    context: TaskContext, candidate: SuccessorCandidate, olds: list[Predecessor], alone: bool
) -> list[Part]:
    """Claim the archived rows that the candidate has with all their values. Gives the parts to thaw first.

    A repeat equals a row that stayed, so finding it says something only if no other file has vanished,
    perhaps into this one: that is what `alone` tells.
    """
    room, cold = _surplus(candidate), []
    alike: dict[frozenset[str], list[tuple[Predecessor, RowSource]]] = defaultdict(list)
    for old in olds if room > 0 else ():
        in_place = candidate.file.path == old.file.path
        takes = (
            t for t in old.file.archived if t.kind != "cells" and ((alone and in_place) or not t.repeats)
        )
        shards = [RowSource(old.file, take) for take in takes if not take.rows <= old.returned]
        try:
            alike[_columns(context, old.file, shards)] += [(old, shard) for shard in shards]
        except ColdError:
            # A thaw is billed, so it is asked for only where a sync is likely.
            if in_place and 2 * room >= min(len(shard.ids) for shard in shards):
                cold += [take.part for take in old.file.takes if take.part]
        except FileError:
            pass  # A part that can't be read proves nothing, and stays.
    for names, pairs in alike.items():
        found = _join(context, [shard for _, shard in pairs], names, candidate) if pairs else {}
        of_old: dict[Predecessor, list[Pairing]] = defaultdict(list)
        for (i, _), pairing in found.items():
            of_old[pairs[i][0]].append(pairing)
        for old, pairings in of_old.items():
            room -= _claim(old, candidate, pairings, room)
    for old in olds:
        _note_fresh_copy(old, candidate)
    return cold


def _claim(old: Predecessor, candidate: SuccessorCandidate, pairings: list[Pairing], room: int) -> int:
    """Gives how many rows were claimed. None is, unless more are found than chance would explain."""
    returned, places = BitMap().union(*(p.old for p in pairings)), BitMap().union(*(p.new for p in pairings))
    possible, telling = min(room, len(old.archived)), sum(p.telling for p in pairings)
    distinct = sum(p.unique for p in pairings) >= max(_FEWEST_TELLING, 0.9 * len(returned))
    likely = telling >= possible / (10 if distinct and candidate.file.path == old.file.path else 2)
    whole = old.file.whole.rows if old.file.whole else BitMap()
    if not (likely and len(returned) <= room and whole <= returned):
        return 0
    old.returned |= returned
    if candidate not in old.found:
        old.claim(candidate, Pairing())
    old.found[candidate].returned += pairings
    candidate.unclaimed -= places
    return len(returned)


def _note_fresh_copy(old: Predecessor, candidate: SuccessorCandidate) -> None:
    """Between survivors that are at their first positions again stand other versions of the archived rows."""
    anchors = old.found[candidate].in_order if candidate in old.found else None
    if (
        anchors
        and anchors.source
        and candidate.file.path == old.file.path
        and anchors.source == anchors.target
    ):
        between = (old.archived - old.returned) & BitMap(range(anchors.source.max()))
        if len(between) >= _FEWEST_TELLING and between <= candidate.unclaimed:
            old.replaced |= between


def _surplus(candidate: SuccessorCandidate) -> int:
    """How many of its rows can't be survivors."""
    unsampled = (
        old.hot - old.digests[1].covered - old.found[candidate].old for old in candidate.claims if old.digests
    )
    return len(candidate.unclaimed) - sum(map(len, unsampled))


def _columns(context: TaskContext, file: Lineage, shards: list[RowSource]) -> frozenset[str]:
    """Those of which the archived rows still have their values."""
    deleted = {name.lower() for take in file.takes if not take.part for name in take.columns}
    firsts = (next(shard.read(context), None) for shard in shards)
    return frozenset(name.lower() for first in firsts if first for name in first[1].column_names) - deleted


def _join(
    context: TaskContext, shards: list[RowSource], names: frozenset[str], candidate: SuccessorCandidate
) -> dict[tuple[int, int], Pairing]:
    olds = [Side(shard.ids, _digests(context, shard, names)) for shard in shards]
    new = candidate.side(context, 0, set(map(name_digest, names)))
    with suppress(FileError):
        return join(olds, [new], context.policy.limits.memory, context.local_scratch)
    return {}


def _digests(context: TaskContext, shard: RowSource, names: frozenset[str]) -> Iterator[tuple[Ids, Hashes]]:
    hasher = Hasher(0)
    for ids, table in shard.read(context, names):
        table = table if table.num_columns else pa.table({"": pa.nulls(len(ids))})
        yield ids, hasher(table, table.column_names)
