"""Conversions between NumPy arrays, bytes and Arrow arrays, mostly without a copy.

They work on buffers because `pa.array` and `Array.to_numpy` import pandas wherever it is installed.
Measured gain: a small run from Python takes 0.85 s and 170 MB, and not 0.97 s and 202 MB.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

Ints = NDArray[Any]
Mask = NDArray[np.bool_]


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    """The values as an Arrow array, with NULL where `valid` is false."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None else _bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_numpy(array: pa.Array, dtype: Any = None) -> NDArray[Any]:
    """A view of fixed-width values, with times as integers. The value in place of a NULL is arbitrary."""
    if dtype is None:
        letter = "u" if types.is_unsigned_integer(array.type) else "i"
        dtype = f"{'f' if types.is_floating(array.type) else letter}{array.type.byte_width}"
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))[array.offset :]


def to_mask(array: pa.Array) -> Mask:
    return to_numpy(array.cast(pa.uint8()), np.bool_)


def to_array(column: pa.ChunkedArray) -> pa.Array:
    """The column as one array. Unlike `combine_chunks`, it does not copy a lone chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def batch_without_columns(rows: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])


def binary_slices(data: bytes, offsets: Ints) -> pa.BinaryArray:
    """A binary array of the bytes between each offset and the next, without a copy."""
    bounds = pa.py_buffer(np.ascontiguousarray(offsets, np.int32))
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, bounds, pa.py_buffer(data)])


def from_bytes(values: list[bytes]) -> pa.BinaryArray:
    return binary_slices(b"".join(values), np.cumsum([0, *map(len, values)]))


def offsets_of(array: pa.Array) -> Ints:
    return np.frombuffer(array.buffers()[1], np.int32, array.offset + len(array) + 1)[array.offset :]


def joined_bytes(array: pa.Array) -> memoryview:
    """All the values of a binary array end to end, without a copy."""
    offsets = offsets_of(array)
    return memoryview(array.buffers()[2]).cast("B")[offsets[0] : offsets[-1]]


def gather_strings(data: bytes, spans: Ints, valid: Mask) -> pa.StringArray:
    """A string array of these ascending spans of `data`, with NULL where `valid` is false."""
    bounds = spans.view(np.int64)[:, 0][valid].view(np.int32)
    if not len(bounds):
        return pa.nulls(len(valid), pa.string())
    positions = np.cumsum(valid, dtype=np.int32) * 2 - 2
    return binary_slices(data, bounds).take(from_numpy(positions, valid)).view(pa.string())
