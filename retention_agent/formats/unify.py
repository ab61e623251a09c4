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
    is_moment,
    is_number,
    is_string,
    plain_type,
    promote,
)


def require_distinct(names: Iterable[str]) -> None:
    """Policies and SQL ignore letter case, so they could read or take the wrong one of two such names."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise FileError(f"its `{first}` and `{name}` differ only in letter case; rename one")


def require_distinct_fields(fields: Sequence[pa.Field]) -> None:
    """The same at every depth."""
    require_distinct(field.name for field in fields)
    for field in fields:
        if field.type.num_fields:
            require_distinct_fields(child_fields(field.type))


def unified_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column, in order of first sight. Letter case does not tell columns apart, as in SQL."""
    columns: dict[str, tuple[str, list[pa.DataType]]] = {}
    for schema in schemas:
        for name, kind in zip(schema.names, schema.types, strict=True):
            _, seen = columns.setdefault(name.lower(), (name, []))
            if kind not in seen:
                seen.append(kind)
    return pa.schema([(name, reduce(_common, map(_plain, seen))) for name, seen in columns.values()])


def conform(data: pa.RecordBatch | pa.Table, schema: pa.Schema) -> pa.Table:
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


def _plain(kind: pa.DataType) -> pa.DataType:
    """The type of the values, whatever their representation."""
    kind = plain_type(kind)
    return pa.string() if is_string(kind) else pa.binary() if types.is_large_binary(kind) else kind


def _common(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    pair = (one, other)
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    if all(map(is_number, pair)):
        return _common_number(one, other)
    if all(map(is_moment, pair)):
        # Microseconds hold every date; nanoseconds end in 2262.
        zones = {getattr(kind, "tz", None) for kind in pair} - {None}
        return pa.timestamp("us", "UTC" if len(zones) > 1 else next(iter(zones), None))
    return pa.string() if (promoted := promote(one, other)) is None else promoted


def _common_number(*pair: pa.DataType) -> pa.DataType:
    if any(map(types.is_floating, pair)):
        return pa.float64()
    if all(map(types.is_unsigned_integer, pair)):
        return pa.uint64()
    if all(map(types.is_integer, pair)) and pa.uint64() not in pair:
        return pa.int64()
    scale = max(getattr(kind, "scale", 0) for kind in pair)
    whole = max(kind.precision - kind.scale if types.is_decimal(kind) else 20 for kind in pair)
    return pa.decimal128(whole + scale, scale) if whole + scale <= 38 else pa.float64()


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if types.is_dictionary(column.type):
        return _cast(column.cast(column.type.value_type), kind)
    if types.is_timestamp(kind) and is_moment(column.type):
        return pc.cast(column, options=pc.CastOptions(kind, allow_time_truncate=True))
    if types.is_floating(kind):
        return column.cast(kind, safe=False)
    return _as_text(column) if types.is_string(kind) else column.cast(kind)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        # Arrow has no text for nested values, nor for bytes that are not UTF-8.
        values = column.to_pylist()
        return pa.array([None if value is None else _spell(value) for value in values], pa.string())


def _spell(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, default=_spell, ensure_ascii=False)
    return str(value)
