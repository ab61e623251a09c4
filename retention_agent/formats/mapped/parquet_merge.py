"""Merging mapped pieces into a Parquet file."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Mask, from_numpy, single, to_mask
from retention_agent.formats.arrow_types import is_moment, plain_type
from retention_agent.formats.base import MISMATCH, MappedPart
from retention_agent.formats.idmap import Ids
from retention_agent.formats.mapped import parquet_values
from retention_agent.formats.mapped.casting import LossyCastError, cast_exactly, promoted, same
from retention_agent.formats.mapped.columns import folded
from retention_agent.formats.mapped.cursors import RowStream, locate, orphans, steps
from retention_agent.formats.mapped.parquet_plan import ParquetMergePlan, plan_parquet
from retention_agent.formats.mapped.parquet_writing import row_groups, write
from retention_agent.formats.parquet import typed
from retention_agent.formats.parquet.reader import open_parquet
from retention_agent.formats.row_batches import Batch, ascending, numbered


def merge_parquet(hot: Path | None, ids: BitMap, pieces: Sequence[MappedPart], out: Path) -> None:
    """Write with the hot file's types, and start again with a wider column whenever a value needs one."""
    plan = plan_parquet(hot, pieces)
    streams = [RowStream(read, piece.ids) for read, piece in zip(plan.reads, pieces, strict=True)]
    cells = {number for number, piece in enumerate(pieces) if piece.kind == "cells"}
    fields = dict(plan.fields)
    tried = {key: [plain_type(field.type)] for key, field in fields.items()}

    def groups() -> Iterator[pa.Table]:
        found = steps(numbered(plan.base.read(), ids), streams, out.parent)
        tables = (_assemble(step, cells, fields, keep_orphans=hot is None) for step in found)
        return row_groups(filter(None, tables), plan.base)

    while True:
        try:
            write(groups(), plan, pa.schema(fields.values()), out)
            break
        except LossyCastError as misfit:
            key = misfit.field.name.lower()
            fields[key] = _widened(misfit, plan, tried[key])
    _verify(out, groups())


def _widened(misfit: LossyCastError, plan: ParquetMergePlan, tried: list[pa.DataType]) -> pa.Field:
    field, kind = misfit.field, misfit.kind
    if kind is None:
        return field.with_nullable(True)
    if pa.types.is_dictionary(kind):
        return field.with_type(kind)
    now = plain_type(field.type)
    wider = promoted(now, kind)
    # A coarser unit of time has the wider range. The type of a column of NULLs is only its writer's guess.
    if (wider is None or wider in tried) and (
        (is_moment(now) and is_moment(kind) and getattr(now, "tz", None) == getattr(kind, "tz", None))
        or not plan.base.has_values(field.name)
    ):
        wider = kind
    if wider is None or wider in tried:
        raise FileError(
            f"no type holds both its own values of column {field.name!r}, which are {tried[0]}, and the "
            "archived ones; give the column its old type"
        )
    tried.append(wider)
    return field.with_type(wider)


def _fitted(values: pa.Array, field: pa.Field) -> pa.Array:
    result = cast_exactly(values, plain_type(field.type), field.name)
    if result is None:
        raise LossyCastError(field, values.type)
    return result


def _assemble(
    found: dict[int, Batch], cells: set[int], fields: dict[str, pa.Field], keep_orphans: bool
) -> pa.Table | None:
    """The output's rows for one range of ids, in plain types."""
    rows: list[tuple[Ids, dict[str, pa.ChunkedArray]]] = []
    donors: list[tuple[Ids, dict[str, pa.ChunkedArray]]] = []
    for number, (ids, table) in found.items():
        columns = dict(zip(folded(table.column_names), table.columns, strict=True))
        (donors if number in cells else rows).append((ids, columns))
    if keep_orphans:
        masks = list(orphans([ids for ids, _ in rows], [ids for ids, _ in donors]))
        rows += [(ids[new], {}) for (ids, _), new in zip(donors, masks, strict=True)]
    ids, order = ascending([ids for ids, _ in rows])
    if not len(ids):
        return None
    located = [(*locate(ids, wanted), columns) for wanted, columns in donors]
    result = []
    for key, field in fields.items():
        arrays = [
            _fitted(single(columns[key]) if key in columns else pa.nulls(len(own)), field)
            for own, columns in rows
        ]
        values = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays).take(from_numpy(order))
        offers = [(present, places, columns[key]) for present, places, columns in located if key in columns]
        if offers and values.null_count:
            values = _filled(values, field, offers)
        if values.null_count and not field.nullable:
            raise LossyCastError(field, None)
        result.append(values)
    return pa.Table.from_arrays(result, [field.name for field in fields.values()])


def _filled(values: pa.Array, field: pa.Field, offers: list[tuple[Mask, Ids, pa.ChunkedArray]]) -> pa.Array:
    """Each NULL replaced by the first value on offer. An offer is `locate`'s result and the cells."""
    arrays, size = [values], len(values)
    picks, empty = np.arange(size), to_mask(values.is_null()).copy()
    for present, places, column in offers:
        cells = single(column)
        used = empty[places] & to_mask(cells.is_valid())[present]
        arrays.append(_fitted(cells.take(from_numpy(np.flatnonzero(present)[used])), field))
        picks[places[used]], empty[places[used]] = size + np.arange(len(arrays[-1])), False
        size += len(arrays[-1])
    return pa.concat_arrays(arrays).take(from_numpy(picks))


def _verify(path: Path, groups: Iterator[pa.Table]) -> None:
    """Compare the file with the row groups that it was written from, a column at a time."""
    with open_parquet(path) as source:
        reader = typed.open_file(source, source.outline, parquet_values.int96_unit(source))
        for number, table in zip_longest(range(len(source.group_rows)), groups):
            if number is None or table is None or len(table) != source.group_rows[number]:
                raise FileError(MISMATCH)
            for name, meant in zip(table.column_names, table.columns, strict=True):
                leaves = source.schema.leaf_numbers([name])
                found = single(reader.read_row_group(number, leaves, use_threads=False).column(0))
                found = cast_exactly(found.cast(plain_type(found.type)), meant.type, name)
                if found is None or not same(single(meant), found):
                    raise FileError(f"column {name!r} did not read back as it was written")
