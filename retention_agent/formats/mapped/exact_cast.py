"""Converting values to another Arrow type only where none of them changes."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from retention_agent.formats.arrow_types import is_datetime, is_number, is_string, promote
from retention_agent.formats.mapped.value_text import format_values


class LossyCastError(Exception):
    """The column `field` can't hold some values: those of `dtype`, or NULLs if that is None."""

    def __init__(self, field: pa.Field, dtype: pa.DataType | None) -> None:
        self.field, self.dtype = field, dtype


def same_values(one: pa.Array, other: pa.Array) -> bool:
    """Whether two arrays of one type have the same values, counting NaN as equal to itself."""
    if one.equals(other):
        return True
    if types.is_floating(one.type):
        nans = pc.is_nan(one)
        numbers = pc.invert(nans)
        return bool(nans.equals(pc.is_nan(other)) and one.filter(numbers).equals(other.filter(numbers)))
    return bool(one.type.num_fields) and repr(one.to_pylist()) == repr(other.to_pylist())


def cast_exactly(values: pa.Array, dtype: pa.DataType, name: str) -> pa.Array | None:
    """The values of column `name` in the type `kind`, or None if that would change one."""
    if values.type == dtype:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), dtype)
    if is_string(dtype) and _is_scalar(values.type):
        return format_values(values, name).cast(dtype)
    try:
        if is_string(values.type) and (
            dtype.num_fields or types.is_temporal(dtype) or types.is_decimal(dtype)
        ):
            return _parse(values, dtype)
        if not _comparable(values.type, dtype):
            return None
        result = _cast(values, dtype)
        return result if same_values(values, _cast(result, values.type)) else None
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return None


def _is_scalar(dtype: pa.DataType) -> bool:
    return is_number(dtype) or types.is_boolean(dtype) or types.is_temporal(dtype)


def _cast(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    if types.is_integer(values.type) and types.is_floating(dtype):
        return values.cast(dtype, safe=False)  # Arrow refuses even large integers that a float holds.
    pair = (values.type, dtype)
    if any(map(types.is_decimal, pair)) and any(map(types.is_floating, pair)):
        return values.cast(pa.string()).cast(dtype)  # The direct cast rounds. Through text, 0.1 stays 0.1.
    return values.cast(dtype)


def _comparable(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether a cast keeps the meaning. Arrow would also turn a count into a time, or local time into UTC."""
    if is_datetime(one) and is_datetime(other):
        zones = {getattr(dtype, "tz", None) for dtype in (one, other)}
        return None not in zones or zones <= {None, "UTC", "Etc/UTC", "+00:00"}
    if types.is_temporal(one) or types.is_temporal(other):
        return any(test(one) and test(other) for test in (types.is_time, types.is_duration))
    return True


def _parse(text: pa.Array, dtype: pa.DataType) -> pa.Array | None:
    """Parse times, decimals or JSON, or return None if the type would drop a key. Arrow refuses to round."""
    if not dtype.num_fields:
        return text.cast(dtype)
    objects = [None if value is None else json.loads(value) for value in text.to_pylist()]
    result = pa.array(objects, dtype)
    kept = result.to_pylist(maps_as_pydicts="strict")
    return result if _without_nulls(kept) == _without_nulls(objects) else None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def wider_type(dtype: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A type that is meant to hold the values of both, if there is one."""
    if types.is_date(dtype) and types.is_timestamp(other):
        return other
    wider = promote(dtype, other)
    if wider is None and types.is_timestamp(dtype) and types.is_timestamp(other):
        return pa.timestamp(other.unit, dtype.tz)
    return wider
