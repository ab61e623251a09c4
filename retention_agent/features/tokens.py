"""Splits a column into hashed tokens: whole values, the items of lists, or words and pairs of words."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Ints
from retention_agent.features.values import Column, to_numbers
from retention_agent.formats.arrays import offsets_of, to_array

_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_PAIR_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class Tokens(NamedTuple):
    hashes: Ints
    starts: Ints
    """Where each row's hashes start, and where the last row's end."""


def value_tokens(column: Column) -> Tokens:
    """One token for each value that is not missing or empty."""
    return Tokens(*_hash_values(*_utf8(column)))


def word_tokens(column: Column) -> Tokens:
    """A token for each word, whatever its case, and for each two words in a row."""
    return Tokens(*_hash_words(*_utf8(pc.utf8_lower(column.cast(pa.string())))))


def list_tokens(column: Column) -> Tokens:
    """One token for each item of each list."""
    items = value_tokens(pc.list_flatten(column))
    ends = np.nan_to_num(to_numbers(pc.list_value_length(column))).cumsum()
    return Tokens(items.hashes, items.starts[np.append(0, ends).astype(np.int64)])


def _utf8(column: Column) -> tuple[Ints, Ints]:
    """The bytes of the values as text, and the offset of each."""
    text = pc.fill_null(column.cast(pa.string()), "")
    text = to_array(text) if isinstance(text, pa.ChunkedArray) else text
    return np.frombuffer(text.buffers()[2] or b"", np.uint8), offsets_of(text)


@kernel
def _hash_values(data: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    hashes, starts, count = np.empty(len(offsets), np.uint64), np.zeros(len(offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        if offsets[row] < offsets[row + 1]:
            hashes[count] = _FNV_OFFSET
            for at in range(offsets[row], offsets[row + 1]):
                hashes[count] = (hashes[count] ^ data[at]) * _FNV_PRIME
            count += 1
        starts[row + 1] = count
    return hashes[:count], starts


@kernel
def _hash_words(data: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    """A word is a run of letters and digits, or one character of a script without spaces."""
    hashes, starts, count = np.empty(len(data) + len(offsets), np.uint64), np.zeros(len(offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        at, end, previous = offsets[row], offsets[row + 1], np.uint64(0)
        while at < end:
            first, word = at, _FNV_OFFSET
            alone = data[at] >= 0xE3  # UTF-8 from U+3000 on
            while at < end and (
                at == first or (data[at] < 0xC0 and data[at] >= 0x80) if alone else _in_word(data[at])
            ):
                word, at = (word ^ data[at]) * _FNV_PRIME, at + 1
            if at == first:
                at += 1
                continue
            hashes[count], count = word, count + 1
            if previous:
                hashes[count], count = previous * _PAIR_FACTOR + word, count + 1
            previous = word
        starts[row + 1] = count
    return hashes[:count].copy(), starts


@kernel
def _in_word(byte: int) -> bool:
    return 48 <= byte <= 57 or 97 <= byte <= 122 or 0x80 <= byte < 0xE3
