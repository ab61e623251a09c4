"""Reads a uniform sample of the hot rows, as large as memory allows, and the reserve."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import RowIds, read_rows
from retention_agent.catalog.inventory import SourceFile
from retention_agent.errors import FileError, UsageError
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.features.values import byte_lengths
from retention_agent.formats import rowset
from retention_agent.formats.arrow_types import is_string, plain_type
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.unify import conform_to_schema, unified_schema
from retention_agent.ledger.reserve_file import COPIED, LINEAGE, model_view
from retention_agent.planner.draft import Draft
from retention_agent.policy.model import Policy
from retention_agent.runtime.pool import Pool

_MAX_ROWS = 1_000_000
# What a row costs at the peak of a fit: its values, their copies as arrays, and a model's work on them.
_BYTES_PER_CELL, _MIN_CELLS, _COPIES_OF_TEXT, _BYTES_PER_CLASS = 60, 8, 22, 40
_MIN_FILE_SHARE = 0.25
"""A file's rows may take this part of the memory, or their part of all the rows if that is more."""
_RESERVED = -1.0
_MERGED_AT_ONCE, _FEW_ROWS = 16, 2000


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of the sample that come from one file."""

    number: int
    """The position of the file's draft."""
    ids: RowIds
    reserve: bool = False


@dataclass(frozen=True)
class SampledRows:
    drafts: list[Draft]
    """The given drafts, each marked as sampled or as failed."""
    segments: list[Segment]
    """The hot sample in file order, then the stored reserve."""
    tables: list[pa.Table]
    """The same rows' values, in batches that need not match the segments."""
    share: float
    column_bytes: Mapping[str, int]
    """By lower-case name, the size of each column in all the rows that were read."""
    capacity: float
    """How many such rows fit in memory."""


@dataclass(frozen=True)
class _Batch:
    files: Ints
    ids: RowIds
    values: pa.Table
    priority: Floats
    """A random number for each row. The row is in the sample of any share above it."""

    def where(self, mask: Mask) -> _Batch:
        if mask.all():
            return self
        return _Batch(self.files[mask], self.ids[mask], self.values.filter(mask), self.priority[mask])

    def below(self, share: float) -> _Batch:
        return self.where(self.priority < share)

    @cached_property
    def cost(self) -> float:
        """The bytes that the rows take in a fit. Reserve rows have their own cap, and don't count."""
        texts = (column for column in self.values.columns if is_string(plain_type(column.type)))
        text_bytes = sum(int(byte_lengths(column).sum()) for column in texts)
        text_bytes += sum(column.nbytes for column in self.values.columns if pa.types.is_list(column.type))
        whole = len(self.ids) * _row_cost(self.values.num_columns) + _COPIES_OF_TEXT * text_bytes
        return whole * int(np.count_nonzero(self.priority != _RESERVED)) / max(len(self.ids), 1)


@dataclass
class _Reservoir:
    """Sampled rows. Their share is lowered whenever they would exceed the budget of bytes."""

    share: float
    budget: float
    batches: list[_Batch] = field(default_factory=list)
    cost: float = 0.0
    column_bytes: Counter[str] = field(default_factory=Counter)

    def add(self, batch: _Batch) -> None:
        batch = batch.below(self.share)
        if not len(batch.ids):
            return
        self.batches.append(batch)
        self.cost += batch.cost
        # Each column of each table costs memory too, far more than a few rows' values do.
        last = self.batches[-_MERGED_AT_ONCE:]
        small = (len(one.ids) < _FEW_ROWS and one.values.schema == batch.values.schema for one in last)
        if len(last) == _MERGED_AT_ONCE and all(small):
            self.batches[-_MERGED_AT_ONCE:] = [_merged(last)]
        self.make_room()

    def make_room(self, more: float = 0.0) -> None:
        if self.cost + more > self.budget:
            self.thin(0.95 * self.share * self.budget / (self.cost + more))

    def thin(self, share: float) -> None:
        if share < self.share:
            for place, batch in enumerate(self.batches):
                self.batches[place] = batch.below(share)
            self.share, self.cost = share, sum(batch.cost for batch in self.batches)


@dataclass(frozen=True)
class _FileTask:
    number: int
    file: SourceFile
    reserved: BitMap
    """Reserve rows to read whatever their priority."""
    excluded: BitMap
    """Rows not to read: evaluation rows, and reserve rows that the ledger has a copy of."""
    budget: float


def _merged(batches: list[_Batch]) -> _Batch:
    files, ids, priority = (
        np.concatenate(one) for one in zip(*((b.files, b.ids, b.priority) for b in batches), strict=True)
    )
    return _Batch(files, ids, pa.concat_tables(batch.values for batch in batches).combine_chunks(), priority)


def _row_cost(columns: int) -> int:
    return _BYTES_PER_CELL * max(columns, _MIN_CELLS)


def _sample_file(context: TaskContext, share: float, task: _FileTask) -> _Reservoir:
    reservoir, random = (
        _Reservoir(share, task.budget),
        np.random.default_rng([context.policy.seed, task.number]),
    )
    for ids, table in read_rows(context, task.file):
        priority = random.random(len(ids), np.float32)
        priority[rowset.isin(ids, task.reserved)] = _RESERVED
        priority[rowset.isin(ids, task.excluded)] = np.inf
        batch = _Batch(np.full(len(ids), task.number, np.int32), ids, table, priority).below(reservoir.share)
        reservoir.column_bytes.update({name.lower(): table[name].nbytes for name in table.column_names})
        reservoir.add(replace(batch, values=model_view(batch.values)))
    return reservoir


def read_sample(
    context: TaskContext,
    pool: Pool,
    drafts: list[Draft],
    reserve: Mapping[str, pa.Table],
    max_rows: int | None = None,
) -> SampledRows:
    policy, files = context.policy, [draft.file for draft in drafts]
    rows, memory = sum(file.rows for file in files), policy.limits.memory
    width = max(len(file.layout.columns) + len(file.partitions) for file in files if file.layout)
    reservoir = _Reservoir(
        min(rows, max_rows or _MAX_ROWS, _MAX_ROWS, memory / _row_cost(width)) / rows, memory
    )
    copies = {key: table.filter(table[COPIED]) for key, table in reserve.items()}
    tasks = []
    for number, (draft, file) in enumerate(zip(drafts, files, strict=True)):
        copy = copies.get(file.lineage.id)
        copied = rowset.from_ids(copy[ROW_ID].to_numpy()) if copy else BitMap()
        budget = memory * max(_MIN_FILE_SHARE, 1.1 * file.rows / rows)
        tasks.append(
            _FileTask(number, file, draft.reserve, (copied & draft.reserve) | draft.evaluation, budget)
        )
    given, drafts, sampled, outdated = drafts, drafts.copy(), [], set()
    for task, drawn in pool.map("Sampling", partial(_sample_file, context, reservoir.share), tasks):
        draft = drafts[task.number]
        if isinstance(drawn, FileError):
            drafts[task.number] = draft.skipped_for_error(drawn)
            continue
        drafts[task.number] = replace(draft, sampled=True)
        sampled.append(task.number)
        if _lacks_lists(copies.get(task.file.lineage.id), drawn.batches):
            outdated.add(task.file.lineage.id)
        reservoir.column_bytes.update(drawn.column_bytes)
        reservoir.thin(drawn.share)
        while drawn.batches:
            reservoir.add(drawn.batches.pop(0))
    if outdated:
        # A file's reserve rows are read again if all are hot. Survivors alone would flatter the measurement.
        given = [
            replace(d, reserve=BitMap())
            if d.file.lineage.id in outdated and d.reserve - d.file.lineage.ids
            else d
            for d in given
        ]
        del reservoir
        return read_sample(
            context, pool, given, {k: t for k, t in reserve.items() if k not in outdated}, max_rows
        )
    reservoir.make_room(_class_cost(policy, [batch.values for batch in reservoir.batches]))
    stored = {number: copies[key] for number in sampled if copies.get(key := files[number].lineage.id)}
    drawn_rows = sum(np.count_nonzero(batch.priority != _RESERVED) for batch in reservoir.batches)
    capacity = memory * drawn_rows / reservoir.cost if reservoir.cost else np.inf
    return SampledRows(
        drafts,
        *_in_sample_order(reservoir.batches, stored),
        reservoir.share,
        reservoir.column_bytes,
        capacity,
    )


def _lacks_lists(copy: pa.Table | None, batches: list[_Batch]) -> bool:
    """Whether a file's reserve rows were copied without its lists, as ledger formats 1 and 2 did."""
    if not copy:
        return False
    copied = {name.lower() for name in copy.column_names if copy[name].null_count < len(copy)}
    return any(
        pa.types.is_list(column.type) and column.null_count < len(column) / 2 and name.lower() not in copied
        for batch in batches
        for name, column in zip(batch.values.column_names, batch.values.columns, strict=True)
    )


def _class_cost(policy: Policy, tables: list[pa.Table]) -> int:
    """The bytes that boosting needs for a score and a gradient for every row and class."""
    fields, cost = {field.name.lower(): field for field in unified_schema(t.schema for t in tables)}, 0
    for target in (target for target in policy.target if target.column.lower() in fields):
        schema = pa.schema([fields[target.column.lower()]])
        labels = pa.concat_tables(conform_to_schema(table, schema) for table in tables).column(0)
        with suppress(UsageError):  # the guard says what is wrong with the target
            cost += (
                len(labels)
                * _BYTES_PER_CLASS
                * len(LabelEncoder.fit(labels, target.task or policy.task).names)
            )
    return cost


def _in_sample_order(
    batches: list[_Batch], copies: dict[int, pa.Table]
) -> tuple[list[Segment], list[pa.Table]]:
    segments, tables = [], []
    for reserve in (False, True):
        for batch in (whole.where((whole.priority == _RESERVED) == reserve) for whole in batches):
            starts = np.flatnonzero(np.diff(batch.files, prepend=-1))
            runs = zip(batch.files[starts], np.split(batch.ids, starts[1:]), strict=False)
            segments += [Segment(int(number), ids, reserve) for number, ids in runs]
            tables += [batch.values] if len(batch.ids) else []
    for number, copy in copies.items():
        segments.append(Segment(number, copy[ROW_ID].to_numpy(), reserve=True))
        tables.append(copy.drop_columns([LINEAGE, ROW_ID, COPIED]))
    return segments, tables
