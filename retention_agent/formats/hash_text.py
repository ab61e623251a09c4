"""Hashes of bytes, and of text by the value that it spells. Part of the stored hash in hashing.py.

Every array here is `large_binary` and is not empty.
"""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from retention_agent.formats.arrays import Ints, Mask, from_bytes, from_numpy, to_mask, to_numpy
from retention_agent.formats.hash_numbers import (
    GOLDEN_RATIO,
    Hashes,
    float_hashes,
    instant_hashes,
    magnitude_hashes,
    mix,
)

_WORDS = (
    dict.fromkeys(["true", "True", "TRUE"], 1.0)
    | dict.fromkeys(["false", "False", "FALSE"], 0.0)
    | dict.fromkeys(["inf", "Inf", "Infinity"], np.inf)
    | dict.fromkeys(["-inf", "-Inf", "-Infinity"], -np.inf)
    # pandas saves these as empty cells, and in a column of numbers they are read as NULL.
    | dict.fromkeys(["NaN", "nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"], np.nan)
)
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"
_INTEGER = r"^[-+]?\d+(\.0*)?$"
_ROUND_INTEGER = r"^\d{1,15}0*$"
_ZERO = r"^[-+]?[0.]+([eE]|$)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?"
_INSTANT = rf"^\d{{4}}-(0[1-9]|1[0-2])-[0-3]\d([T ]{_CLOCK}(Z| UTC|[-+]\d\d(:?\d\d)?)?)?$"
_LONGEST_INSTANT = len("2024-12-31T23:59:59.123456789+01:00")
_LAST_WORD_MASKS = np.array([2**64 - 1, *(256**size - 1 for size in range(1, 8))], np.uint64)


def encode_texts(texts: Iterable[str]) -> pa.Array:
    """The texts as an array of UTF-8 bytes."""
    return from_bytes([text.encode(errors="backslashreplace") for text in texts]).cast(pa.large_binary())


def segment_sums(values: Hashes, sizes: Ints) -> Hashes:
    """The sum of each run of values, given the runs' sizes."""
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, out=totals[1:])
    ends = np.cumsum(sizes)
    return totals.take(ends) - totals.take(ends - sizes)


def segment_positions(sizes: Ints) -> Ints:
    """For runs of these sizes, each element's position in its run."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


class Strings:
    """An array's bytes for NumPy, with padding after the last value. A NULL has arbitrary bytes."""

    def __init__(self, array: pa.Array) -> None:
        offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
        self.array = array
        self.data = np.concatenate([data, np.zeros(_LONGEST_INSTANT, np.uint8)])
        self.starts, self.sizes = offsets[:-1] - offsets[0], np.diff(offsets)
        self.firsts = self.at(0)
        self.lasts = self.at(self.sizes - 1)

    def at(self, index: int | Ints) -> NDArray[np.uint8]:
        """Each value's byte at this place, which is arbitrary outside the value."""
        return self.data.take(self.starts + index)

    def take(self, rows: Ints) -> pa.Array:
        return self.array if len(rows) == len(self.array) else self.array.take(from_numpy(rows))

    def byte_hashes(self) -> Hashes:
        """The hash of each value's bytes, and 0 for one without any."""
        words = np.ndarray(len(self.data) - 7, "<u8", self.data, strides=1)
        counts = (self.sizes + 7) >> 3
        masks = _LAST_WORD_MASKS.take(self.sizes & 7)
        filled = counts > 0
        if counts.max() <= 1:
            sums = mix(words[self.starts] & masks) * filled
        else:
            index = segment_positions(counts)
            found = words[np.repeat(self.starts, counts) + 8 * index]
            found[np.cumsum(counts)[filled] - 1] &= masks[filled]
            found += index.view(np.uint64) * GOLDEN_RATIO
            sums = segment_sums(mix(found), counts)
        return mix(sums + self.sizes.view(np.uint64) * GOLDEN_RATIO)


def trim_strings(array: pa.Array) -> Strings:
    """The text without the spaces and tabs around it, as a CSV field is read."""
    strings = Strings(array)
    if not ((np.minimum(strings.firsts, strings.lasts) <= ord(" ")) & (strings.sizes > 0)).any():
        return strings
    return Strings(pc.ascii_trim(array.view(pa.large_string()), " \t").view(pa.large_binary()))


def spelled_hashes(strings: Strings) -> Hashes:
    """Hashes text that spells a truth value, a number or a time as that value, and the rest by its bytes."""
    hashes, sizes, firsts, lasts = strings.byte_hashes(), strings.sizes, strings.firsts, strings.lasts
    spellings, meanings = _word_hashes()
    for spelling in spellings[np.isin(spellings, hashes[sizes <= len("-Infinity")], kind="sort")]:
        hashes[hashes == spelling] = meanings[spellings == spelling]

    def rehash(likely: Mask, pattern: str, parse: Callable[[pa.Array], tuple[Hashes, Mask]]) -> None:
        """Hash the `likely` rows that match `pattern` by their parsed value, where that is valid."""
        rows = np.flatnonzero(likely)
        if len(rows) and len(rows := rows[_matches(strings.take(rows), pattern)]):
            found, valid = parse(strings.take(rows))
            hashes[rows[valid]] = found[valid]

    numeric = _between(firsts, "+", "9") & (sizes > 0)
    if numeric.any():
        like_date = numeric & (sizes >= 10) & (strings.at(4) == ord("-")) & (strings.at(7) == ord("-"))
        has_time = numeric & (sizes >= 5) & (strings.at(2) == ord(":"))
        rehash(numeric & _between(lasts, ".", "9") & ~like_date & ~has_time, _NUMBER, _numbers)
        rehash(like_date, _INSTANT, _instants)
        rehash(has_time, f"^{_CLOCK}$", lambda times: _instants(_replaced(times, "^(.)", r"1970-01-01T\1")))
    return hashes


@cache
def _word_hashes() -> tuple[Hashes, Hashes]:
    """The byte hashes of the words in `_WORDS`, and the hashes of the values that they spell."""
    return Strings(encode_texts(_WORDS)).byte_hashes(), float_hashes(np.array(list(_WORDS.values())))


def _between(characters: NDArray[np.uint8], low: str, high: str) -> Mask:
    return (characters >= ord(low)) & (characters <= ord(high))


def _matches(array: pa.Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(array, pattern)) & to_mask(array.is_valid())


def _replaced(array: pa.Array, pattern: str, replacement: str) -> pa.Array:
    return pc.replace_substring_regex(array, pattern, replacement)


def _numbers(array: pa.Array) -> tuple[Hashes, Mask]:
    """The hashes of numerals, and which of them are in a double's range."""
    values = to_numpy(array.cast(pa.float64()))
    hashes, valid = float_hashes(values), np.isfinite(values)
    if len(zeros := np.flatnonzero(values == 0)):
        valid[zeros] = _matches(array.take(from_numpy(zeros)), _ZERO)
    rows = np.flatnonzero(np.abs(values) >= 2.0**53)
    if len(rows) and len(rows := rows[_matches(array.take(from_numpy(rows)), _INTEGER)]):
        hashes[rows] = _long_integers(array.take(from_numpy(rows)), values[rows])
    return hashes, valid


def _long_integers(array: pa.Array, nearest: NDArray[np.float64]) -> Hashes:
    """Hashes integers that a double may round by all their digits, unless a double could spell them."""
    digits = Strings(_replaced(array, r"^[-+0]+|\.0*$", ""))
    fits = digits.sizes < 20
    if len(rows := np.flatnonzero(digits.sizes == 20)):
        fits[rows] = to_mask(pc.less(digits.take(rows), encode_texts([str(2**64)])[0]))
    magnitudes = digits.byte_hashes()
    if len(rows := np.flatnonzero(fits)):
        magnitudes[rows] = to_numpy(digits.take(rows).cast(pa.uint64()))
    as_double = ~fits & _matches(digits.array, _ROUND_INTEGER)
    return np.where(as_double, float_hashes(nearest), magnitude_hashes(magnitudes, nearest < 0))


def _instants(array: pa.Array) -> tuple[Hashes, Mask]:
    """The hashes of ISO 8601 dates and times, and which of them name a day that exists."""
    text = Strings(array)

    def pair(index: int | Ints) -> Ints:
        return text.at(index).astype(np.int64) * 10 + text.at(index + 1) - 11 * ord("0")

    months = ((pair(0) * 100 + pair(2) - 1970) * 12 + pair(5) - 1).view("M8[M]")
    days = months.astype("M8[D]") + (pair(8) - 1).view("m8[D]")
    has_time = text.sizes > 10
    minutes = days.view(np.int64) * 1440 + (pair(11) * 60 + pair(14)) * has_time
    for size in (len("+01"), len("+0100"), len("+01:00")):
        start = np.maximum(text.sizes - size, 0)
        sign = ((text.at(start) == ord("+")).astype(np.int64) - (text.at(start) == ord("-"))) * (start >= 16)
        if sign.any():
            minutes -= sign * (pair(start + 1) * 60 + pair(text.sizes - 2) * (size > 3))
    continues = (text.sizes > 16) & (text.at(16) == ord(":"))
    nanoseconds = (minutes * 60 + pair(17) * continues) * 10**9
    continues &= (text.sizes > 19) & (text.at(19) == ord("."))
    for index in range(20, 29):
        continues &= (text.sizes > index) & _between(text.at(index), "0", "9")
        nanoseconds += (text.at(index).astype(np.int64) - ord("0")) * continues * 10 ** (28 - index)
    return instant_hashes(nanoseconds, 1), days.astype("M8[M]") == months
