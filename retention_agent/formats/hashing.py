"""Hashes that recognise a row after its file was saved again by another program or in another format.

A hash is of the value, not of its type or spelling. Hashes are stored, so a change to any result of
this module, hash_numbers.py or hash_text.py is a change of the archive format.
"""

import json
from collections.abc import Callable, Mapping
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from retention_agent.formats.arrays import Ints, from_numpy, to_mask, to_numpy
from retention_agent.formats.arrow_types import is_string
from retention_agent.formats.hash_numbers import (
    GOLDEN_RATIO,
    Hashes,
    float_hashes,
    instant_hashes,
    integer_hashes,
    mix,
    shortest_decimals,
)
from retention_agent.formats.hash_text import (
    Strings,
    encode_texts,
    segment_positions,
    segment_sums,
    spelled_hashes,
    trim_strings,
)

_LIST, _OBJECT = np.array([0x510E527FADE682D1, 0x9B05688C2B3E6C1F], np.uint64)
_NANOSECONDS = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SLICE_ROWS = 1 << 14
"""Rows hashed at a time: few enough that the intermediate arrays stay in the processor's cache."""
_JSON_ROWS = 1 << 10
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_JSON_WORDS = {None: "", True: "1", False: "0"}


def value_hashes(column: pa.Array | pa.ChunkedArray) -> Hashes:
    """A 64-bit hash of each value, and 0 for a missing one: NULL, NaN, empty text or a word like `NA`.

    Numbers, truth values and the text that spells them agree. Fractions are rounded to 36 bits, and a
    float32 is its shortest decimal spelling. Dates, timestamps and ISO 8601 text agree by their instant.
    Lists, structs and maps agree with their JSON text.
    """
    if column.null_count == len(column):
        return np.zeros(len(column), np.uint64)
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([value_hashes(chunk) for chunk in column.chunks])
    hashes = _hashes(column)
    return hashes * to_mask(column.is_valid()) if column.null_count else hashes


def row_hashes(hashes: Mapping[str, Hashes], seed: int) -> Hashes:
    """A hash of each row, from the value hashes of at least one column.

    The columns' order and letter case don't matter, and a missing value counts like an absent column.
    """
    salt = mix(np.array([seed % 2**64], np.uint64) + GOLDEN_RATIO)
    keys = mix(Strings(encode_texts(name.lower() for name in hashes)).byte_hashes() + salt)
    rows = np.zeros(len(next(iter(hashes.values()))), np.uint64)
    for start in range(0, len(rows), _SLICE_ROWS):
        total = rows[start : start + _SLICE_ROWS]
        for key, column in zip(keys, hashes.values(), strict=True):
            total += _keyed_hashes(key, column[start : start + _SLICE_ROWS])
        total[:] = mix(total + salt)
    return rows


def _keyed_hashes(keys: Hashes | np.uint64, values: Hashes) -> Hashes:
    """Hashes of values under their keys, to be summed. A missing value adds nothing."""
    return mix(values * (keys | np.uint64(1)))


def _hashes(array: pa.Array) -> Hashes:
    """The hash of each value, by its type. That of a NULL is arbitrary."""
    dtype = array.type
    if isinstance(dtype, pa.UuidType):
        return _hash_in_slices(_uuid_hashes, array.storage)
    if isinstance(dtype, pa.BaseExtensionType):
        return value_hashes(array.storage)
    if types.is_dictionary(dtype):
        codes = to_numpy(array.indices)
        return value_hashes(array.dictionary).take(codes, mode="clip")
    if types.is_struct(dtype):
        return _struct_hashes(array)
    if types.is_map(dtype):
        return _map_hashes(array)
    if types.is_nested(dtype):
        sizes = _list_sizes(array)
        return _list_hashes(value_hashes(array.flatten()), sizes)
    if is_string(dtype):
        return _hash_in_slices(_text_hashes, array.cast(pa.large_binary()))
    if types.is_decimal(dtype):
        return _hash_in_slices(_decimal_hashes, array)
    if types.is_primitive(dtype):
        return _hash_in_slices(_primitive_hashes, array)
    return _hash_in_slices(lambda chunk: Strings(chunk).byte_hashes(), array.cast(pa.large_binary()))


def _hash_in_slices(
    hash_slice: Callable[[pa.Array], Hashes], array: pa.Array, rows: int = _SLICE_ROWS
) -> Hashes:
    hashes = np.empty(len(array), np.uint64)
    for start in range(0, len(array), rows):
        hashes[start : start + rows] = hash_slice(array.slice(start, rows))
    return hashes


def _primitive_hashes(array: pa.Array) -> Hashes:
    dtype = array.type
    if types.is_boolean(dtype):
        return integer_hashes(to_mask(array).view(np.uint8))
    values = to_numpy(array)
    if types.is_integer(dtype):
        return integer_hashes(values)
    if types.is_float64(dtype):
        return float_hashes(values)
    if types.is_floating(dtype):
        return float_hashes(shortest_decimals(values.astype(np.float32, copy=False)))
    unit = "day" if types.is_date32(dtype) else "ms" if types.is_date64(dtype) else dtype.unit
    return instant_hashes(values, _NANOSECONDS[unit])


def _decimal_hashes(array: pa.Array) -> Hashes:
    """Hashes of decimals: by arithmetic where a double holds digits and scale exactly, else as text."""
    if types.is_decimal128(array.type) and 0 <= array.type.scale <= 22:
        words = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
        low, high = words[::2], words[1::2]
        if ((high == low >> 63) & (high == low >> 53)).all():
            return float_hashes(low / float(10**array.type.scale))
    return _text_hashes(array.cast(pa.large_string()).view(pa.large_binary()))


def _uuid_hashes(array: pa.Array) -> Hashes:
    """The hashes of the usual text of each UUID."""
    digits = np.frombuffer(to_numpy(array, "V16").tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    text = pa.py_buffer(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).tobytes())
    return value_hashes(pa.Array.from_buffers(pa.binary(36), len(array), [None, text]))


def _list_sizes(lists: pa.Array) -> Ints:
    return to_numpy(pc.list_value_length(lists).cast(pa.int64())) * to_mask(lists.is_valid())


def _list_hashes(items: Hashes, sizes: Ints) -> Hashes:
    salts = (segment_positions(sizes) + 1).view(np.uint64) * GOLDEN_RATIO
    return mix(segment_sums(mix(items + salts), sizes) + _LIST)


def _object_hashes(keys: Hashes, items: Hashes, sizes: Ints) -> Hashes:
    return mix(segment_sums(_keyed_hashes(keys, items), sizes) + _OBJECT)


def _struct_hashes(array: pa.StructArray) -> Hashes:
    total = np.zeros(len(array), np.uint64)
    keys = _hash_in_slices(_text_hashes, encode_texts(field.name for field in array.type))
    for number, key in enumerate(keys):
        total += _keyed_hashes(key, value_hashes(array.field(number)))
    return mix(total + _OBJECT)


def _map_hashes(array: pa.MapArray) -> Hashes:
    lists = array.cast(pa.list_(array.type.field(0)))
    keys, items = map(value_hashes, lists.flatten().flatten())
    return _object_hashes(keys, items, _list_sizes(lists))


def _text_hashes(array: pa.Array) -> Hashes:
    """Hashes of text, by the number, time or JSON value that it spells, or else by its bytes."""
    strings = trim_strings(array)
    hashes = spelled_hashes(strings)
    opened = (strings.firsts == ord("[")) | (strings.firsts == ord("{"))
    # In ASCII each closing bracket is two after its opening one.
    rows = np.flatnonzero(opened & (strings.lasts == strings.firsts + 2) & (strings.sizes > 1))
    if len(rows) and len(rows := rows[to_mask(array.is_valid())[rows]]):
        _, firsts, codes = np.unique(hashes[rows], return_index=True, return_inverse=True)
        texts = strings.array.take(from_numpy(rows[firsts]))
        nested = _hash_in_slices(_json_hashes, texts, _JSON_ROWS)[codes]
        hashes[rows] = np.where(nested == 0, hashes[rows], nested)
    return hashes


def _parse_json(text: bytes) -> Any:
    try:
        return _JSON.decode(text.decode())
    except (ValueError, RecursionError):
        return None


def _json_hashes(texts: pa.Array) -> Hashes:
    """The hashes of JSON lists and objects, a level of nesting at a time, and 0 for other text."""
    values = list(map(_parse_json, texts.to_pylist()))
    levels = []
    while values:
        kinds = np.fromiter(map(type, values), object, len(values))
        is_list, is_object = np.equal(kinds, np.array(list)), np.equal(kinds, np.array(dict))
        lists, objects = list(compress(values, is_list.tolist())), list(compress(values, is_object.tolist()))
        is_leaf = ~(is_list | is_object)
        leaves = list(compress(values, is_leaf.tolist()))
        hashes = np.zeros(len(values), np.uint64)
        hashes[is_leaf] = _hash_in_slices(_text_hashes, encode_texts(map(_JSON_WORDS.get, leaves, leaves)))
        levels.append((hashes, is_list, lists, is_object, objects))
        values = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, objects))]
    children = np.zeros(0, np.uint64)
    for hashes, is_list, lists, is_object, objects in reversed(levels):
        sizes = np.fromiter(map(len, lists), np.int64)
        in_lists, in_objects = np.split(children, [sizes.sum()])
        keys = _hash_in_slices(_text_hashes, encode_texts(chain.from_iterable(objects)))
        hashes[is_list] = _list_hashes(in_lists, sizes)
        hashes[is_object] = _object_hashes(keys, in_objects, np.fromiter(map(len, objects), np.int64))
        children = hashes
    return children
