"""Tests and conversions of Arrow data types."""

import pyarrow as pa
from pyarrow import types


def is_string(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def is_number(dtype: pa.DataType) -> bool:
    return bool(types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype))


def is_datetime(dtype: pa.DataType) -> bool:
    return bool(types.is_date(dtype) or types.is_timestamp(dtype))


def child_fields(dtype: pa.DataType) -> list[pa.Field]:
    return [dtype.field(index) for index in range(dtype.num_fields)]


def plain_type(dtype: pa.DataType) -> pa.DataType:
    """The type without dictionary or view encoding, which not every Arrow function takes."""
    if types.is_dictionary(dtype):
        return plain_type(dtype.value_type)
    if types.is_string_view(dtype):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(dtype) else dtype


def promote(*pair: pa.DataType) -> pa.DataType | None:
    """The type that Arrow's permissive promotion gives for two types, or None if it has none."""
    try:
        schemas = [pa.schema([("value", dtype)]) for dtype in pair]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
