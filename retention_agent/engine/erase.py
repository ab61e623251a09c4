"""Removing the rows that meet a condition for good, from everywhere that the agent can reach.

Each step is a transaction of its own and can be repeated, so after a kill or a thaw the same command
carries on. The condition itself is stored nowhere.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import subset
from retention_agent.catalog.catalog import Catalog
from retention_agent.datasets.base import Dataset
from retention_agent.engine.batches import in_batches, swap_all
from retention_agent.engine.erase_search import Occurrences, find_occurrences
from retention_agent.engine.ledger_sync import record, trim_parts
from retention_agent.engine.part_writer import PartWriter
from retention_agent.engine.staging import Stager
from retention_agent.engine.tier_moves import repack
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.marks import foreign_marks
from retention_agent.ledger.plan import FilePlan, policy_digest
from retention_agent.ledger.redaction import redact, redacted
from retention_agent.ledger.reserve_file import by_lineage, dump_reserve, load_reserve, only
from retention_agent.ledger.results import LEDGER, EraseResult, RowCounts, Skip, listed
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.labels import ERASE
from retention_agent.policy.model import Policy
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.rules.scanning import Conditions
from retention_agent.rules.search import Matches, is_table
from retention_agent.rules.where import WHERE, parse_where, require_sense
from retention_agent.stores.base import ColdError

_PROTECTED = "{:,} matching rows are kept by `protect`; lift that to erase them"
Failures = list[tuple[str, FileError]]


def erase(transaction: Transaction, catalog: Catalog, where: str, dry_run: bool) -> EraseResult:
    """Unless it is a dry run, the caller holds the lock."""
    context, state = transaction.context, transaction.state
    found = reconcile(catalog, state)
    sql = parse_where(where, found.inventory, context.policy.protect.rows)
    reserve = found.stored_reserve(context.tiers)
    traces = find_occurrences(
        context, transaction.pool, found.state, found.inventory, reserve, sql, thaw=not dry_run
    )
    require_sense(sql, traces.files, resuming=state.erasing)
    plain = sum(not file.tabular for file in found.inventory.files if file.selected)
    plain += sum(not is_table(file) for file in found.state.files.values() if file.archived)
    result = EraseResult(
        context.policy.name,
        transaction.run,
        "planned",
        notes=tuple(_notes(context.policy, found.state, sql, traces, plain)),
    )
    if dry_run:
        return _forecast(result, traces)
    failures = Failures()
    transaction.begin()
    record(transaction, found)
    erased, freed = _remove(transaction, traces, reserve, failures)
    catalog.forget()
    transaction.ledger.folder.forget_results()
    result = _prove(transaction, catalog, sql, traces, failures, replace(result, erased=erased))
    transaction.end(status=result.status, hot_bytes=state.hot_bytes and state.hot_bytes - freed)
    return result


def _forecast(result: EraseResult, traces: Occurrences) -> EraseResult:
    return replace(
        result,
        erased=_count(Occurrences(list(map(_unprotected, traces.files)), traces.reserve)),
        remaining=_count(Occurrences(list(map(_protected, traces.files)))),
        old_versions=len(traces.versions),
        skipped=listed([*traces.unsearched, *_protections(traces)]),
    )


def _remove(
    transaction: Transaction, traces: Occurrences, reserve: pa.Table, failures: Failures
) -> tuple[RowCounts, int]:
    """Gives the rows that went, and the bytes that this freed in the source."""
    going = [one for one in map(_unprotected, traces.files) if one.rows]
    trim_parts(transaction, thaw=True)
    _erase_reserve(transaction, reserve, traces.reserve)
    hot, freed = _erase_hot(transaction, going, failures)
    archived = _erase_archived(transaction, going, failures)
    # The parts of JSON Lines in format 1 name the keys of all their file's lines.
    keyed = (one.file for one in going if one.file.layout and one.file.layout.format == "jsonl")
    also = {take.id for file in keyed for take in file.archived if take.kind != "file"}
    failures += trim_parts(transaction, thaw=True, also=also).items()
    transaction.tidy()
    _remove_versions(transaction.context.source, traces, failures)
    return RowCounts(hot, archived, sum(map(len, traces.reserve.values()))), freed


def _prove(
    transaction: Transaction,
    catalog: Catalog,
    sql: Conditions,
    before: Occurrences,
    failures: Failures,
    result: EraseResult,
) -> EraseResult:
    """Search again, and then clear the traces that a search can't see: those in packs and in manifests."""
    context, state = transaction.context, transaction.state
    inventory, reserve = catalog.inventory(state), load_reserve(context.tiers, state.reserve)
    left = find_occurrences(context, transaction.pool, state, inventory, reserve, sql, thaw=True)
    thawing = before.thawing or left.thawing or any(isinstance(error, ColdError) for _, error in failures)
    causes = [(path, str(error)) for path, error in failures]
    causes += [
        (key, f"has {rows:,} matching rows, and could not be removed") for key, rows in left.leftovers.items()
    ]
    if not (thawing and (causes or left.unsearched or _count(left) != RowCounts())):
        # A new pack is cold at once, which is why packs come after the search.
        searched = set(state.undeleted)
        causes += [(skip.path, skip.reason) for skip in repack(transaction)]
        transaction.tidy()
        causes += [
            (key, "may hold erased rows, and could not be removed") for key in state.undeleted - searched
        ]
    files = (file for file in inventory.files if file.layout)
    columns = {name for file in files if file.layout for name in (*file.layout.names, *file.partitions)}
    if not redact(transaction.ledger.journal, sql.by_key[WHERE].values, columns):
        causes.append((LEDGER, "its manifests may name erased values, and could not be rewritten"))
    skips = [
        *(Skip(path, cause, failed=True) for path, cause in causes),
        *left.unsearched,
        *_protections(left),
    ]
    result = replace(
        result,
        remaining=_count(left),
        old_versions=len(before.versions.keys() - left.versions.keys()),
        skipped=listed(list(dict.fromkeys(skips))),
    )
    return replace(
        result, status="erased" if not result.exit_code else "thawing" if thawing else "incomplete"
    )


def _notes(
    policy: Policy, state: LedgerState, sql: Conditions, traces: Occurrences, plain: int
) -> Iterator[str]:
    for name in sql.by_key[WHERE].columns:
        if lacking := [
            one.file.path for one in traces.files if one.columns and name.lower() not in one.columns
        ]:
            yield f"{len(lacking):,} files, such as {lacking[0]}, have no column `{name}`."
    if lost := sum(take.fate == "lost" for file in state.files.values() for take in file.takes):
        yield f"{lost:,} parts are lost. If you put one back from a backup, erase again."
    if plain:
        yield f"{plain:,} files are not tables, so a condition can't search them."
    if redacted(policy.text, sql.by_key[WHERE].values) != policy.text:
        yield f"{policy.file} names a value of the condition. Take it out, or the next run records it again."


def _unprotected(one: Matches) -> Matches:
    return replace(
        one,
        hot=one.hot - one.protected,
        archived=one.archived - one.protected,
        cells=one.cells - one.protected,
    )


def _protected(one: Matches) -> Matches:
    return replace(
        one,
        hot=one.hot & one.protected,
        archived=one.archived & one.protected,
        cells=one.cells & one.protected,
    )


def _protections(traces: Occurrences) -> list[Skip]:
    return [
        Skip(one.file.path, _PROTECTED.format(len(one.protected)), True)
        for one in traces.files
        if one.protected
    ]


def _count(traces: Occurrences) -> RowCounts:
    """Rows in old versions of source objects count as hot."""
    return RowCounts(
        hot=sum(len(one.hot) for one in traces.files) + sum(rows for rows, _ in traces.versions.values()),
        archive=sum(len(one.archived) + len(one.cells) for one in traces.files)
        + sum(traces.leftovers.values()),
        reserve=sum(map(len, traces.reserve.values())),
    )


def _erase_reserve(transaction: Transaction, reserve: pa.Table, rows: dict[str, BitMap]) -> None:
    if rows:
        every = {
            name: rowset.from_ids(table[ROW_ID].to_numpy()) for name, table in by_lineage(reserve).items()
        }
        left = only(reserve, {name: ids - rows.get(name, BitMap()) for name, ids in every.items()})
        transaction.commit((), reserve=transaction.put_reserve(dump_reserve([left])))


def _erase_hot(transaction: Transaction, going: list[Matches], failures: Failures) -> tuple[int, int]:
    """As a rule that deletes would. Gives the rows and the bytes that went."""
    context, items = transaction.context, []
    foreign = foreign_marks(
        context.source,
        context.policy,
        transaction.state,
        [one.file.path for one in going if one.source and not one.source.matched],
    )
    for one in going:
        if not (one.hot and one.source and one.source.survey):
            continue
        other = foreign.get(one.file.path)
        elsewhere = other and f"the policy `{other.policy}` has thinned it; erase its rows with that policy"
        if cause := elsewhere or one.source.problem or one.source.survey.unwritable:
            failures.append((one.file.path, FileError(str(cause))))
        else:
            file = one.source
            items.append(
                FilePlan(
                    file.entry, one.file.bare(), file.layout, file.rows, rows={ERASE: one.hot}, ordered=True
                )
            )
    transaction.commit([Change(item.file) for item in items])
    source = context.policy.source.model_copy(update={"old_versions": "purge"})
    deleting = replace(
        context, policy=context.policy.model_copy(update={"action": "delete", "source": source})
    )
    stager = Stager(
        replace(transaction.writer, context=deleting), datetime.now(UTC), policy_digest(context.policy)
    )

    def prepared() -> Iterator[tuple[FilePlan, Change]]:
        tasks = [(item, transaction.state.with_takes(item.file)) for item in items]
        for (item, _), answer in transaction.pool.map("Erasing", stager, tasks):
            if isinstance(answer, FileError):
                failures.append((item.file.path, answer))
            else:
                yield item, answer.change

    rows = freed = 0
    for item, change, outcome in swap_all(transaction, prepared()):
        if isinstance(outcome, FileError):
            failures.append((item.file.path, outcome))
        else:
            rows, freed = rows + len(item.rows[ERASE]), freed + change.added[0].freed
    return rows, freed


def _erase_archived(transaction: Transaction, going: list[Matches], failures: Failures) -> int:
    """The takes give the rows up. Trimming their parts then removes the values."""
    tasks = [
        (transaction.state.files[one.file.id], one.archived, one.cells)
        for one in going
        if one.archived or one.cells
    ]
    task, count = partial(_without_rows, transaction.writer, datetime.now(UTC)), 0
    for batch in in_batches(transaction.pool.map("Erasing archived rows", task, tasks), lambda answer: 0):
        failures += [(file.path, answer) for (file, _, _), answer in batch if isinstance(answer, FileError)]
        transaction.commit([answer for _, answer in batch if isinstance(answer, Change)])
        count += sum(
            len(rows) + len(cells) for (_, rows, cells), answer in batch if isinstance(answer, Change)
        )
    return count


def _without_rows(writer: PartWriter, now: datetime, task: tuple[Lineage, BitMap, BitMap]) -> Change:
    file, rows, cells = task
    takes, whole = [], []
    for take in file.takes:
        if not (take.part and (gone := take.rows & (rows | cells if take.kind == "cells" else rows))):
            takes.append(take)
        elif take.kind == "file":
            whole.append(writer.split_whole(file, gone, keep=False)[0])
        elif gone != take.rows:
            takes.append(subset(file, take, take.rows - gone))
    freed = sum(take.freed for take in file.takes) - sum(take.freed for take in (*takes, *whole))
    before = next(take.before for take in file.archived if take.rows.intersect(rows | cells))
    erased = Take(
        short_digest(writer.run, file.id, "archived"), writer.run, now, "rows", before, {ERASE: rows}, freed
    )
    return Change(file.bare(), (*[erased][: bool(rows)], *whole), takes=tuple(takes))


def _remove_versions(source: Dataset, traces: Occurrences, failures: Failures) -> None:
    for version, (_, protected) in traces.versions.items():
        try:
            if not protected and (versions := source.old_versions()):
                versions.remove(version)
        except FileError as error:
            failures.append((f"{version.key} (an old version)", error))
