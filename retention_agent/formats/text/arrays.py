"""NumPy to Arrow and back, through buffers: pyarrow's own converters import pandas, which takes long."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[Any]
Mask = NDArray[np.bool_]


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None else _bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_numpy(array: pa.Array, dtype: Any) -> NDArray[Any]:
    """A view of fixed-width values. What stands in place of a NULL is arbitrary."""
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def to_mask(array: pa.Array) -> Mask:
    return to_numpy(array.cast(pa.uint8()), np.bool_)


def slices(data: bytes, offsets: Ints) -> pa.BinaryArray:
    """The bytes between each offset and the next, without a copy."""
    bounds = pa.py_buffer(np.ascontiguousarray(offsets, np.int32))
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, bounds, pa.py_buffer(data)])


def from_bytes(values: list[bytes]) -> pa.BinaryArray:
    return slices(b"".join(values), np.cumsum([0, *map(len, values)]))


def offsets_of(array: pa.Array) -> Ints:
    return np.frombuffer(array.buffers()[1], np.int32, array.offset + len(array) + 1)[array.offset :]


def joined(array: pa.Array) -> memoryview:
    """All the values end to end, without a copy."""
    offsets = offsets_of(array)
    return memoryview(array.buffers()[2]).cast("B")[offsets[0] : offsets[-1]]


def gather(data: bytes, spans: Ints, valid: Mask) -> pa.StringArray:
    """The text of ascending spans, and NULL where they are not valid."""
    bounds = spans.view(np.int64)[:, 0][valid].view(np.int32)
    if not len(bounds):
        return pa.nulls(len(valid), pa.string())
    positions = np.cumsum(valid, dtype=np.int32) * 2 - 2
    return slices(data, bounds).take(from_numpy(positions, valid)).view(pa.string())
