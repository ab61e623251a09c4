"""Taking rows and cells out of a file, or rows out of a part."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID, Layout, Removal, SplitOutputs
from retention_agent.formats.idmap import Ids
from retention_agent.formats.parquet import arrays, categories, range_index, reuse, typed
from retention_agent.formats.parquet.categories import Census
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.part import ParquetPartMetadata, part_form, read_origin, with_ids
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.writer import VerifiedWriter, workshop
from retention_agent.formats.row_batches import part_row_ids


def split(source: BatchReader, cut: Removal, out: SplitOutputs) -> Layout:
    before = typed.writable_form(source)
    _check(source, cut)
    staying = cut.ids - cut.rows
    cut = replace(cut, rows=cut.rows & cut.ids, cells=staying if cut.drop else cut.cells & staying)
    before, labels = range_index.materialize(before, source.rows) if cut.rows else (before, None)
    after = _after(before, cut)

    ordered = categories.categorical(before)
    counts = _censuses(source, ordered, cut.ids, cut.rows)
    blanked = [name for name in ordered if name in cut.columns]
    cell_counts = _censuses(source, blanked, cut.ids, cut.cells)
    hot_counts = counts | _censuses(source, blanked, cut.ids, cut.rows | cut.cells)
    orders = {name: counted.order(ordered[name]) for name, counted in counts.items()}
    origin = ParquetPartMetadata(before, group_starts(source, cut.ids), orders)
    after = categories.prune_carried(after, after.names, hot_counts)
    coded = source.repetitive() | set(counts)
    untouched = set(reuse.untouched_groups(source, cut.ids, cut.rows | cut.cells, after).values())

    with workshop() as shop:
        hot = shop.sink(out.hot, after, len(staying), {n: c.for_others() for n, c in hot_counts.items()})
        rows = cells = None
        if cut.rows:
            kept = {name: counted.for_taken() for name, counted in counts.items()}
            rows = shop.sink(out.rows, part_form(origin, "rows", before.names), len(cut.rows), kept)
        if cut.columns:
            kept = {name: counted.for_taken() for name, counted in cell_counts.items()}
            form = part_form(origin.pruned(cut.columns, {}), "cells", cut.columns)
            cells = shop.sink(out.cells, form, len(cut.cells), kept)
        start = 0
        for number, size in enumerate(source.group_rows):
            if number in untouched:
                hot.copy(source, number, coded)
                start += size
                continue
            for table in source.stored(coded, groups=[number]):
                if labels is not None:
                    table = range_index.append_labels(table, before, labels, start)
                _route(table, rowset.window(cut.ids, start, len(table)), cut, hot, rows, cells)
                start += len(table)
            if after.settings.sorting:
                # Each row group is sorted by itself, so two can't be joined.
                hot.end_group()
    return typed.layout_of(after)


def scrub(part: BatchReader, rows: BitMap, out: Path, deleted: bool) -> None:
    kind, origin = read_origin(part)
    ids = part_ids(part)
    counts = _censuses(part, origin.orders.keys() & part.schema.columns.keys(), ids, rows)
    # A part without rows brings back no labels, and so needs no order.
    origin = origin.pruned(part.schema.columns if ids - rows else (), counts) if deleted else origin
    form = part_form(origin, kind, part.schema.columns)
    with workshop() as shop:
        sink = shop.sink(out, form, len(ids - rows), {n: c.for_others() for n, c in counts.items()})
        for table in part.stored(part.repetitive() | set(counts)):
            sink.write(arrays.pick(table, ~rowset.member(part_row_ids(table), rows)))


def part_ids(part: BatchReader) -> BitMap:
    ids = BitMap()
    for table in part.stored(names=[ROW_ID]):
        ids |= rowset.from_ids(part_row_ids(table))
    return ids


def group_starts(source: BatchReader, ids: BitMap) -> list[int]:
    """The first id of each row group, where the groups are sorted and so must stay apart."""
    starts = accumulate(source.group_rows[:-1], initial=0) if source.form.settings.sorting else ()
    return [ids[start] for start in starts if start < len(ids)]


def _check(source: BatchReader, cut: Removal) -> None:
    if len(cut.ids) != source.rows:
        raise FileError(f"it has {source.rows} rows where {len(cut.ids)} were expected; plan again")
    if not cut.columns:
        return
    names, anchored = typed.visible(source.form), source.form.anchored()
    for name in cut.columns:
        if name not in names:
            raise FileError(f"it has no column {name!r}; plan again")
        if name in anchored:
            raise FileError(f"column {name!r} is its index or geometry, which readers need; protect it")
        if not cut.drop and not source.schema.nullable(name):
            raise FileError(f"column {name!r} is required, so it can't be blanked; protect or drop it")
    if cut.drop and set(names) <= set(cut.columns):
        raise FileError("dropping every column would leave no Parquet file; protect one")


def _after(before: FileTemplate, cut: Removal) -> FileTemplate:
    """The form of the new hot file."""
    form = before
    if cut.drop and cut.columns:
        form = range_index.as_range(before)
        form = form.with_columns(set(form.names) - set(cut.columns))
        if range_index.index_column(before):
            form = range_index.as_column(form)
    return replace(form, settings=form.settings.unsorted_by(cut.columns))


def _censuses(source: BatchReader, names: Iterable[str], ids: BitMap, taken: BitMap) -> dict[str, Census]:
    return {name: counted for name in names if (counted := categories.census(source, name, ids, taken))}


def _route(
    table: pa.Table,
    ids: Ids,
    cut: Removal,
    hot: VerifiedWriter,
    rows: VerifiedWriter | None,
    cells: VerifiedWriter | None,
) -> None:
    """Send each value to one place: a mask and its complement decide."""
    leaving = rowset.member(ids, cut.rows)
    if rows and leaving.any():
        rows.write(with_ids(arrays.pick(table, leaving), ids.compress(leaving)))
        table, ids = arrays.pick(table, ~leaving), ids.compress(~leaving)
    if cells:
        names = [name for name in table.column_names if name in cut.columns]
        leaving = rowset.member(ids, cut.cells)
        cells.write(with_ids(arrays.pick(table.select(names), leaving), ids[leaving]))
        if cut.drop:
            table = table.drop_columns(names)
        elif leaving.any():
            columns = [
                arrays.blank(table[n], leaving) if n in names else table[n] for n in table.column_names
            ]
            table = pa.Table.from_arrays(columns, schema=table.schema)
    hot.write(table)
