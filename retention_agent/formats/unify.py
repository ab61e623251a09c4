"""One schema for scoring files whose schemas and formats differ. The files keep their own."""

import json
from collections.abc import Iterable, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from retention_agent.errors import FileError
from retention_agent.formats.arrow_types import (
    child_fields,
    is_datetime,
    is_number,
    is_string,
    plain_type,
    promote,
)


def require_distinct_names(names: Iterable[str]) -> None:
    """Refuse names that differ only in letter case: policies and SQL could read or take the wrong one."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise FileError(f"its `{first}` and `{name}` differ only in letter case; rename one")


def require_distinct_fields(fields: Sequence[pa.Field]) -> None:
    """Refuse fields, at any depth, whose names differ only in letter case."""
    require_distinct_names(field.name for field in fields)
    for field in fields:
        if field.type.num_fields:
            require_distinct_fields(child_fields(field.type))


def unified_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """A schema with every column, in order of first appearance. As in SQL, letter case is ignored."""
    columns: dict[str, tuple[str, list[pa.DataType]]] = {}
    for schema in schemas:
        for name, dtype in zip(schema.names, schema.types, strict=True):
            _, seen = columns.setdefault(name.lower(), (name, []))
            if dtype not in seen:
                seen.append(dtype)
    return pa.schema(
        [(name, reduce(_common_type, map(_value_type, seen))) for name, seen in columns.values()]
    )


def conform_to_schema(data: pa.RecordBatch | pa.Table, schema: pa.Schema) -> pa.Table:
    """The rows of `data` in the columns and types of `schema`, NULL where it lacks a column."""
    table = pa.Table.from_batches([data]) if isinstance(data, pa.RecordBatch) else data
    if not len(schema):
        return table.select([])
    numbered = list(enumerate(table.schema.names))[::-1]
    exact = {name: index for index, name in numbered}
    folded = {name.lower(): index for index, name in numbered}
    columns = []
    for field in schema:
        index = exact.get(field.name, folded.get(field.name.lower()))
        absent = index is None
        columns.append(pa.nulls(len(table), field.type) if absent else _cast(table[index], field.type))
    return pa.Table.from_arrays(columns, schema=schema)


def _value_type(dtype: pa.DataType) -> pa.DataType:
    """The type of the values, whatever their representation."""
    dtype = plain_type(dtype)
    return pa.string() if is_string(dtype) else pa.binary() if types.is_large_binary(dtype) else dtype


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type for the values of both types, which is string if no other holds them."""
    pair = (one, other)
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    if all(map(is_number, pair)):
        return _common_number_type(one, other)
    if all(map(is_datetime, pair)):
        # Microseconds hold every date; nanoseconds end in 2262.
        zones = {getattr(dtype, "tz", None) for dtype in pair} - {None}
        return pa.timestamp("us", "UTC" if len(zones) > 1 else next(iter(zones), None))
    return pa.string() if (promoted := promote(one, other)) is None else promoted


def _common_number_type(*pair: pa.DataType) -> pa.DataType:
    if any(map(types.is_floating, pair)):
        return pa.float64()
    if all(map(types.is_unsigned_integer, pair)):
        return pa.uint64()
    if all(map(types.is_integer, pair)) and pa.uint64() not in pair:
        return pa.int64()
    scale = max(getattr(dtype, "scale", 0) for dtype in pair)
    integer_digits = max(dtype.precision - dtype.scale if types.is_decimal(dtype) else 20 for dtype in pair)
    return pa.decimal128(integer_digits + scale, scale) if integer_digits + scale <= 38 else pa.float64()


def _cast(column: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray | pa.Array:
    if column.type == dtype:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), dtype)
    if types.is_dictionary(column.type):
        return _cast(column.cast(column.type.value_type), dtype)
    if types.is_timestamp(dtype) and is_datetime(column.type):
        return pc.cast(column, options=pc.CastOptions(dtype, allow_time_truncate=True))
    if types.is_floating(dtype):
        return column.cast(dtype, safe=False)
    return _as_text(column) if types.is_string(dtype) else column.cast(dtype)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        # Arrow has no text for nested values, nor for bytes that are not UTF-8.
        values = column.to_pylist()
        return pa.array([None if value is None else _format_value(value) for value in values], pa.string())


def _format_value(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, default=_format_value, ensure_ascii=False)
    return str(value)
