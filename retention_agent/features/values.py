"""An Arrow column as plain numbers or words, whichever type its file format gave it."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from blake3 import blake3

from retention_agent.features.matrix import Floats, Ints, Mask

Column: TypeAlias = pa.Array | pa.ChunkedArray
Reading = Literal["number", "boolean", "time", "text"]

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_BOOLEAN = r"^(true|false)$"
_TIME = r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"
_TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAY = 86_400.0


@dataclass(frozen=True)
class Words:
    """Each row's position in `distinct`; -1 for NULL or an empty string, which CSV can't tell apart."""

    codes: Ints
    distinct: pa.Array

    def spread(self, values: Floats, missing: float) -> Floats:
        """One value for each distinct word -> one for each row."""
        return np.append(values, missing)[self.codes]

    def digest(self) -> str:
        return blake3(self.codes.tobytes() + repr(self.distinct.to_pylist()).encode()).hexdigest(8)


def reading(column: Column) -> Reading | None:
    """How to read a column; None if no model can. Text that spells numbers or dates is read as those."""
    kind = _value_type(column)
    if pa.types.is_boolean(kind):
        return "boolean"
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "time"
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return "number"
    if not _is_text(kind):
        return None
    found = words(column)
    used = np.unique(found.codes[found.codes >= 0])
    numeric = _matches(found.distinct, _NUMBER)[used]
    # A few markers such as `?` among many different numbers are missing values, not categories.
    if numeric.all() or (numeric.sum() > 20 and numeric.mean() > 0.9):
        return "number"
    if _matches(found.distinct, _BOOLEAN)[used].all():
        return "boolean"
    return "time" if _matches(found.distinct, _TIME)[used].all() else "text"


def numbers(column: Column) -> Floats:
    """float64, with NaN for what is missing or no number. Dates and timestamps are days since 1970."""
    kind = _value_type(column)
    if _is_text(kind):
        found = words(column)
        return found.spread(_parse(found.distinct), np.nan)
    if reading(column) is None:
        return np.full(len(column), np.nan)
    column = column.cast(kind)
    if pa.types.is_date(kind):
        return numbers(column.cast(pa.timestamp("s")))
    if pa.types.is_temporal(kind):
        seconds = numbers(column.cast(pa.int32() if kind.bit_width == 32 else pa.int64())) / _TICKS[kind.unit]
        return seconds / _DAY if pa.types.is_timestamp(kind) else seconds
    if pa.types.is_decimal(kind):
        # Through text, so that 0.1 is the same double as in a CSV file.
        column = column.cast(pa.string())
    return _to_numpy(column.cast(pa.float64(), safe=False), np.float64, np.nan)


def words(column: Column) -> Words:
    if not _is_text(_value_type(column)) and reading(column) is None:
        column = pa.nulls(len(column))
    text = column.cast(_value_type(column))
    try:
        text = text.cast(pa.large_string())
    except pa.ArrowInvalid:  # bytes that are not text
        text = pa.nulls(len(column), pa.large_string())
    encoded = _whole(text).dictionary_encode()
    codes = _to_numpy(encoded.indices, np.int32, -1)
    codes[np.isin(codes, np.flatnonzero(lengths(encoded.dictionary) == 0))] = -1
    return Words(codes, encoded.dictionary)


def lengths(text: Column) -> Ints:
    return _to_numpy(pc.binary_length(text).cast(pa.int64()), np.int64, 0)


def stable_hash(word: str) -> str:
    """Stands for a word in the ledger, which holds no row's text."""
    return hashlib.blake2b(word.encode(), digest_size=8).hexdigest()


def _value_type(column: Column) -> pa.DataType:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def _whole(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def _to_numpy(column: Column, dtype: type, missing: float) -> np.ndarray:
    """A copy, made from the buffer because Arrow's own `to_numpy` imports pandas."""
    array = _whole(column)
    if array.null_count == len(array):
        return np.full(len(array), missing, dtype)
    values: np.ndarray = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    return np.where(_mask(array.is_null()), dtype(missing), values) if array.null_count else values.copy()


def _mask(flags: pa.Array) -> Mask:
    return _to_numpy(flags.cast(pa.uint8()), np.uint8, 0).astype(bool)


def _matching(text: pa.Array, pattern: str) -> tuple[Mask, pa.Array]:
    trimmed = pc.utf8_trim_whitespace(text)
    flags = pc.match_substring_regex(trimmed, pattern, ignore_case=True)
    return _mask(flags), trimmed.filter(flags)


def _matches(text: pa.Array, pattern: str) -> Mask:
    return _matching(text, pattern)[0]


def _parse(text: pa.Array) -> Floats:
    values = np.full(len(text), np.nan)
    where, spelt = _matching(text, _NUMBER)
    values[where] = numbers(spelt.cast(pa.float64()))
    where, spelt = _matching(text, _BOOLEAN)
    values[where] = _matches(spelt, "true")
    where, spelt = _matching(text, _TIME)
    values[where] = [_days(word) for word in spelt.to_pylist()]
    return values


def _days(word: str) -> float:
    try:
        time = datetime.fromisoformat(word)
    except ValueError:  # such as 31 February
        return np.nan
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / _DAY
