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
from retention_agent.formats.parquet.part import ParquetPartMetadata, read_part_metadata
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.split import group_starts, part_ids
from retention_agent.formats.parquet.writer import writer_pool
from retention_agent.formats.row_batches import Batch, Cursor, part_row_ids

_MIN_BATCH_BYTES = 20_000
_FIRST_APPENDED_ID = 1 << 40
"""Rows that the owner appended are numbered from here, after every real id."""


def rebuild(hot: BatchReader | None, ids: BitMap, parts: Sequence[BatchReader], out: Path) -> Layout:
    """Write the hot file to `out` with the parts, newest first, put back, and return its layout."""
    hot_rows = hot.rows if hot else 0
    if hot_rows < len(ids):
        raise FileError(f"it has {hot_rows} rows where {len(ids)} were expected: its owner changed it")
    descriptions = [read_part_metadata(part) for part in parts]
    has_whole_rows = [kind == "rows" for kind, _ in descriptions]
    originals = [original for _, original in descriptions]
    rows = hot_rows + sum(part.rows for part, is_rows in zip(parts, has_whole_rows, strict=True) if is_rows)
    template = (
        _full_template(hot, originals, rows, hot_rows > len(ids)) if hot else _parts_template(originals)
    )

    sources = [hot, *parts] if hot else list(parts)
    recorded = [o for old in originals for o in (old.orders, categories.carried_orders(old.template))]
    template, labels = categories.merge_categories(template, sources, recorded)
    coded = frozenset(_low_cardinality_columns(sources, template) | set(labels))

    untouched = {}
    if hot and len(hot.group_rows) > 1:
        untouched = reuse.untouched_groups(hot, ids, BitMap().union(*map(part_ids, parts)), template)
    breaks = set(untouched)
    if template.settings.sorting:
        breaks.update(
            group_starts(hot, ids) if hot else (), *(original.group_starts for original in originals)
        )

    sizes = [hot_rows, *(part.rows for part in parts)]
    total = max(sum(sizes), 1)
    # In proportion to their rows, the streams' batches span about the same ids.
    budget, *budgets = (BATCH_BYTES * size // total + _MIN_BATCH_BYTES for size in sizes)
    hot_batches = _hot_batches(hot, ids, coded, budget, set(untouched.values())) if hot else iter(())
    cursors = [Cursor(hot_batches)]
    cursors += [
        Cursor(_part_batches(part, coded, part_budget), has_rows)
        for part, part_budget, has_rows in zip(parts, budgets, has_whole_rows, strict=True)
    ]
    with writer_pool() as pool:
        writer = pool.open_writer(out, template, rows, labels)
        for item in _interleave(
            merge(cursors, encoder.stored_schema(template.schema, coded)), sorted(breaks)
        ):
            if not isinstance(item, int):
                writer.write(item)
            elif hot and item in untouched:
                writer.copy(hot, untouched[item], coded)
            else:
                writer.end_group()
    return typed.layout_of(template)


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


def _full_template(
    hot: BatchReader, originals: Sequence[ParquetPartMetadata], rows: int, appended: bool
) -> FileTemplate:
    """The template for the result: that of the file before the oldest of the takes."""
    template = originals[-1].template if originals else hot.template
    if range_index.index_column(hot.bare_template):
        template = range_index.as_range(template)
        if appended or rows != len(range_index.labels(template) or ()):
            template = range_index.as_column(template)
    for name in typed.owner_columns(hot.bare_template):
        if hot.schema.columns[name] != template.schema.columns.get(name):
            raise FileError(f"its column {name!r} is not as the archive knows it: its owner changed it")
    return replace(template, settings=replace(template.settings, sorting=())) if appended else template


def _parts_template(originals: Sequence[ParquetPartMetadata]) -> FileTemplate:
    """The template for the parts' rows alone. A RangeIndex stays a column, since rows are missing."""
    labelled = any(range_index.index_column(original.template) for original in originals)
    return range_index.as_column(originals[-1].template) if labelled else originals[-1].template


def _low_cardinality_columns(sources: Sequence[BatchReader], template: FileTemplate) -> set[str]:
    """The columns to read as dictionary codes. All sources must agree, so the longest one decides."""
    return max(sources, key=lambda source: source.rows).low_cardinality_columns().intersection(template.names)


def _hot_batches(
    hot: BatchReader, ids: BitMap, coded: frozenset[str], budget: int, skip: set[int]
) -> Iterator[Batch]:
    for number, start in enumerate(accumulate(hot.group_rows[:-1], initial=0)):
        for table in () if number in skip or not hot.rows else hot.read_stored(coded, None, [number], budget):
            known = rowset.ids_at(ids, start, len(table))
            appended = _FIRST_APPENDED_ID + np.arange(start + len(known), start + len(table))
            start += len(table)
            yield np.concatenate([known, appended]), table


def _part_batches(part: BatchReader, coded: frozenset[str], budget: int) -> Iterator[Batch]:
    for table in part.read_stored(coded, budget=budget):
        yield part_row_ids(table), table
