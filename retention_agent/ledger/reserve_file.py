"""The stored reserve: one Parquet file of row ids and, unless the policy deletes, the rows' values."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.arrow_types import is_string, plain_type
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.unify import conform_to_schema, unified_schema
from retention_agent.ledger.lineage import Part
from retention_agent.ledger.tiers import Tiers

LINEAGE = "__lineage"
COPIED = "__copied"
UNREAD = pa.list_(pa.bool_())
"""The type of a column whose values are left out. As plain NULLs it would pass for an empty input."""
_LONGEST_TEXT = 4096


def model_view(table: pa.Table) -> pa.Table:
    """The values as models read them: no structs, maps or bytes, and only the start of a long text."""
    for index in reversed(range(table.num_columns)):
        column = table.column(index)
        dtype = _model_type(plain_type(column.type))
        if dtype is None or pa.types.is_null(dtype):
            column = pa.nulls(len(table), UNREAD if dtype is None else dtype)
        else:
            column = column.cast(dtype, safe=False)
        if is_string(column.type) and (pc.max(pc.binary_length(column)).as_py() or 0) > _LONGEST_TEXT:
            column = pc.utf8_slice_codeunits(column, 0, _LONGEST_TEXT)
        table = table.set_column(index, table.field(index).name, column)
    return table


def _model_type(dtype: pa.DataType) -> pa.DataType | None:
    """The type in which models get such values: a list is one of floats, integers or strings."""
    types = pa.types
    if types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype):
        items = dtype.value_type
        if types.is_floating(items) or types.is_integer(items):
            return pa.list_(pa.float32() if types.is_floating(items) else pa.int64())
        if types.is_null(items):
            return items
        return pa.list_(pa.string()) if is_string(items) else None
    is_bytes = dtype in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(
        dtype
    )
    return None if is_bytes or types.is_nested(dtype) or isinstance(dtype, pa.BaseExtensionType) else dtype


def reserve_rows(lineage: str, ids: np.ndarray, values: pa.Table | None) -> pa.Table:
    columns = {
        LINEAGE: pa.repeat(lineage, len(ids)),
        ROW_ID: ids,
        COPIED: pa.repeat(values is not None, len(ids)),
    }
    return pa.table(columns | dict(zip(values.column_names, values.columns, strict=True) if values else ()))


def read_guard_file(tiers: Tiers, part: Part) -> bytes:
    """The reserve or the baseline, checked."""
    try:
        data = b"".join(tiers.chunks(part))
        tiers.check(part, [data])
        return data
    except FileError as error:
        raise type(error)(f"the guard's record can't be read: {error}; `repair` starts it afresh") from None


def load_reserve(tiers: Tiers, part: Part | None) -> pa.Table:
    if part is None:
        return reserve_rows("", np.empty(0, np.int64), None)
    return pq.ParquetFile(pa.BufferReader(read_guard_file(tiers, part))).read()


def dump_reserve(tables: Iterable[pa.Table]) -> bytes:
    tables = list(tables)
    schema = unified_schema(table.schema for table in tables)
    whole = pa.concat_tables(conform_to_schema(table, schema) for table in tables)
    # A column's name may be a key that only deleted lines of JSON had.
    empty = (name for name in whole.column_names if whole[name].null_count == len(whole))
    whole = whole.drop_columns([name for name in empty if name not in (LINEAGE, ROW_ID, COPIED)])
    sink = pa.BufferOutputStream()
    pq.write_table(whole.sort_by([(LINEAGE, "ascending"), (ROW_ID, "ascending")]), sink, compression="zstd")
    return bytes(sink.getvalue())


def by_lineage(reserve: pa.Table) -> dict[str, pa.Table]:
    runs = pc.run_end_encode(reserve[LINEAGE].combine_chunks())
    ends = runs.run_ends.to_pylist()
    return {
        lineage: reserve.slice(start, end - start)
        for lineage, start, end in zip(runs.values.to_pylist(), [0, *ends], ends, strict=False)
    }


def filter_reserve(reserve: pa.Table, rows: Mapping[str, BitMap]) -> pa.Table:
    wanted = [
        rowset.isin(table[ROW_ID].to_numpy(), rows.get(lineage, BitMap()))
        for lineage, table in by_lineage(reserve).items()
    ]
    return reserve.filter(np.concatenate(wanted)) if wanted else reserve
