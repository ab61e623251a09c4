"""Hashes of rows by content, which are the same in every run and file format."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.features.values import Column, numbers, reading, stable_hash, words
from retention_agent.selectors.decide import rank_within

Keys = NDArray[np.uint64]

_MAX_COPIES = 10


def mix(keys: Keys | Ints, salt: int = 0) -> Keys:
    """SplitMix64. Stored baselines are found by these hashes, so they must never change."""
    mixed = keys.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def uniform(keys: Keys | Ints, salt: int) -> Floats:
    """A number from 0 to 1 for each key."""
    return (mix(keys, salt) >> np.uint64(11)) / 2.0**53


def content_keys(table: pa.Table, columns: Sequence[str]) -> Keys:
    """A missing value hashes like a column that the table lacks."""
    keys = np.zeros(table.num_rows, np.uint64)
    for name in set(columns) & set(table.column_names):
        keys += _value_keys(table[name], int(stable_hash(name), 16))
    return keys


def twin_keys(table: pa.Table, inputs: Sequence[str], stamps: Sequence[str]) -> Keys:
    """One key for the copies of a row, even if their `stamps` (times and partitions) differ.

    Rows that are equal because the table has few distinct rows are no copies, and get a key each.
    """
    plain = [name for name in inputs if name not in stamps]
    keys = content_keys(table, plain)
    common = _common(table, plain, keys)
    if common.any() and stamps:
        keys = np.where(common, keys + content_keys(table, stamps), keys)
        common &= _common(table, inputs, keys)
    keys[common] += mix(rank_within(keys[common]), table.num_rows)
    return keys


def _value_keys(column: Column, salt: int) -> Keys:
    if reading(column) == "text":
        found = words(column)
        hashes = np.array([int(stable_hash(word), 16) for word in found.distinct.to_pylist()], np.uint64)
        return np.append(mix(hashes, salt), np.uint64(0))[found.codes]
    values = numbers(column).astype(np.float64, copy=False) + 0.0
    return np.where(np.isnan(values), np.uint64(0), mix(values.view(np.uint64), salt))


def _sizes(keys: Keys) -> Ints:
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse]


def _common(table: pa.Table, columns: Sequence[str], keys: Keys) -> Mask:
    """Rows that recur often, and either about as often as chance predicts or too often for one side."""
    sizes = _sizes(keys)
    common = sizes > max(50, len(keys) / 500)
    doubtful = np.flatnonzero((sizes > _MAX_COPIES) & ~common)
    by_chance = np.full(len(doubtful), float(len(keys)))
    for name in columns:
        if not len(doubtful):
            break
        by_chance *= _sizes(content_keys(table, [name]))[doubtful] / len(keys)
        likely = by_chance >= 0.1 * sizes[doubtful]
        doubtful, by_chance = doubtful[likely], by_chance[likely]
    common[doubtful] = True
    return common
