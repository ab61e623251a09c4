"""Keeping the stored reserve in step with the data."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.file_record import FileRecord
from retention_agent.catalog.hot_rows import read_rows
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.partitions import partitions_of
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID, FileInfo
from retention_agent.ledger.content import content_of
from retention_agent.ledger.plan import FilePlan, Plan
from retention_agent.ledger.reserve_file import (
    COPIED,
    by_lineage,
    dump_reserve,
    filter_reserve,
    load_reserve,
    model_view,
    reserve_rows,
)
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import Tiers
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import ChangedError


def planned_files(
    state: LedgerState, plan: Plan, items: Iterable[FilePlan]
) -> list[tuple[FilePlan, SourceFile]]:
    """Some of a plan's entries, each with its file as the plan saw it, for reading its rows."""
    partitions, files = partitions_of(item.entry.key for item in plan.files), []
    for item in items:
        content, folder = item.file.content, item.entry.key.rpartition("/")[0]
        record = (
            FileRecord(content, FileInfo(item.layout, item.hot_rows)) if content and item.layout else None
        )
        lineage = state.with_takes(item.file)
        files.append((item, SourceFile(item.entry, lineage, record=record, partitions=partitions[folder])))
    return files


def _read_reserve_rows(context: TaskContext, task: tuple[FilePlan, SourceFile]) -> list[pa.Table]:
    """Read a file's new reserve rows. Under a policy that deletes, only their ids are kept."""
    item, file = task
    lineage = file.lineage
    if context.policy.action == "delete" or file.record is None:
        return [reserve_rows(lineage.id, rowset.to_ids(item.reserve), None)]
    rows = [
        reserve_rows(lineage.id, ids, model_view(table))
        for ids, table in read_rows(context, file, only=item.reserve)
    ]
    with context.fetch(item.entry) as path:
        if content_of(path) != lineage.content:
            raise ChangedError("changed since the plan")
    return rows


def next_reserve(
    context: TaskContext, pool: Pool, state: LedgerState, plan: Plan
) -> tuple[bytes | None, set[str]]:
    """The reserve after this plan, if it changes, and the lineages whose rows could not be copied."""
    if plan.old_reserve is None:
        return None, set()
    tables, failed = [filter_reserve(load_reserve(context.tiers, state.reserve), plan.old_reserve)], set()
    tasks = planned_files(state, plan, (item for item in plan.files if item.reserve))
    for (item, _), rows in pool.map("Copying the reserve", partial(_read_reserve_rows, context), tasks):
        if isinstance(rows, FileError):
            failed.add(item.file.id)
        else:
            tables += rows
    return dump_reserve(tables), failed


def reserve_without_deleted(tiers: Tiers, state: LedgerState) -> bytes | None:
    """The reserve without what the unfinished run deleted, or None if it holds none of that."""
    if not state.deleted or state.reserve is None:
        return None
    try:
        reserve, kept = load_reserve(tiers, state.reserve), {}
    except FileError:
        return dump_reserve([load_reserve(tiers, None)])
    # An erasure is of particular rows, and leaves the others as fair a sample as they were.
    biased = not (state.unfinished and state.unfinished.operation == "erase")
    for lineage, table in by_lineage(reserve).items():
        rows = rowset.from_ids(table[ROW_ID].to_numpy())
        copied = rowset.from_ids(table[ROW_ID].filter(table[COPIED]).to_numpy())
        takes = state.files[lineage].takes if lineage in state.files else ()
        for take in (take for take in takes if take.id in state.deleted and take.rows):
            # Their kept neighbours go too: a reserve of survivors would flatter later runs.
            rows -= copied & BitMap(range(take.rows.max() + 1 if biased else 0))
            rows -= BitMap() if take.kind == "cells" else take.rows
        kept[lineage] = rows
    left = filter_reserve(reserve, kept)
    return dump_reserve([left]) if len(left) < len(reserve) else None
