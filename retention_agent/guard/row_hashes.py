"""Hashes of rows by content, which are the same in every run and file format."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.features.tokens import list_tokens
from retention_agent.features.values import Column, encode_text, infer_kind, stable_hash, to_numbers
from retention_agent.selectors.thresholds import rank_within

Hashes = NDArray[np.uint64]

_MAX_COPIES, _HASHED_ITEMS = 10, 8


def mix(hashes: Hashes | Ints, salt: int = 0) -> Hashes:
    """Scrambles integers with SplitMix64. Stored baselines depend on it, so it must never change."""
    mixed = hashes.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def uniform(hashes: Hashes | Ints, salt: int) -> Floats:
    """A pseudo-random number from 0 to 1 for each hash."""
    return (mix(hashes, salt) >> np.uint64(11)) / 2.0**53


def content_hashes(table: pa.Table, columns: Sequence[str]) -> Hashes:
    """A hash of each row's values in these columns. A missing value hashes like an absent column."""
    hashes = np.zeros(table.num_rows, np.uint64)
    for name in set(columns) & set(table.column_names):
        hashes += _value_hashes(table[name], int(stable_hash(name), 16))
    return hashes


def duplicate_hashes(table: pa.Table, inputs: Sequence[str], stamps: Sequence[str]) -> Hashes:
    """A hash that the copies of a row share, even if their `stamps` (times and partitions) differ.

    Rows that are equal because the table has few distinct rows are no copies, and get a hash each.
    """
    plain = [name for name in inputs if name not in stamps]
    hashes = content_hashes(table, plain)
    common = _recurring_by_chance(table, plain, hashes)
    if common.any() and stamps:
        hashes = np.where(common, hashes + content_hashes(table, stamps), hashes)
        common &= _recurring_by_chance(table, inputs, hashes)
    hashes[common] += mix(rank_within(hashes[common]), table.num_rows)
    return hashes


def _value_hashes(column: Column, salt: int) -> Hashes:
    if pa.types.is_list(column.type):
        items = list_tokens(pc.list_slice(column, 0, _HASHED_ITEMS))
        return np.diff(np.append(np.uint64(0), mix(items.hashes, salt).cumsum())[items.starts])
    if infer_kind(column) == "text":
        found = encode_text(column)
        hashes = np.array([int(stable_hash(word), 16) for word in found.distinct.to_pylist()], np.uint64)
        return np.append(mix(hashes, salt), np.uint64(0))[found.codes]
    values = to_numbers(column).astype(np.float64, copy=False) + 0.0
    return np.where(np.isnan(values), np.uint64(0), mix(values.view(np.uint64), salt))


def _group_sizes(hashes: Hashes) -> Ints:
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[inverse]


def _recurring_by_chance(table: pa.Table, columns: Sequence[str], hashes: Hashes) -> Mask:
    """The rows that recur as often as independent columns would make them, or too often to be copies."""
    sizes = _group_sizes(hashes)
    common = sizes > max(50, len(hashes) / 500)
    doubtful = np.flatnonzero((sizes > _MAX_COPIES) & ~common)
    by_chance = np.full(len(doubtful), float(len(hashes)))
    for name in columns:
        if not len(doubtful):
            break
        by_chance *= _group_sizes(content_hashes(table, [name]))[doubtful] / len(hashes)
        likely = by_chance >= 0.1 * sizes[doubtful]
        doubtful, by_chance = doubtful[likely], by_chance[likely]
    common[doubtful] = True
    return common
