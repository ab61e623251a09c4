"""Merging mapped parts into a Parquet file."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Mask, from_numpy, to_array, to_mask
from retention_agent.formats.arrow_types import is_datetime, plain_type
from retention_agent.formats.base import READ_BACK_MISMATCH, MappedPart
from retention_agent.formats.idmap import Ids
from retention_agent.formats.mapped import parquet_reader
from retention_agent.formats.mapped.aligned_streams import RowStream, aligned_batches, locate, orphan_masks
from retention_agent.formats.mapped.column_order import fold_names
from retention_agent.formats.mapped.exact_cast import LossyCastError, cast_exactly, same_values, wider_type
from retention_agent.formats.mapped.parquet_plan import ParquetMergePlan, plan_parquet
from retention_agent.formats.mapped.parquet_writer import row_groups, write_row_groups
from retention_agent.formats.parquet import typed
from retention_agent.formats.parquet.reader import open_parquet
from retention_agent.formats.row_batches import Batch, sort_ids, with_row_ids


def merge_parquet(hot: Path | None, ids: BitMap, parts: Sequence[MappedPart], out: Path) -> None:
    """Write the merged file in the hot file's types, starting again if a value needs a wider column."""
    plan = plan_parquet(hot, parts)
    streams = [RowStream(read, part.ids) for read, part in zip(plan.reads, parts, strict=True)]
    cells = {number for number, part in enumerate(parts) if part.kind == "cells"}
    fields = dict(plan.fields)
    tried = {key: [plain_type(field.type)] for key, field in fields.items()}

    def groups() -> Iterator[pa.Table]:
        batches = aligned_batches(with_row_ids(plan.base.read(), ids), streams, out.parent)
        tables = (_assemble(step, cells, fields, keep_orphans=hot is None) for step in batches)
        return row_groups(filter(None, tables), plan.base)

    while True:
        try:
            write_row_groups(groups(), plan, pa.schema(fields.values()), out)
            break
        except LossyCastError as error:
            key = error.field.name.lower()
            fields[key] = _widen_field(error, plan, tried[key])
    _verify(out, groups())


def _widen_field(error: LossyCastError, plan: ParquetMergePlan, tried: list[pa.DataType]) -> pa.Field:
    """The next wider field to try after a failed cast. Raises `FileError` if there is none."""
    field, dtype = error.field, error.dtype
    if dtype is None:
        return field.with_nullable(True)
    if pa.types.is_dictionary(dtype):
        return field.with_type(dtype)
    current = plain_type(field.type)
    wider = wider_type(current, dtype)
    # A coarser unit of time has the wider range. The type of a column of NULLs is only its writer's guess.
    zones = {getattr(one, "tz", None) for one in (current, dtype)}
    same_zone = is_datetime(current) and is_datetime(dtype) and len(zones) == 1
    if (wider is None or wider in tried) and (same_zone or not plan.base.has_values(field.name)):
        wider = dtype
    if wider is None or wider in tried:
        raise FileError(
            f"no type holds both its own values of column {field.name!r}, which are {tried[0]}, and the "
            "archived ones; give the column its old type"
        )
    tried.append(wider)
    return field.with_type(wider)


def _cast_to_field(values: pa.Array, field: pa.Field) -> pa.Array:
    result = cast_exactly(values, plain_type(field.type), field.name)
    if result is None:
        raise LossyCastError(field, values.type)
    return result


def _assemble(
    batches: dict[int, Batch], cells: set[int], fields: dict[str, pa.Field], keep_orphans: bool
) -> pa.Table | None:
    """The output's rows for one range of ids, in plain types."""
    rows: list[tuple[Ids, dict[str, pa.ChunkedArray]]] = []
    cell_batches: list[tuple[Ids, dict[str, pa.ChunkedArray]]] = []
    for number, (ids, table) in batches.items():
        columns = dict(zip(fold_names(table.column_names), table.columns, strict=True))
        (cell_batches if number in cells else rows).append((ids, columns))
    if keep_orphans:
        masks = list(orphan_masks([ids for ids, _ in rows], [ids for ids, _ in cell_batches]))
        rows += [(ids[new], {}) for (ids, _), new in zip(cell_batches, masks, strict=True)]
    ids, order = sort_ids([ids for ids, _ in rows])
    if not len(ids):
        return None
    located = [(*locate(ids, wanted), columns) for wanted, columns in cell_batches]
    result = []
    for key, field in fields.items():
        arrays = [
            _cast_to_field(to_array(columns[key]) if key in columns else pa.nulls(len(own)), field)
            for own, columns in rows
        ]
        values = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays).take(from_numpy(order))
        sources = [
            (present, positions, columns[key]) for present, positions, columns in located if key in columns
        ]
        if sources and values.null_count:
            values = _fill_nulls(values, field, sources)
        if values.null_count and not field.nullable:
            raise LossyCastError(field, None)
        result.append(values)
    return pa.Table.from_arrays(result, [field.name for field in fields.values()])


def _fill_nulls(
    values: pa.Array, field: pa.Field, sources: list[tuple[Mask, Ids, pa.ChunkedArray]]
) -> pa.Array:
    """Replace each NULL by the first archived cell for it. A source is `locate`'s result and the cells."""
    arrays, size = [values], len(values)
    indices, empty = np.arange(size), to_mask(values.is_null()).copy()
    for present, positions, column in sources:
        cells = to_array(column)
        used = empty[positions] & to_mask(cells.is_valid())[present]
        arrays.append(_cast_to_field(cells.take(from_numpy(np.flatnonzero(present)[used])), field))
        indices[positions[used]], empty[positions[used]] = size + np.arange(len(arrays[-1])), False
        size += len(arrays[-1])
    return pa.concat_arrays(arrays).take(from_numpy(indices))


def _verify(path: Path, groups: Iterator[pa.Table]) -> None:
    """Compare the file with the row groups that it was written from, a column at a time."""
    with open_parquet(path) as source:
        reader = typed.open_file(source, source.bare_template, parquet_reader.int96_unit(source))
        for number, table in zip_longest(range(len(source.group_rows)), groups):
            if number is None or table is None or len(table) != source.group_rows[number]:
                raise FileError(READ_BACK_MISMATCH)
            for name, expected in zip(table.column_names, table.columns, strict=True):
                leaves = source.schema.leaf_numbers([name])
                actual = to_array(reader.read_row_group(number, leaves, use_threads=False).column(0))
                actual = cast_exactly(actual.cast(plain_type(actual.type)), expected.type, name)
                if actual is None or not same_values(to_array(expected), actual):
                    raise FileError(f"column {name!r} did not read back as it was written")
