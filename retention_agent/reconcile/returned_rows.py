"""Archived data that its owner has put back in the source, as a nightly sync does."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import narrow_take
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import SourceFile, stored_layout
from retention_agent.catalog.row_digests import Hashes, RowHasher
from retention_agent.catalog.row_sources import RowSource
from retention_agent.errors import FileError
from retention_agent.formats.base import name_digest
from retention_agent.formats.idmap import Ids
from retention_agent.ledger.content import Content
from retention_agent.ledger.lineage import Lineage, Part
from retention_agent.ledger.manifest import Change
from retention_agent.reconcile.digest_join import Pairing, Side, join
from retention_agent.reconcile.survivors import Predecessor, SuccessorCandidate
from retention_agent.stores.base import ColdError

_MIN_EVIDENCE_ROWS = 8
"""Fewer rows than this can match by chance."""


def undo_takes_if_exact_copy(old: Lineage, file: SourceFile, prefixes: list[Content]) -> Change | None:
    """The change that undoes the takes since the file last had these bytes. `prefixes` ends with them."""
    if len(old.takes) == 1 and old.takes[0].kind == "file" and old.takes[0].before in prefixes[:-1]:
        return Change(old.without_takes(), takes=()) if old.takes[0].before.size else None
    first = next((i for i, t in enumerate(old.takes) if t.before == prefixes[-1] and not t.origin), None)
    if first is None:
        return None
    undone, layout = old.takes[first:], stored_layout(file.survey) or old.layout
    back = replace(old, content=prefixes[-1], takes=old.takes[:first], layout=layout)
    # Rows that were appended or restored since then are not in those bytes.
    if (file.survey or len(undone) > 1 or undone[0].kind != "file") and len(back.ids) != file.rows:
        return None
    judged = old.judged.difference(*(take.rows for take in undone)) if first else BitMap()
    return Change(
        replace(back.without_takes(), judged=judged, mtime_ns=file.entry.mtime_ns), takes=back.takes
    )


def is_fresh_copy(context: TaskContext, file: SourceFile) -> bool:
    """Whether a grown file is really a fresh copy: its new rows are those that were taken from its end."""
    old = file.matched
    assert old
    tail = BitMap(range(old.ids.max() + 1 if old.ids else 0, old.rows))
    take = next((t for t in reversed(old.archived) if t.kind == "rows" and t.rows.intersect(tail)), None)
    appended = file.lineage.rows - old.rows
    if take is None or take.has_duplicates or min(len(take.rows & tail), appended) < _MIN_EVIDENCE_ROWS:
        return False
    with suppress(FileError):
        source = RowSource(old, narrow_take(old, take, tail))
        found = _join(
            context, [source], _archived_columns(context, old, [source]), SuccessorCandidate.of(file)
        ).values()
        return any(
            min(p.unique, p.significant) >= max(_MIN_EVIDENCE_ROWS, len(source.ids) / 10) for p in found
        )
    return False


def find_returned(
    context: TaskContext, candidate: SuccessorCandidate, predecessors: list[Predecessor], none_vanished: bool
) -> list[Part]:
    """Claim the archived rows that the candidate has with all their values. Returns the parts to thaw first.

    A duplicate equals a row that stayed, so it counts only if `none_vanished`: no other file has
    disappeared, perhaps into this one.
    """
    surplus, cold = _surplus_rows(candidate), []
    by_columns: dict[frozenset[str], list[tuple[Predecessor, RowSource]]] = defaultdict(list)
    for old in predecessors if surplus > 0 else ():
        in_place = candidate.file.path == old.file.path
        with_repeats = none_vanished and in_place
        takes = (t for t in old.file.archived if t.kind != "cells" and (with_repeats or not t.has_duplicates))
        sources = [RowSource(old.file, take) for take in takes if not take.rows <= old.returned]
        try:
            by_columns[_archived_columns(context, old.file, sources)] += [(old, source) for source in sources]
        except ColdError:
            # A thaw is billed, so it is asked for only where a sync is likely.
            if in_place and 2 * surplus >= min(len(source.ids) for source in sources):
                cold += [take.part for take in old.file.takes if take.part]
        except FileError:
            pass  # A part that can't be read proves nothing, and stays.
    for names, pairs in by_columns.items():
        found = _join(context, [source for _, source in pairs], names, candidate) if pairs else {}
        of_old: dict[Predecessor, list[Pairing]] = defaultdict(list)
        for (i, _), pairing in found.items():
            of_old[pairs[i][0]].append(pairing)
        for old, pairings in of_old.items():
            surplus -= _claim(old, candidate, pairings, surplus)
    for old in predecessors:
        _mark_replaced_rows(old, candidate)
    return cold


def _claim(old: Predecessor, candidate: SuccessorCandidate, pairings: list[Pairing], surplus: int) -> int:
    """Claim the paired rows if there are more than chance would explain. Returns how many were claimed."""
    returned, places = BitMap().union(*(p.old for p in pairings)), BitMap().union(*(p.new for p in pairings))
    possible, significant = min(surplus, len(old.archived)), sum(p.significant for p in pairings)
    distinct = sum(p.unique for p in pairings) >= max(_MIN_EVIDENCE_ROWS, 0.9 * len(returned))
    likely = significant >= possible / (10 if distinct and candidate.file.path == old.file.path else 2)
    whole = old.file.whole.rows if old.file.whole else BitMap()
    if not (likely and len(returned) <= surplus and whole <= returned):
        return 0
    old.returned |= returned
    if candidate not in old.found:
        old.claim(candidate, Pairing())
    old.found[candidate].returned += pairings
    candidate.unclaimed -= places
    return len(returned)


def _mark_replaced_rows(old: Predecessor, candidate: SuccessorCandidate) -> None:
    """If the survivors are at their original positions, mark the archived rows between them as replaced."""
    anchors = old.found[candidate].in_order if candidate in old.found else None
    in_place = candidate.file.path == old.file.path
    if in_place and anchors and anchors.source and anchors.source == anchors.target:
        between = (old.archived - old.returned) & BitMap(range(anchors.source.max()))
        if len(between) >= _MIN_EVIDENCE_ROWS and between <= candidate.unclaimed:
            old.replaced |= between


def _surplus_rows(candidate: SuccessorCandidate) -> int:
    """How many of the candidate's rows can't be survivors."""
    unsampled = (o.hot - o.digests[1].covered - o.found[candidate].old for o in candidate.claims if o.digests)
    return len(candidate.unclaimed) - sum(map(len, unsampled))


def _archived_columns(context: TaskContext, file: Lineage, sources: list[RowSource]) -> frozenset[str]:
    """The names of the columns whose values the archived rows still have."""
    deleted = {name.lower() for take in file.takes if not take.part for name in take.columns}
    firsts = (next(source.read(context), None) for source in sources)
    return frozenset(name.lower() for first in firsts if first for name in first[1].column_names) - deleted


def _join(
    context: TaskContext, sources: list[RowSource], names: frozenset[str], candidate: SuccessorCandidate
) -> dict[tuple[int, int], Pairing]:
    predecessors = [Side(source.ids, _digests(context, source, names)) for source in sources]
    new = candidate.side(context, 0, set(map(name_digest, names)))
    with suppress(FileError):
        return join(predecessors, [new], context.policy.limits.memory, context.local_scratch)
    return {}


def _digests(context: TaskContext, source: RowSource, names: frozenset[str]) -> Iterator[tuple[Ids, Hashes]]:
    hasher = RowHasher(0)
    for ids, table in source.read(context, names):
        table = table if table.num_columns else pa.table({"": pa.nulls(len(ids))})
        yield ids, hasher(table, table.column_names)
