"""Filtering, blanking, recoding and comparing columns of stored values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.formats.arrays import Mask, from_numpy, to_array, to_numpy

_FLOAT_BITS = {pa.float16(): pa.int16(), pa.float32(): pa.int32(), pa.float64(): pa.int64()}


def filter_rows(table: pa.Table, mask: Mask) -> pa.Table:
    """The rows where `mask` holds."""
    if mask.all():
        return table
    return pc.take(table, from_numpy(np.flatnonzero(mask)), boundscheck=False)


def set_null(column: pa.ChunkedArray, mask: Mask) -> pa.ChunkedArray:
    """The column with NULL where `mask` holds."""
    return column.take(from_numpy(np.arange(len(mask)), ~mask))


def used_codes(coded: pa.DictionaryArray) -> Mask:
    """Which entries of its dictionary an array refers to."""
    used = np.zeros(len(coded.dictionary), bool)
    used[to_numpy(coded.indices.drop_null())] = True
    return used


def prune_dictionary(coded: pa.DictionaryArray) -> pa.DictionaryArray:
    """The array without unused dictionary entries, which Arrow would write to the dictionary page."""
    used = used_codes(coded)
    if used.all():
        return coded
    codes = from_numpy(np.cumsum(used, dtype=np.int32) - np.int32(1)).take(coded.indices)
    entries = coded.dictionary.take(from_numpy(np.flatnonzero(used)))
    return pa.DictionaryArray.from_arrays(codes, entries, safe=False)


def recode(coded: pa.DictionaryArray, dictionary: pa.Array) -> pa.DictionaryArray:
    """The same values as codes into another dictionary."""
    codes = pc.index_in(coded.dictionary, value_set=dictionary).take(coded.indices)
    if codes.null_count != coded.null_count:
        raise pa.ArrowInvalid("a value is missing from the dictionary")
    return pa.DictionaryArray.from_arrays(codes, dictionary, safe=False)


def same_bits(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    """Whether two columns are equal bit for bit, so that NaN equals itself and -0.0 differs from 0.0."""
    if one.type != other.type:
        return False
    if pa.types.is_dictionary(one.type):
        mine, theirs = to_array(one), to_array(other)
        return bool(mine.equals(theirs) or mine.equals(recode(theirs, mine.dictionary)))
    if one.type.num_fields:
        return _same_leaves(to_array(one), to_array(other))
    if (bits := _FLOAT_BITS.get(one.type)) is not None:
        one, other = (pa.chunked_array([c.view(bits) for c in side.chunks], bits) for side in (one, other))
    return bool(one.equals(other))


def _same_leaves(one: pa.Array, other: pa.Array) -> bool:
    if pa.types.is_struct(one.type):
        fields = zip(one.flatten(), other.flatten(), strict=True)
        return one.is_null().equals(other.is_null()) and all(_same_leaves(*pair) for pair in fields)
    if pa.types.is_list(one.type):
        same_lengths = one.value_lengths().equals(other.value_lengths())
        return same_lengths and _same_leaves(one.flatten(), other.flatten())
    bits = _FLOAT_BITS.get(one.type)
    return bool(one.equals(other) if bits is None else one.view(bits).equals(other.view(bits)))
