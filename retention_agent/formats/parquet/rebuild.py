"""Putting parts back: one pass over the hot file and all the parts, in order of row id."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import BATCH_BYTES, ROW_ID, Layout
from retention_agent.formats.parquet import arrays, categories, encoder, range_index, typed
from retention_agent.formats.parquet.form import Form
from retention_agent.formats.parquet.merge import Batch, Cursor, merge
from retention_agent.formats.parquet.part import Origin, read_origin
from retention_agent.formats.parquet.sink import workshop
from retention_agent.formats.parquet.source import Source
from retention_agent.formats.parquet.split import group_starts

_APPENDED = 1 << 40
"""Rows that the owner appended are numbered from here, after every real id."""


def rebuild(hot: Source, ids: BitMap, parts: Sequence[Source], out: Path) -> Layout:
    """`parts` are newest first."""
    if hot.rows < len(ids):
        raise FileError(f"it has {hot.rows} rows where {len(ids)} were expected: its owner changed it")
    described = [read_origin(part) for part in parts]
    whole = [kind == "rows" for kind, _ in described]
    origins = [origin for _, origin in described]
    rows = hot.rows + sum(part.rows for part, is_rows in zip(parts, whole, strict=True) if is_rows)
    form = _target(hot, origins, rows, appended=hot.rows > len(ids))

    sources = [hot, *parts]
    labels = {}
    for name in categories.categorical(form):
        holders = [source for source in sources if name in source.schema.columns]
        orders = [origin.orders[name] for origin in reversed(origins) if name in origin.orders]
        if (found := categories.reunite(holders, name, orders)) is not None:
            labels[name] = found
    coded = frozenset(_repetitive(sources, form) | set(labels))

    budget = BATCH_BYTES // len(sources)
    cursors = [Cursor(_hot_batches(hot, ids, coded, budget), has_rows=True)]
    cursors += [Cursor(_part_batches(p, coded, budget), has) for p, has in zip(parts, whole, strict=True)]
    starts = {start for origin in origins for start in origin.group_starts}.union(group_starts(hot, ids))
    breaks = np.array(sorted(starts) if form.settings.sorting else [], np.int64)
    with workshop() as shop:
        sink = shop.sink(out, form, rows, labels)
        last = -1
        for merged, table in merge(cursors, encoder.stored_schema(form.schema, coded)):
            done = 0
            for at in np.searchsorted(merged, breaks[(breaks > last) & (breaks <= merged[-1])]).tolist():
                sink.write(table.slice(done, at - done))
                sink.end_group()
                done = at
            sink.write(table.slice(done))
            last = merged[-1]
    return typed.layout_of(form)


def _target(hot: Source, origins: Sequence[Origin], rows: int, appended: bool) -> Form:
    """The form before the oldest of the cuts."""
    form = origins[-1].form if origins else hot.form
    if range_index.index_column(hot.outline):
        form = range_index.as_range(form)
        if appended or rows != len(range_index.labels(form) or ()):
            form = range_index.as_column(form)
    if extra := [name for name in typed.visible(hot.outline) if name not in form.schema.columns]:
        raise FileError(f"its column {extra[0]!r} is not in the archive's schema: its owner changed it")
    return replace(form, settings=replace(form.settings, sorting=())) if appended else form


def _repetitive(sources: Sequence[Source], form: Form) -> set[str]:
    """All sources must hand over a column alike, so the one with the most rows decides."""
    return max(sources, key=lambda source: source.rows).repetitive().intersection(form.names)


def _hot_batches(hot: Source, ids: BitMap, coded: frozenset[str], budget: int) -> Iterator[Batch]:
    start = 0
    for table in hot.stored(coded, budget=budget):
        known = rowset.window(ids, start, len(table))
        appended = _APPENDED + np.arange(start + len(known), start + len(table))
        start += len(table)
        yield np.concatenate([known, appended]), table


def _part_batches(part: Source, coded: frozenset[str], budget: int) -> Iterator[Batch]:
    for table in part.stored(coded, budget=budget):
        yield arrays.to_numpy(arrays.single(table[ROW_ID])), table
