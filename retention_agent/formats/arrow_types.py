"""Tests and conversions of Arrow data types."""

import pyarrow as pa
from pyarrow import types


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def is_moment(kind: pa.DataType) -> bool:
    return bool(types.is_date(kind) or types.is_timestamp(kind))


def child_fields(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(index) for index in range(kind.num_fields)]


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without dictionary or view encoding, which not every Arrow function takes."""
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(kind) else kind


def promote(*pair: pa.DataType) -> pa.DataType | None:
    """The type that Arrow's permissive promotion gives for two types, or None if it has none."""
    try:
        schemas = [pa.schema([("value", kind)]) for kind in pair]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
