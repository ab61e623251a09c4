"""Converting values to another Arrow type only where none of them changes."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from retention_agent.formats.arrow_types import is_moment, is_number, is_string, promote
from retention_agent.formats.mapped.spelling import spell


class LossyCastError(Exception):
    """A column can't hold some values: those of the type `kind`, or NULLs if that is None."""

    def __init__(self, field: pa.Field, kind: pa.DataType | None) -> None:
        self.field, self.kind = field, kind


def same(one: pa.Array, other: pa.Array) -> bool:
    """Whether two arrays of one type have the same values, counting NaN as equal to itself."""
    if one.equals(other):
        return True
    if types.is_floating(one.type):
        nans = pc.is_nan(one)
        numbers = pc.invert(nans)
        return bool(nans.equals(pc.is_nan(other)) and one.filter(numbers).equals(other.filter(numbers)))
    return bool(one.type.num_fields) and repr(one.to_pylist()) == repr(other.to_pylist())


def cast_exactly(values: pa.Array, kind: pa.DataType, name: str) -> pa.Array | None:
    """The values of column `name` in the type `kind`, or None if that would change one."""
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if is_string(kind) and any(
        test(values.type) for test in (is_number, types.is_boolean, types.is_temporal)
    ):
        return spell(values, name).cast(kind)
    try:
        if is_string(values.type) and (kind.num_fields or types.is_temporal(kind) or types.is_decimal(kind)):
            return _parse(values, kind)
        if not _comparable(values.type, kind):
            return None
        result = _cast(values, kind)
        return result if same(values, _cast(result, values.type)) else None
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return None


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if types.is_integer(values.type) and types.is_floating(kind):
        return values.cast(kind, safe=False)  # Arrow refuses even those large integers that a float holds.
    pair = (values.type, kind)
    if any(map(types.is_decimal, pair)) and any(map(types.is_floating, pair)):
        return values.cast(pa.string()).cast(kind)  # The direct cast rounds. Through text, 0.1 stays 0.1.
    return values.cast(kind)


def _comparable(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether a cast keeps the meaning. Arrow would also turn a count into a time, or local time into UTC."""
    if is_moment(one) and is_moment(other):
        zones = {getattr(kind, "tz", None) for kind in (one, other)}
        return None not in zones or zones <= {None, "UTC", "Etc/UTC", "+00:00"}
    if types.is_temporal(one) or types.is_temporal(other):
        return any(test(one) and test(other) for test in (types.is_time, types.is_duration))
    return True


def _parse(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Times, decimals or JSON. Arrow's parsers refuse to round, but its builders drop unknown keys."""
    if not kind.num_fields:
        return text.cast(kind)
    objects = [None if value is None else json.loads(value) for value in text.to_pylist()]
    result = pa.array(objects, kind)
    kept = result.to_pylist(maps_as_pydicts="strict")
    return result if _without_nulls(kept) == _without_nulls(objects) else None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def promoted(kind: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A type that is meant to hold the values of both, if there is one."""
    if types.is_date(kind) and types.is_timestamp(other):
        return other
    wider = promote(kind, other)
    if wider is None and types.is_timestamp(kind) and types.is_timestamp(other):
        return pa.timestamp(other.unit, kind.tz)
    return wider
