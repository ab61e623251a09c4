"""Removing the rows that meet a condition for good, from everywhere that the agent can reach.

Each step is a transaction of its own and can be repeated, so after a kill or a thaw the same command
carries on. The condition itself is stored nowhere.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from operator import and_, sub
from typing import Literal

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import narrow_take
from retention_agent.catalog.catalog import Catalog
from retention_agent.datasets.base import Dataset
from retention_agent.engine.erase_search import Occurrences, find_occurrences
from retention_agent.engine.ledger_sync import record_reconciliation, trim_parts
from retention_agent.engine.part_writer import PartWriter
from retention_agent.engine.staging import Stager
from retention_agent.engine.tier_moves import repack
from retention_agent.engine.transaction import Transaction, in_batches
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.marks import foreign_marks
from retention_agent.ledger.plan import FilePlan, policy_digest
from retention_agent.ledger.redaction import redact, redact_text
from retention_agent.ledger.reserve_file import by_lineage, dump_reserve, filter_reserve, load_reserve
from retention_agent.ledger.results import LEDGER, EraseResult, RowCounts, Skip, skips_to_list
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.labels import ERASE
from retention_agent.policy.model import Policy
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.rules.evaluation import Conditions
from retention_agent.rules.search import LineageMatches, is_table
from retention_agent.rules.where import WHERE, parse_where, validate_where
from retention_agent.stores.base import ColdError

Failures = list[tuple[str, FileError]]


def erase(transaction: Transaction, catalog: Catalog, where: str, dry_run: bool) -> EraseResult:
    """Erase the rows that meet `where`, then search again. The caller holds the lock, unless `dry_run`."""
    context, state = transaction.context, transaction.state
    reconciled = reconcile(catalog, state)
    conditions = parse_where(where, reconciled.inventory, context.policy.protect.rows)
    reserve = reconciled.stored_reserve(context.tiers)
    occurrences = find_occurrences(
        transaction, reconciled.state, reconciled.inventory, reserve, conditions, thaw=not dry_run
    )
    validate_where(conditions, occurrences.files, resuming=state.erasing)
    non_tables = sum(not file.tabular for file in reconciled.inventory.files if file.selected)
    non_tables += sum(not is_table(file) for file in reconciled.state.files.values() if file.archived)
    notes = tuple(_notes(context.policy, reconciled.state, conditions, occurrences, non_tables))
    result = EraseResult(context.policy.name, transaction.run, "planned", notes=notes)
    if dry_run:
        return replace(
            result,
            erased=Occurrences(list(_masked(occurrences.files, sub)), occurrences.reserve).counts,
            remaining=Occurrences(list(_masked(occurrences.files, and_))).counts,
            old_versions=len(occurrences.versions),
            skipped=skips_to_list([*occurrences.unsearched, *occurrences.protected]),
        )
    failures = Failures()
    transaction.begin()
    record_reconciliation(transaction, reconciled)
    erased, freed = _erase_everywhere(transaction, occurrences, reserve, failures)
    catalog.forget()
    transaction.ledger.folder.forget_results()
    result = _verify_erasure(
        transaction, catalog, conditions, occurrences, failures, replace(result, erased=erased)
    )
    transaction.end(status=result.status, hot_bytes=state.hot_bytes and state.hot_bytes - freed)
    return result


def _erase_everywhere(
    transaction: Transaction, occurrences: Occurrences, reserve: pa.Table, failures: Failures
) -> tuple[RowCounts, int]:
    """Erase the unprotected matches. Returns their counts, and the bytes that this freed in the source."""
    targets = [one for one in _masked(occurrences.files, sub) if one.rows]
    trim_parts(transaction, thaw=True)
    _erase_reserve(transaction, reserve, occurrences.reserve)
    hot, freed = _erase_hot(transaction, targets, failures)
    archived = _erase_archived(transaction, targets, failures)
    # The parts of JSON Lines in format 1 name the keys of all their file's lines.
    json_lines = (one.file for one in targets if one.file.layout and one.file.layout.format == "jsonl")
    also = {take.id for file in json_lines for take in file.archived if take.kind != "file"}
    failures += trim_parts(transaction, thaw=True, also=also).items()
    transaction.clean_up()
    _remove_versions(transaction.context.source, occurrences, failures)
    return RowCounts(hot, archived, sum(map(len, occurrences.reserve.values()))), freed


def _verify_erasure(
    transaction: Transaction,
    catalog: Catalog,
    conditions: Conditions,
    before: Occurrences,
    failures: Failures,
    result: EraseResult,
) -> EraseResult:
    """Search again, then rewrite the packs and manifests, whose traces no search sees. Returns the result."""
    context, state = transaction.context, transaction.state
    inventory, reserve = catalog.inventory(state), load_reserve(context.tiers, state.reserve)
    left = find_occurrences(transaction, state, inventory, reserve, conditions, thaw=True)
    thawing = before.thawing or left.thawing or any(isinstance(error, ColdError) for _, error in failures)
    causes = [(path, str(error)) for path, error in failures]
    causes += [
        (key, f"has {n:,} matching rows, and could not be removed") for key, n in left.leftovers.items()
    ]
    if not (thawing and (causes or left.unsearched or left.counts != RowCounts())):
        # A new pack is cold at once, which is why packs come after the search.
        searched = set(state.undeleted)
        causes += [(skip.path, skip.reason) for skip in repack(transaction)]
        transaction.clean_up()
        unsearched = state.undeleted - searched
        causes += [(key, "may hold erased rows, and could not be removed") for key in unsearched]
    columns = {name for f in inventory.files if f.layout for name in (*f.layout.names, *f.partitions)}
    if not redact(transaction.ledger.journal, conditions.by_key[WHERE].values, columns):
        causes.append((LEDGER, "its manifests may name erased values, and could not be rewritten"))
    skips = [*(Skip(path, cause, failed=True) for path, cause in causes), *left.unsearched, *left.protected]
    removed, skipped = (
        before.versions.keys() - left.versions.keys(),
        skips_to_list(list(dict.fromkeys(skips))),
    )
    result = replace(result, remaining=left.counts, old_versions=len(removed), skipped=skipped)
    unfinished: Literal["thawing", "incomplete"] = "thawing" if thawing else "incomplete"
    return replace(result, status=unfinished if result.exit_code else "erased")


def _notes(
    policy: Policy, state: LedgerState, conditions: Conditions, occurrences: Occurrences, non_tables: int
) -> Iterator[str]:
    for name in conditions.by_key[WHERE].columns:
        if lacking := [m.file for m in occurrences.files if m.columns and name.lower() not in m.columns]:
            yield f"{len(lacking):,} files, such as {lacking[0].path}, have no column `{name}`."
    if lost := sum(take.fate == "lost" for file in state.files.values() for take in file.takes):
        yield f"{lost:,} parts are lost. If you put one back from a backup, erase again."
    if non_tables:
        yield f"{non_tables:,} files are not tables, so a condition can't search them."
    if redact_text(policy.text, conditions.by_key[WHERE].values) != policy.text:
        yield f"{policy.file} names a value of the condition. Take it out, or the next run records it again."


def _masked(
    files: list[LineageMatches], mask: Callable[[BitMap, BitMap], BitMap]
) -> Iterator[LineageMatches]:
    """The matches without their protected rows if `mask` is `sub`, or only those if it is `and_`."""
    for one in files:
        hot, archived, cells = (mask(rows, one.protected) for rows in (one.hot, one.archived, one.cells))
        yield replace(one, hot=hot, archived=archived, cells=cells)


def _erase_reserve(transaction: Transaction, reserve: pa.Table, rows: dict[str, BitMap]) -> None:
    if rows:
        every = {name: rowset.from_ids(t[ROW_ID].to_numpy()) for name, t in by_lineage(reserve).items()}
        left = filter_reserve(reserve, {name: ids - rows.get(name, BitMap()) for name, ids in every.items()})
        transaction.commit((), reserve=transaction.put_reserve(dump_reserve([left])))


def _erase_hot(
    transaction: Transaction, targets: list[LineageMatches], failures: Failures
) -> tuple[int, int]:
    """Rewrite hot files as a rule that deletes would. Returns the rows erased and the bytes freed."""
    context, items = transaction.context, []
    unknown = [one.file.path for one in targets if one.source and not one.source.matched]
    foreign = foreign_marks(context.source, context.policy, transaction.state, unknown)
    for one in targets:
        if not (one.hot and (file := one.source) and file.survey):
            continue
        other = foreign.get(one.file.path)
        elsewhere = other and f"the policy `{other.policy}` has thinned it; erase its rows with that policy"
        if cause := elsewhere or file.problem or file.survey.unwritable:
            failures.append((one.file.path, FileError(str(cause))))
        else:
            item = FilePlan(file.entry, one.file.without_takes(), file.layout, file.rows)
            items.append(replace(item, rows={ERASE: one.hot}, ordered=True))
    transaction.commit([Change(item.file) for item in items])
    source = context.policy.source.model_copy(update={"old_versions": "purge"})
    deleting = context.policy.model_copy(update={"action": "delete", "source": source})
    now, digest = datetime.now(UTC), policy_digest(context.policy)
    stager = Stager(replace(context, policy=deleting), transaction.run, transaction.state.seed, now, digest)

    def prepared() -> Iterator[tuple[FilePlan, Change]]:
        tasks = [(item, transaction.state.with_takes(item.file)) for item in items]
        for (item, _), answer in transaction.pool.map("Erasing", stager, tasks):
            if isinstance(answer, FileError):
                failures.append((item.file.path, answer))
            else:
                yield item, answer.change

    rows = freed = 0
    for item, change, outcome in transaction.swap(prepared()):
        if isinstance(outcome, FileError):
            failures.append((item.file.path, outcome))
        else:
            rows, freed = rows + len(item.rows[ERASE]), freed + change.added[0].freed
    return rows, freed


def _erase_archived(transaction: Transaction, targets: list[LineageMatches], failures: Failures) -> int:
    """Remove the rows from their takes, and count them. The values stay until `trim_parts` runs."""
    files = transaction.state.files
    tasks = [(files[one.file.id], one.archived, one.cells) for one in targets if one.archived or one.cells]
    task, count = partial(_change_without_rows, transaction.writer, datetime.now(UTC)), 0
    for batch in in_batches(transaction.pool.map("Erasing archived rows", task, tasks)):
        failures += [(file.path, answer) for (file, _, _), answer in batch if isinstance(answer, FileError)]
        transaction.commit([answer for _, answer in batch if isinstance(answer, Change)])
        count += sum(len(rows) + len(cells) for (_, rows, cells), done in batch if isinstance(done, Change))
    return count


def _change_without_rows(writer: PartWriter, now: datetime, task: tuple[Lineage, BitMap, BitMap]) -> Change:
    file, rows, cells = task
    takes, whole = [], []
    for take in file.takes:
        if not (take.part and (gone := take.rows & (rows | cells if take.kind == "cells" else rows))):
            takes.append(take)
        elif take.kind == "file":
            whole.append(writer.split_whole(file, gone, keep=False)[0])
        elif gone != take.rows:
            takes.append(narrow_take(file, take, take.rows - gone))
    freed = sum(take.freed for take in file.takes) - sum(take.freed for take in (*takes, *whole))
    before = next(take.before for take in file.archived if take.rows.intersect(rows | cells))
    name = short_digest(writer.run, file.id, "archived")
    erased = [Take(name, writer.run, now, "rows", before, {ERASE: rows}, freed)] if rows else []
    return Change(file.without_takes(), (*erased, *whole), takes=tuple(takes))


def _remove_versions(source: Dataset, occurrences: Occurrences, failures: Failures) -> None:
    for version, (_, protected) in occurrences.versions.items():
        try:
            if not protected and (versions := source.old_versions()):
                versions.remove(version)
        except FileError as error:
            failures.append((f"{version.key} (an old version)", error))
