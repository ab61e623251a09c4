"""Hashes of numbers and instants, whatever their type. Part of the stored hash in hashing.py."""

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_INTEGER, _NEGATIVE, _FRACTION, _INSTANT = np.array(
    [0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1], np.uint64
)
_DROPPED_BITS = 16
"""How many of a double's 52 fraction bits are rounded away, since some parsers get the last digits wrong."""

_MAX_EXPONENT = 64
_POWERS = np.array([float(f"1e{power}") for power in range(-_MAX_EXPONENT, _MAX_EXPONENT)])
_DECADES = np.searchsorted(_POWERS, np.ldexp(1.0, np.arange(-127, 129)), "right") - 1
"""By a float32's exponent bits: the place in `_POWERS` of the last power of ten that is not above it."""
_UP = np.array([float(10 ** max(-power, 0)) for power in range(-_MAX_EXPONENT, _MAX_EXPONENT)])
_DOWN = np.maximum(_POWERS, 1)
"""To divide by one of `_POWERS`, multiply by `_UP` and divide by `_DOWN`: unlike 0.1, 10 is exact."""


def mix(values: Hashes) -> Hashes:
    """The finalizer of SplitMix64: a one-to-one scramble that keeps 0."""
    mixed: Hashes = values ^ (values >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> 27
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> 31
    return mixed


def magnitude_hashes(magnitudes: Hashes, negative: NDArray[np.bool_]) -> Hashes:
    """Hashes of integers given by size and sign. Zero must not be negative."""
    return mix(magnitudes + _INTEGER + negative * _NEGATIVE)


def integer_hashes(values: NDArray[np.integer]) -> Hashes:
    if values.dtype.kind == "u":
        return mix(values.astype(np.uint64, copy=False) + _INTEGER)
    return magnitude_hashes(np.abs(values.astype(np.int64, copy=False)).view(np.uint64), values < 0)


@np.errstate(invalid="ignore")
def float_hashes(values: NDArray[np.float64]) -> Hashes:
    """Hashes a whole number of up to 64 bits as that integer, NaN as 0, and the rest after rounding."""
    magnitudes = np.abs(values)
    whole = (np.floor(magnitudes) == magnitudes) & (magnitudes < 2.0**64)
    if not whole.all():
        bits = (magnitudes.view(np.uint64) + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS << _DROPPED_BITS
        magnitudes = np.where(whole, magnitudes, bits.view(np.float64))
        whole = (np.floor(magnitudes) == magnitudes) & (magnitudes < 2.0**64)
    keys = magnitudes.view(np.uint64) + _FRACTION
    if whole.any():
        keys = np.where(whole, magnitudes.astype(np.uint64), keys)
    return magnitude_hashes(keys, (values < 0) & (magnitudes > 0)) * (values == values)


@np.errstate(invalid="ignore", over="ignore")
def shortest_decimals(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """For each float32, the double that its shortest decimal spelling reads back as."""
    exact = values.astype(np.float64)
    decades = _DECADES.take((values.view(np.uint32) >> 23 & 255).astype(np.intp))
    decades += np.abs(exact) >= _POWERS.take(decades + 1)
    shortest = exact
    for digits in (9, 8, 7, 6):
        unit = decades - (digits - 1)
        up, down = _UP.take(unit), _DOWN.take(unit)
        rounded = np.rint(exact * up / down) * down / up
        shortest = np.where(rounded.astype(np.float32) == values, rounded, shortest)
    return shortest


def instant_hashes(ticks: NDArray[np.integer], nanoseconds: int) -> Hashes:
    """Hashes of times since 1970, in ticks of so many nanoseconds. An overflow wraps alike in every unit."""
    return mix(ticks.astype(np.int64, copy=False).view(np.uint64) * np.uint64(nanoseconds) + _INSTANT)
