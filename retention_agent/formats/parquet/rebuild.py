"""Putting parts back: one pass over the hot file and all the parts, in order of row id."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import BATCH_BYTES, Layout
from retention_agent.formats.parquet import categories, encoder, range_index, reuse, typed
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.merge import merge
from retention_agent.formats.parquet.part import ParquetPartMetadata, read_origin
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.split import group_starts, part_ids
from retention_agent.formats.parquet.writer import workshop
from retention_agent.formats.row_batches import Batch, Cursor, part_row_ids

_LEAST_BYTES = 20_000
_APPENDED = 1 << 40
"""Rows that the owner appended are numbered from here, after every real id."""


def rebuild(hot: BatchReader | None, ids: BitMap, parts: Sequence[BatchReader], out: Path) -> Layout:
    """`parts` are newest first."""
    hot_rows = hot.rows if hot else 0
    if hot_rows < len(ids):
        raise FileError(f"it has {hot_rows} rows where {len(ids)} were expected: its owner changed it")
    described = [read_origin(part) for part in parts]
    whole = [kind == "rows" for kind, _ in described]
    origins = [origin for _, origin in described]
    rows = hot_rows + sum(part.rows for part, is_rows in zip(parts, whole, strict=True) if is_rows)
    form = _target(hot, origins, rows, appended=hot_rows > len(ids)) if hot else _without_hot(origins)

    sources = [hot, *parts] if hot else list(parts)
    recorded = [one for origin in origins for one in (origin.orders, categories.carried_orders(origin.form))]
    form, labels = categories.reunite(form, sources, recorded)
    coded = frozenset(_repetitive(sources, form) | set(labels))

    untouched = {}
    if hot and len(hot.group_rows) > 1:
        untouched = reuse.untouched_groups(hot, ids, BitMap().union(*map(part_ids, parts)), form)
    breaks = set(untouched)
    if form.settings.sorting:
        breaks.update(group_starts(hot, ids) if hot else (), *(origin.group_starts for origin in origins))

    sizes = [hot_rows, *(part.rows for part in parts)]
    total = max(sum(sizes), 1)
    # In proportion to their rows, the streams' batches span about the same ids.
    budget, *budgets = (BATCH_BYTES * size // total + _LEAST_BYTES for size in sizes)
    hot_batches = _hot_batches(hot, ids, coded, budget, set(untouched.values())) if hot else iter(())
    cursors = [Cursor(hot_batches)]
    cursors += [
        Cursor(_part_batches(part, coded, share), has_rows)
        for part, share, has_rows in zip(parts, budgets, whole, strict=True)
    ]
    with workshop() as shop:
        sink = shop.sink(out, form, rows, labels)
        for item in _interleave(merge(cursors, encoder.stored_schema(form.schema, coded)), sorted(breaks)):
            if not isinstance(item, int):
                sink.write(item)
            elif hot and item in untouched:
                sink.copy(hot, untouched[item], coded)
            else:
                sink.end_group()
    return typed.layout_of(form)


def _interleave(batches: Iterator[Batch], breaks: list[int]) -> Iterator[pa.Table | int]:
    """The rows, with each break just before the first row whose id is not less."""
    waiting = deque(breaks)
    for ids, table in batches:
        done = 0
        while waiting and waiting[0] <= ids[-1]:
            at = int(np.searchsorted(ids, waiting[0]))
            yield table.slice(done, at - done)
            yield waiting.popleft()
            done = at
        yield table.slice(done)
    yield from waiting


def _target(
    hot: BatchReader, origins: Sequence[ParquetPartMetadata], rows: int, appended: bool
) -> FileTemplate:
    """The form before the oldest of the cuts."""
    form = origins[-1].form if origins else hot.form
    if range_index.index_column(hot.outline):
        form = range_index.as_range(form)
        if appended or rows != len(range_index.labels(form) or ()):
            form = range_index.as_column(form)
    for name in typed.visible(hot.outline):
        if hot.schema.columns[name] != form.schema.columns.get(name):
            raise FileError(f"its column {name!r} is not as the archive knows it: its owner changed it")
    return replace(form, settings=replace(form.settings, sorting=())) if appended else form


def _without_hot(origins: Sequence[ParquetPartMetadata]) -> FileTemplate:
    """A range of labels can't describe only some of the rows."""
    labelled = any(range_index.index_column(origin.form) for origin in origins)
    return range_index.as_column(origins[-1].form) if labelled else origins[-1].form


def _repetitive(sources: Sequence[BatchReader], form: FileTemplate) -> set[str]:
    """All sources must hand over a column alike, so the one with the most rows decides."""
    return max(sources, key=lambda source: source.rows).repetitive().intersection(form.names)


def _hot_batches(
    hot: BatchReader, ids: BitMap, coded: frozenset[str], budget: int, skip: set[int]
) -> Iterator[Batch]:
    for number, start in enumerate(accumulate(hot.group_rows[:-1], initial=0)):
        for table in () if number in skip or not hot.rows else hot.stored(coded, None, [number], budget):
            known = rowset.window(ids, start, len(table))
            appended = _APPENDED + np.arange(start + len(known), start + len(table))
            start += len(table)
            yield np.concatenate([known, appended]), table


def _part_batches(part: BatchReader, coded: frozenset[str], budget: int) -> Iterator[Batch]:
    for table in part.stored(coded, budget=budget):
        yield part_row_ids(table), table
