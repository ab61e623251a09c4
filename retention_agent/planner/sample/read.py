"""Reading a uniform sample of the hot rows, as large as memory allows."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.arrow_types import is_text
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import Ids, read_rows
from retention_agent.catalog.inventory import SourceFile
from retention_agent.errors import FileError, UsageError
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.features.values import lengths
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.unify import conform, unified_schema
from retention_agent.ledger.reserve_file import COPIED, LINEAGE, model_view
from retention_agent.ledger.results import Skip
from retention_agent.planner.draft import Draft
from retention_agent.policy.model import Policy
from retention_agent.runtime.pool import Pool

_MAX_ROWS = 1_000_000
# What a row costs at the peak of a fit: its values, their copies as arrays, and a model's work on them.
_BYTES_A_CELL, _FEWEST_CELLS, _COPIES_OF_TEXT, _BYTES_A_CLASS = 60, 8, 4, 40
_LEAST_PART = 0.25
"""A file's rows may take this part of the memory, or their part of all the rows if that is more."""
_RESERVED = -1.0
_FUSED_AT_ONCE, _FEW_ROWS = 16, 2000


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of the sample that come from one file."""

    draft: Draft
    ids: Ids
    reserve: bool = False


@dataclass(frozen=True)
class SampledRows:
    stretches: list[Segment]
    """The hot sample in file order, then the stored reserve."""
    tables: list[pa.Table]
    """The same rows' values, in other portions."""
    share: float
    skips: list[Skip]


@dataclass(frozen=True)
class _Batch:
    files: Ints
    ids: Ids
    values: pa.Table
    luck: Floats
    """A row is in the sample of any share above this."""

    def where(self, mask: Mask) -> _Batch:
        if mask.all():
            return self
        return _Batch(self.files[mask], self.ids[mask], self.values.filter(mask), self.luck[mask])

    def below(self, share: float) -> _Batch:
        return self.where(self.luck < share)

    @cached_property
    def cost(self) -> float:
        """Text is measured, since its size on storage says little. The reserve has a cap of its own."""
        texts = (column for column in self.values.columns if is_text(column.type))
        text_bytes = sum(int(lengths(column).sum()) for column in texts)
        whole = len(self.ids) * _row_cost(self.values.num_columns) + _COPIES_OF_TEXT * text_bytes
        return whole * int(np.count_nonzero(self.luck != _RESERVED)) / max(len(self.ids), 1)


@dataclass
class _Reservoir:
    """Drawn rows, whose share falls as far as keeps them within a budget."""

    share: float
    budget: float
    batches: list[_Batch] = field(default_factory=list)
    cost: float = 0.0

    def add(self, batch: _Batch) -> None:
        batch = batch.below(self.share)
        if not len(batch.ids):
            return
        self.batches.append(batch)
        self.cost += batch.cost
        # Each column of each table costs memory too, far more than a few rows' values do.
        last = self.batches[-_FUSED_AT_ONCE:]
        small = (len(one.ids) < _FEW_ROWS and one.values.schema == batch.values.schema for one in last)
        if len(last) == _FUSED_AT_ONCE and all(small):
            self.batches[-_FUSED_AT_ONCE:] = [_fused(last)]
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
class _Order:
    number: int
    file: SourceFile
    reserved: BitMap
    """Reserve rows to read whatever their luck."""
    copied: BitMap
    """Reserve rows that the ledger has a copy of."""
    budget: float


def _fused(batches: list[_Batch]) -> _Batch:
    files, ids, luck = (
        np.concatenate(one) for one in zip(*((b.files, b.ids, b.luck) for b in batches), strict=True)
    )
    return _Batch(files, ids, pa.concat_tables(batch.values for batch in batches).combine_chunks(), luck)


def _row_cost(columns: int) -> int:
    return _BYTES_A_CELL * max(columns, _FEWEST_CELLS)


def _draw(context: TaskContext, share: float, order: _Order) -> _Reservoir:
    haul, random = _Reservoir(share, order.budget), np.random.default_rng([context.policy.seed, order.number])
    for ids, table in read_rows(context, order.file):
        luck = random.random(len(ids), np.float32)
        luck[rowset.member(ids, order.reserved)] = _RESERVED
        luck[rowset.member(ids, order.copied)] = np.inf
        batch = _Batch(np.full(len(ids), order.number, np.int32), ids, table, luck).below(haul.share)
        haul.add(replace(batch, values=model_view(batch.values)))
    return haul


def read_sample(
    context: TaskContext,
    pool: Pool,
    drafts: list[Draft],
    reserve: dict[str, pa.Table],
    most_rows: int | None = None,
) -> SampledRows:
    policy, files = context.policy, [draft.file for draft in drafts]
    rows, memory = sum(file.rows for file in files), policy.limits.memory
    width = max(len(file.layout.columns) + len(file.partitions) for file in files if file.layout)
    haul = _Reservoir(min(rows, most_rows or _MAX_ROWS, _MAX_ROWS, memory / _row_cost(width)) / rows, memory)
    copies = {key: table.filter(table[COPIED]) for key, table in reserve.items()}
    orders = []
    for number, (draft, file) in enumerate(zip(drafts, files, strict=True)):
        copy = copies.get(file.lineage.id)
        copied = rowset.from_ids(copy[ROW_ID].to_numpy()) if copy else BitMap()
        budget = memory * max(_LEAST_PART, 1.1 * file.rows / rows)
        orders.append(_Order(number, file, draft.reserve, copied & draft.reserve, budget))
    skips, sampled = [], []
    for order, drawn in pool.map("Sampling", partial(_draw, context, haul.share), orders):
        draft = drafts[order.number]
        if isinstance(drawn, FileError):
            skips += [Skip(draft.file.path, str(drawn), failed=True)] if draft.open else []
            draft.close()
            continue
        draft.sampled = True
        sampled.append(order.number)
        haul.thin(drawn.share)
        while drawn.batches:
            haul.add(drawn.batches.pop(0))
    haul.make_room(_class_cost(policy, [batch.values for batch in haul.batches]))
    stored = {number: copies[key] for number in sampled if copies.get(key := files[number].lineage.id)}
    return SampledRows(*_arranged(drafts, haul.batches, stored), haul.share, skips)


def _class_cost(policy: Policy, tables: list[pa.Table]) -> int:
    """Boosting keeps scores and gradients for every row and class."""
    target = (policy.target or "").lower()
    schema = pa.schema([f for f in unified_schema(t.schema for t in tables) if f.name.lower() == target])
    if policy.target and len(schema):
        labels = pa.concat_tables(conform(table, schema) for table in tables).column(0)
        with suppress(UsageError):  # the learner says what is wrong with the target
            return len(labels) * _BYTES_A_CLASS * len(LabelEncoder.fit(labels, policy.task).names)
    return 0


def _arranged(
    drafts: list[Draft], batches: list[_Batch], copies: dict[int, pa.Table]
) -> tuple[list[Segment], list[pa.Table]]:
    stretches, tables = [], []
    for reserve in (False, True):
        for batch in (whole.where((whole.luck == _RESERVED) == reserve) for whole in batches):
            starts = np.flatnonzero(np.diff(batch.files, prepend=-1))
            runs = zip(batch.files[starts], np.split(batch.ids, starts[1:]), strict=False)
            stretches += [Segment(drafts[number], ids, reserve) for number, ids in runs]
            tables += [batch.values] if len(batch.ids) else []
    for number, copy in copies.items():
        stretches.append(Segment(drafts[number], copy[ROW_ID].to_numpy(), reserve=True))
        tables.append(copy.drop_columns([LINEAGE, ROW_ID, COPIED]))
    return stretches, tables
