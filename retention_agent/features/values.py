"""Reads an Arrow column as numbers or as coded text, whichever type its file format gave it."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from blake3 import blake3

from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.formats.arrays import to_mask, to_numpy

Column: TypeAlias = pa.Array | pa.ChunkedArray
ValueKind = Literal["number", "boolean", "time", "text"]

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_BOOLEAN = r"^(true|false)$"
_TIME = r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"
_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400.0
_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())


@dataclass(frozen=True)
class EncodedText:
    """A dictionary-encoded column."""

    codes: Ints
    """Each row's position in `distinct`; -1 for NULL or an empty string, which CSV can't tell apart."""
    distinct: pa.Array

    def per_row(self, values: Floats, missing: float) -> Floats:
        """Expand one value for each distinct string into one for each row."""
        return np.append(values, missing)[self.codes]

    def digest(self) -> str:
        return blake3(self.codes.tobytes() + repr(self.distinct.to_pylist()).encode()).hexdigest(8)


def infer_kind(column: Column) -> ValueKind | None:
    """The kind of value that a column holds, or None if no model can use it.

    Text that spells numbers, booleans or dates counts as that kind.
    """
    arrow_type = _value_type(column)
    if pa.types.is_boolean(arrow_type):
        return "boolean"
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
        return "number"
    if pa.types.is_date(arrow_type) or pa.types.is_timestamp(arrow_type):
        return "time"
    if pa.types.is_time(arrow_type) or pa.types.is_duration(arrow_type):
        return "number"
    if not _is_text(arrow_type):
        return None
    encoded = encode_text(column)
    used = np.unique(encoded.codes[encoded.codes >= 0])
    numeric = _matches(encoded.distinct, _NUMBER)[used]
    # A few markers such as `?` among many different numbers are missing values, not categories.
    if numeric.all() or (numeric.sum() > 20 and numeric.mean() > 0.9):
        return "number"
    if _matches(encoded.distinct, _BOOLEAN)[used].all():
        return "boolean"
    return "time" if _matches(encoded.distinct, _TIME)[used].all() else "text"


def to_numbers(column: Column) -> Floats:
    """The column as float64, with NaN for what is missing or no number. Times are days since 1970."""
    arrow_type = _value_type(column)
    if _is_text(arrow_type):
        encoded = encode_text(column)
        return encoded.per_row(_parse_numbers(encoded.distinct), np.nan)
    if infer_kind(column) is None:
        return np.full(len(column), np.nan)
    column = column.cast(arrow_type)
    if pa.types.is_date(arrow_type):
        return to_numbers(column.cast(pa.timestamp("s")))
    if pa.types.is_temporal(arrow_type):
        ticks = to_numbers(column.cast(pa.int32() if arrow_type.bit_width == 32 else pa.int64()))
        seconds = ticks / _TICKS_PER_SECOND[arrow_type.unit]
        return seconds / _SECONDS_PER_DAY if pa.types.is_timestamp(arrow_type) else seconds
    if pa.types.is_decimal(arrow_type):
        # Through text, so that 0.1 is the same double as in a CSV file.
        column = column.cast(pa.string())
    return _to_numpy(column.cast(pa.float64(), safe=False), np.nan)


def encode_text(column: Column) -> EncodedText:
    """Dictionary-encode the column as text. Nested values and bytes that are not UTF-8 are all missing."""
    if not _is_text(_value_type(column)) and infer_kind(column) is None:
        column = pa.nulls(len(column))
    text = column.cast(_value_type(column))
    try:
        text = text.cast(pa.large_string())
    except pa.ArrowInvalid:  # bytes that are not text
        text = pa.nulls(len(column), pa.large_string())
    encoded = _combine_chunks(text).dictionary_encode()
    codes = _to_numpy(encoded.indices, -1)
    codes[np.isin(codes, np.flatnonzero(byte_lengths(encoded.dictionary) == 0))] = -1
    return EncodedText(codes, encoded.dictionary)


def byte_lengths(text: Column) -> Ints:
    """The length of each value in bytes; 0 for NULL."""
    return _to_numpy(pc.binary_length(text).cast(pa.int64()), 0)


def stable_hash(text: str) -> str:
    """A 64-bit hash in hex, the same in every process. The ledger stores it in place of a row's text."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def is_string(column: Column) -> bool:
    """Whether the column holds strings, dictionary-encoded or not. Bytes don't count."""
    return _value_type(column) in _STRING_TYPES


def _value_type(column: Column) -> pa.DataType:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def _is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (*_STRING_TYPES, pa.binary(), pa.large_binary())


def _combine_chunks(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def _to_numpy(column: Column, missing: float) -> np.ndarray:
    """Copy a column of numbers into a NumPy array, with `missing` for NULL."""
    array = _combine_chunks(column)
    if array.null_count == len(array):
        return np.full(len(array), missing)
    values = to_numpy(array)
    return (
        np.where(to_mask(array.is_null()), values.dtype.type(missing), values)
        if array.null_count
        else values.copy()
    )


def _filter_matches(text: pa.Array, pattern: str) -> tuple[Mask, pa.Array]:
    """Which strings match once trimmed, and those trimmed strings."""
    trimmed = pc.utf8_trim_whitespace(text)
    flags = pc.match_substring_regex(trimmed, pattern, ignore_case=True)
    return to_mask(flags), trimmed.filter(flags)


def _matches(text: pa.Array, pattern: str) -> Mask:
    return _filter_matches(text, pattern)[0]


def _parse_numbers(text: pa.Array) -> Floats:
    values = np.full(len(text), np.nan)
    rows, matched = _filter_matches(text, _NUMBER)
    values[rows] = to_numbers(matched.cast(pa.float64()))
    rows, matched = _filter_matches(text, _BOOLEAN)
    values[rows] = _matches(matched, "true")
    rows, matched = _filter_matches(text, _TIME)
    values[rows] = [_parse_days(time) for time in matched.to_pylist()]
    return values


def _parse_days(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:  # such as 31 February
        return np.nan
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / _SECONDS_PER_DAY
