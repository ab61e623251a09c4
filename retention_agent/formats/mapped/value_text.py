"""Formatting typed values as text, and converting text so that another file reads the same values."""

import json
import math
import re
from collections.abc import Sequence
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from retention_agent.errors import FileError
from retention_agent.formats.base import Column, Layout
from retention_agent.formats.mapped.record_fields import quote
from retention_agent.formats.text import numerals
from retention_agent.formats.text.records import dialect_of
from retention_agent.formats.text.type_inference import split_spelling

NUMBER_KINDS, TIME_KINDS = ("integer", "number"), ("date", "timestamp")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NOT_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}
_json_string = json.JSONEncoder(ensure_ascii=False).encode


def format_values(values: pa.Array, name: str) -> pa.Array:
    """Typed values as strings: numbers with a point, times in ISO 8601, nested values as JSON."""
    dtype = values.type
    if isinstance(dtype, pa.UuidType):
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
    if dtype.num_fields:
        return pa.array([_json(value, name) if value.is_valid else None for value in values], pa.string())
    if isinstance(dtype, pa.Bool8Type):
        values = values.storage.cast(pa.bool_())
    elif isinstance(dtype, pa.BaseExtensionType):
        return format_values(values.storage, name)
    elif types.is_float16(dtype):
        values = values.cast(pa.float32())
    if types.is_duration(dtype):
        return pc.binary_join_element_wise(values.cast(pa.string()), dtype.unit, "")
    try:
        text = values.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise FileError(f"its archived column {name!r} has values that text can't hold") from None
    if types.is_timestamp(dtype) or types.is_time(dtype):
        return pc.replace_substring_regex(text, r"\.0+($|[-+Z])", r"\1")
    return text


def _json(value: pa.Scalar, name: str) -> str:
    if not value.is_valid:
        return "null"
    dtype = value.type
    if types.is_struct(dtype):
        return "{" + ",".join(f"{_json_string(k)}:{_json(v, name)}" for k, v in value.items()) + "}"
    if dtype.num_fields:
        return "[" + ",".join(_json(item, name) for item in value.values) + "]"
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_boolean(dtype):
        return json.dumps(value.as_py())
    text = format_values(pa.repeat(value, 1), name)[0].as_py()
    return str(text) if types.is_decimal(dtype) else _json_string(text)


def decimal_mark(column: Column) -> str | None:
    """`point` or `comma`, or None for a column that shows neither."""
    if column.kind not in NUMBER_KINDS or not column.spelling:
        return None
    return "comma" if column.spelling == "comma" else "point"


def spellings_conflict(old: Column, new: Column) -> bool:
    """Whether text from the column `old` would be read as other values, or as none, in `new`."""
    if old.kind in TIME_KINDS and new.kind in TIME_KINDS:
        return split_spelling(old)[0] not in ("ymd", split_spelling(new)[0])
    marks = decimal_mark(old), decimal_mark(new)
    return None not in marks and marks[0] != marks[1]


def as_fields(text: pa.Array, old: Column, new: Column, layout: Layout) -> Sequence[str | None]:
    """The text of the column `old` as fields of the column `new` in a file of this layout."""
    in_json = layout.format == "jsonl"
    if old.kind in NUMBER_KINDS and (spellings_conflict(old, new) or (in_json and new.kind != "text")):
        text = numerals.normalize(text, decimal_mark(old) or "point")
        if decimal_mark(new) == "comma":
            # A survey takes 1e-7, with no mark at all, for a number with a point.
            text = pc.replace_substring_regex(text, r"^(-?[0-9]+)([eE])", r"\1.0\2")
            text = pc.replace_substring(text, ".", ",")
    if (old.kind, new.kind) == ("timestamp", "date"):
        text = pc.replace_substring_regex(text, " 00:00:00$", "")
    values = text.to_pylist()
    if in_json:
        return [None if value is None else _json_field(value, old, new) for value in values]
    delimiter = dialect_of(layout).delimiter
    return [None if value is None else quote(value, delimiter) for value in values]


def _json_field(text: str, old: Column, new: Column) -> str:
    if old.kind == "other":
        return text
    if new.kind != "text" and old.kind == "boolean":
        return text.lower()
    if new.kind != "text" and old.kind in NUMBER_KINDS and not _JSON_NUMBER.fullmatch(text):
        return str(Decimal(text)) if math.isfinite(float(text)) else _NOT_FINITE[str(float(text))]
    numeric = new.kind in NUMBER_KINDS or (old.kind in NUMBER_KINDS and new.kind != "text")
    return text if numeric and _JSON_NUMBER.fullmatch(text) else _json_string(text)
