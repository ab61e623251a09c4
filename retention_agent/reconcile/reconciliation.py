"""The ledger and the source brought into agreement, in memory. The engine records the changes."""

import json
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import Inventory, PlainFileFilter, SourceFile
from retention_agent.catalog.row_digests import read_digest_header
from retention_agent.datasets.base import Dataset
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.ledger.content import prefix_checksums, short_digest
from retention_agent.ledger.lineage import Lineage, Part
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.reserve_file import LINEAGE, by_lineage, load_reserve
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.state_folder import write_atomically
from retention_agent.ledger.tiers import Tiers
from retention_agent.reconcile.digest_join import Pairing
from retention_agent.reconcile.rebase import Rebased, rebase
from retention_agent.reconcile.returned_rows import find_returned, is_fresh_copy, undo_takes_if_exact_copy
from retention_agent.reconcile.survivors import Predecessor, SuccessorCandidate, find_survivors
from retention_agent.stores.base import ChangedError

_THAWING = "its owner may have put archived rows back; it is handled once its parts have thawed to compare"
_NO_DIGESTS = (
    "its owner has rewritten it, and the digests of its rows can't be read; run `verify` and `repair`"
)
_TOO_YOUNG = "it shares thinned rows with a file that is younger than `source.min_age`, and waits for that"


@dataclass(frozen=True)
class Reconciliation:
    state: LedgerState
    """The ledger's state with `changes` applied."""
    inventory: Inventory
    changes: tuple[Change, ...] = ()
    reserve: pa.Table | None = None
    """The reserve under its rows' new ids, if any have changed."""
    cold: tuple[Part, ...] = ()
    """The parts that must thaw before their files can be reconciled."""

    def stored_reserve(self, tiers: Tiers) -> pa.Table:
        return load_reserve(tiers, self.state.reserve) if self.reserve is None else self.reserve

    @property
    def digest(self) -> str | None:
        """Identifies the changes and the cold parts. None if there are neither."""
        files = [(change.file.id, change.file.content) for change in self.changes]
        return short_digest(files, self.cold) if files or self.cold else None


@dataclass
class _Findings:
    changes: list[Change] = field(default_factory=list)
    reserve: pa.Table | None = None
    cold: list[Part] = field(default_factory=list)
    waiting: dict[SuccessorCandidate, str] = field(default_factory=dict)
    conclusive: bool = True
    """False if something could not be read, so that the search must be repeated."""


def reconcile(
    catalog: Catalog,
    state: LedgerState,
    wanted: PlainFileFilter = lambda plain: True,
    *,
    skip_young: bool = False,
) -> Reconciliation:
    """Match the source's files with the ledger's lineages, following their owners' rewrites.

    `skip_young` leaves out files that are younger than `source.min_age`, which may be half written.
    """
    inventory = catalog.inventory(state, wanted)
    found = _find_changes(catalog, state, inventory, skip_young)
    if found.changes:
        state = state.copy()
        for change in found.changes:
            state.put(change)
        inventory = catalog.inventory(state, wanted)
    causes = {candidate.file.path: cause for candidate, cause in found.waiting.items()}
    blocked = {old.file.id: cause for candidate, cause in found.waiting.items() for old in candidate.claims}
    files = [
        replace(f, problem=FileError(causes[f.path])) if f.path in causes else f for f in inventory.files
    ]
    detached = [file for file in inventory.detached if file.id not in blocked]
    inventory = replace(inventory, files=files, detached=detached, unreadable=inventory.unreadable | blocked)
    return Reconciliation(state, inventory, tuple(found.changes), found.reserve, tuple(found.cold))


def _find_changes(catalog: Catalog, state: LedgerState, inventory: Inventory, skip_young: bool) -> _Findings:
    """Search new and grown files for the rows of detached lineages. A search in vain is cached."""
    files = [file for file in inventory.files if file.selected and not (file.problem and not file.record)]
    files = [file for file in files if file.matched is None or file.lineage.rows > file.matched.rows]
    copies = {file.path for file in files if file.matched and is_fresh_copy(catalog.context, file)}
    replaced = [file.matched for file in files if file.matched and file.path in copies]
    files = [replace(file, matched=None) if file.path in copies else file for file in files]
    paths, pending = {file.path for file in files}, {change.file.id for change in state.pending}
    lost = [file for file in inventory.detached if (file.digests or file.takes) and not file.dismissed]
    lost += [
        f for f in state.files.values() if f.path in paths and (f.whole or (f.orphaned and not f.dismissed))
    ]
    lost = [file for file in (*lost, *replaced) if file.id not in pending]
    if state.skipped or not (lost and files):
        return _Findings()
    cache = catalog.folder.path / "unrelated.json"
    names = [short_digest(file.path, file.entry.token) for file in files]
    unsearched, versions = files, [short_digest(file.id, file.content, file.digests) for file in lost]
    with suppress(OSError, ValueError):
        lineages, searched = map(set, json.loads(cache.read_bytes()))
        if lineages.issuperset(versions):
            unsearched = [file for file, name in zip(files, names, strict=True) if name not in searched]
    found = _Findings()
    if not unsearched:
        return found
    lost, unsearched = _match_exact_copies(catalog.context.source, lost, unsearched, found)
    none_vanished = all(file.path in paths for file in inventory.detached if not file.dismissed)
    # A file that was archived whole has come back only if another of its name has as many rows.
    sizes = {(file.path, file.rows) for file in unsearched if file.rows}
    whole_files = {
        old.path: old for old in lost if old.whole and (old.path, old.rows - len(old.absent)) in sizes
    }
    lost = [*(old for old in lost if not old.whole), *whole_files.values()]
    candidates = [SuccessorCandidate.of(file) for file in unsearched if file.rows]
    if lost and candidates:
        _match_by_rows(catalog, state, lost, candidates, none_vanished, skip_young, found)
    if found.conclusive and not (found.changes or found.waiting):
        with suppress(OSError):
            write_atomically(cache, json.dumps([versions, names]).encode())
    return found


def _match_exact_copies(
    source: Dataset, lost: list[Lineage], files: list[SourceFile], found: _Findings
) -> tuple[list[Lineage], list[SourceFile]]:
    """Record the files that are byte for byte as before a take. Returns the other lineages and files."""
    by_path: dict[str, list[Lineage]] = defaultdict(list)
    for old in reversed(lost):
        by_path[old.path].append(old)
    matched = set()
    for file in (file for file in files if not file.matched):
        befores = (take.before for old in by_path[file.path] for take in old.takes)
        sizes = [before.size for before in befores if before.size <= file.entry.size]
        with suppress(FileError):
            prefixes = prefix_checksums(source.chunks(file.path), sizes) if sizes else []
            prefixes = [*(one for one in prefixes if one != prefixes[-1]), *prefixes[-1:]]
            changes = (
                undo_takes_if_exact_copy(old, file, prefixes) for old in by_path[file.path] if prefixes
            )
            if change := next(filter(None, changes), None):
                found.changes.append(change)
                matched |= {change.file.id, file.lineage.id}
    return [old for old in lost if old.id not in matched], [f for f in files if f.lineage.id not in matched]


def _match_by_rows(
    catalog: Catalog,
    state: LedgerState,
    lost: list[Lineage],
    candidates: list[SuccessorCandidate],
    none_vanished: bool,
    skip_young: bool,
    found: _Findings,
) -> None:
    """Find the lineages' rows in the candidates, and add the changes and the files that wait to `found`."""
    context = catalog.context
    reserve: dict[str, pa.Table] = {}
    with suppress(FileError):
        reserve = by_lineage(load_reserve(context.tiers, state.reserve))
    with ExitStack() as stack:
        predecessors = [_predecessor(context, file, reserve, stack) for file in lost]
        find_survivors(context, catalog.progress, predecessors, candidates)
    in_place: dict[str, list[Predecessor]] = defaultdict(list)
    for old in predecessors:
        in_place[old.file.path].append(old)
    for candidate in candidates:
        # Archived rows are looked for beside their survivors, or in their place if none was left.
        there = in_place[candidate.file.path]
        related = [*candidate.claims, *(old for old in there if not old.hot)]
        if cold := find_returned(context, candidate, related, none_vanished):
            found.cold += cold
            found.waiting[candidate] = _THAWING
        if any(old.file.digests and not old.digests for old in there):
            found.waiting[candidate] = _NO_DIGESTS
    unreadable = any(old.file.digests and not old.digests for old in predecessors)
    found.conclusive = not (unreadable or any(candidate.error for candidate in candidates))
    successors = [candidate for candidate in candidates if candidate.claims]
    if skip_young and not context.policy.source.time:
        newest_ns = time.time_ns() - context.policy.source.min_age.total_seconds() * 1e9
        found.waiting |= {c: _TOO_YOUNG for c in successors if c.file.entry.mtime_ns > newest_ns}
    failed = (c for c in candidates if c.error and (c.claims or isinstance(c.error, ChangedError)))
    found.waiting |= {candidate: str(candidate.error) for candidate in failed}
    # Files that share a predecessor wait together, since a lineage is handed over in one step.
    queue = list(found.waiting)
    for candidate in queue:
        for other in {other for old in candidate.claims for other in old.found} - found.waiting.keys():
            found.waiting[other] = found.waiting[candidate]
            queue.append(other)
    successors = [candidate for candidate in successors if candidate not in found.waiting]
    for candidate in successors:
        if grown := candidate.file.matched:
            itself = Predecessor(grown, grown.ids, None, _tracked_rows(grown, reserve))
            itself.claim(candidate, Pairing.exact(grown.ids, BitMap(range(len(grown.ids)))))
    rebased = rebase(context, successors, state.number)
    found.changes += rebased.changes
    found.reserve = _moved_reserve(reserve, rebased)


def _tracked_rows(file: Lineage, reserve: dict[str, pa.Table]) -> BitMap:
    """The rows that need new ids: in the reserve, not yet judged, outside a pool, or with archived cells."""
    reserved = rowset.from_ids(reserve[file.id][ROW_ID].to_numpy()) if file.id in reserve else BitMap()
    unjudged = file.ids - file.judged if file.judged else BitMap()
    outside = (file.ids - take.pool for take in file.takes if take.pool)
    return reserved.union(unjudged, *outside, *(take.rows for take in file.takes if take.kind == "cells"))


def _predecessor(
    context: TaskContext, file: Lineage, reserve: dict[str, pa.Table], stack: ExitStack
) -> Predecessor:
    if file.digests:
        with suppress(FileError):  # `verify` names digests that are damaged
            path = stack.enter_context(context.tiers.fetch(file.digests.part, context.local_scratch))
            header = read_digest_header(path)
            return Predecessor(file, header.hot, (path, header), _tracked_rows(file, reserve))
    return Predecessor(file, file.ids if file.content else BitMap(), None, _tracked_rows(file, reserve))


def _moved_reserve(reserve: dict[str, pa.Table], rebased: Rebased) -> pa.Table | None:
    moves = [(reserve[old], new, ids) for old, new, ids in rebased.moves if old in reserve]
    if not moves:
        return None
    tables = [table for name, table in reserve.items() if all(name != old for old, _, _ in rebased.moves)]
    for table, name, ids in moves:
        known, targets = ids.lookup(table[ROW_ID].to_numpy())
        table = table.filter(known)
        for column, values in ((LINEAGE, pa.repeat(name, len(table))), (ROW_ID, pa.array(targets))):
            table = table.set_column(table.schema.get_field_index(column), column, values)
        tables.append(table)
    return pa.concat_tables(tables).sort_by([(LINEAGE, "ascending"), (ROW_ID, "ascending")])
