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
from retention_agent.formats.parquet import categories, column_ops, range_index, reuse, typed
from retention_agent.formats.parquet.categories import CategoryUsage
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.part import (
    ParquetPartMetadata,
    part_template,
    read_part_metadata,
    with_ids,
)
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.writer import VerifiedWriter, writer_pool
from retention_agent.formats.row_batches import part_row_ids


def split(source: BatchReader, removal: Removal, out: SplitOutputs) -> Layout:
    """Write the new hot file and the parts, each checked by reading it back, and return the hot layout."""
    before = typed.writable_template(source)
    _check_removal(source, removal)
    kept_ids = removal.ids - removal.rows
    removal = replace(
        removal, rows=removal.rows & removal.ids, cells=kept_ids if removal.drop else removal.cells & kept_ids
    )
    before, labels = range_index.materialize(before, source.rows) if removal.rows else (before, None)
    after = _hot_template(before, removal)

    ordered = categories.categorical_columns(before)
    usages = _usages(source, ordered, removal.ids, removal.rows)
    blanked = [name for name in ordered if name in removal.columns]
    cell_usages = _usages(source, blanked, removal.ids, removal.cells)
    hot_usages = usages | _usages(source, blanked, removal.ids, removal.rows | removal.cells)
    orders = {name: usage.order(ordered[name]) for name, usage in usages.items()}
    original = ParquetPartMetadata(before, group_starts(source, removal.ids), orders)
    after = categories.prune_carried(after, after.names, hot_usages)
    coded = source.low_cardinality_columns() | set(usages)
    untouched = set(reuse.untouched_groups(source, removal.ids, removal.rows | removal.cells, after).values())

    with writer_pool() as pool:
        hot = pool.open_writer(
            out.hot, after, len(kept_ids), {n: c.for_others() for n, c in hot_usages.items()}
        )
        rows = cells = None
        if removal.rows:
            labels_taken = {name: usage.for_taken() for name, usage in usages.items()}
            rows = pool.open_writer(
                out.rows, part_template(original, "rows", before.names), len(removal.rows), labels_taken
            )
        if removal.columns:
            labels_taken = {name: usage.for_taken() for name, usage in cell_usages.items()}
            template = part_template(original.pruned(removal.columns, {}), "cells", removal.columns)
            cells = pool.open_writer(out.cells, template, len(removal.cells), labels_taken)
        start = 0
        for number, size in enumerate(source.group_rows):
            if number in untouched:
                hot.copy(source, number, coded)
                start += size
                continue
            for table in source.read_stored(coded, groups=[number]):
                if labels is not None:
                    table = range_index.append_labels(table, before, labels, start)
                _route(table, rowset.ids_at(removal.ids, start, len(table)), removal, hot, rows, cells)
                start += len(table)
            if after.settings.sorting:
                # Each row group is sorted by itself, so two can't be joined.
                hot.end_group()
    return typed.layout_of(after)


def scrub(part: BatchReader, rows: BitMap, out: Path, deleted: bool) -> None:
    """Copy a part without these rows. If they are `deleted`, the order of their categories goes too."""
    kind, original = read_part_metadata(part)
    ids = part_ids(part)
    usages = _usages(part, original.orders.keys() & part.schema.columns.keys(), ids, rows)
    # A part without rows brings back no labels, and so needs no order.
    original = original.pruned(part.schema.columns if ids - rows else (), usages) if deleted else original
    template = part_template(original, kind, part.schema.columns)
    with writer_pool() as pool:
        writer = pool.open_writer(
            out, template, len(ids - rows), {n: c.for_others() for n, c in usages.items()}
        )
        for table in part.read_stored(part.low_cardinality_columns() | set(usages)):
            writer.write(column_ops.filter_rows(table, ~rowset.isin(part_row_ids(table), rows)))


def part_ids(part: BatchReader) -> BitMap:
    ids = BitMap()
    for table in part.read_stored(names=[ROW_ID]):
        ids |= rowset.from_ids(part_row_ids(table))
    return ids


def group_starts(source: BatchReader, ids: BitMap) -> list[int]:
    """The first id of each row group, where the groups are sorted and so must stay apart."""
    starts = accumulate(source.group_rows[:-1], initial=0) if source.template.settings.sorting else ()
    return [ids[start] for start in starts if start < len(ids)]


def _check_removal(source: BatchReader, removal: Removal) -> None:
    """Raise `FileError` for a removal that the file does not allow."""
    if len(removal.ids) != source.rows:
        raise FileError(f"it has {source.rows} rows where {len(removal.ids)} were expected; plan again")
    if not removal.columns:
        return
    names, essential_columns = typed.owner_columns(source.template), source.template.essential_columns()
    for name in removal.columns:
        if name not in names:
            raise FileError(f"it has no column {name!r}; plan again")
        if name in essential_columns:
            raise FileError(f"column {name!r} is its index or geometry, which readers need; protect it")
        if not removal.drop and not source.schema.nullable(name):
            raise FileError(f"column {name!r} is required, so it can't be blanked; protect or drop it")
    if removal.drop and set(names) <= set(removal.columns):
        raise FileError("dropping every column would leave no Parquet file; protect one")


def _hot_template(before: FileTemplate, removal: Removal) -> FileTemplate:
    """The template of the new hot file."""
    template = before
    if removal.drop and removal.columns:
        template = range_index.as_range(before)
        template = template.with_columns(set(template.names) - set(removal.columns))
        if range_index.index_column(before):
            template = range_index.as_column(template)
    return replace(template, settings=template.settings.unsorted_by(removal.columns))


def _usages(
    source: BatchReader, names: Iterable[str], ids: BitMap, taken: BitMap
) -> dict[str, CategoryUsage]:
    return {name: usage for name in names if (usage := categories.find_usage(source, name, ids, taken))}


def _route(
    table: pa.Table,
    ids: Ids,
    removal: Removal,
    hot: VerifiedWriter,
    rows: VerifiedWriter | None,
    cells: VerifiedWriter | None,
) -> None:
    """Write each value of a batch to exactly one of the hot file, the rows part and the cells part."""
    leaving = rowset.isin(ids, removal.rows)
    if rows and leaving.any():
        rows.write(with_ids(column_ops.filter_rows(table, leaving), ids.compress(leaving)))
        table, ids = column_ops.filter_rows(table, ~leaving), ids.compress(~leaving)
    if cells:
        names = [name for name in table.column_names if name in removal.columns]
        leaving = rowset.isin(ids, removal.cells)
        cells.write(with_ids(column_ops.filter_rows(table.select(names), leaving), ids[leaving]))
        if removal.drop:
            table = table.drop_columns(names)
        elif leaving.any():
            columns = [
                column_ops.set_null(table[n], leaving) if n in names else table[n] for n in table.column_names
            ]
            table = pa.Table.from_arrays(columns, schema=table.schema)
    hot.write(table)
