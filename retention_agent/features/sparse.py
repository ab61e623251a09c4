"""Encodes text, ids, large categories and vectors as a sparse matrix, which only linear models read."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from retention_agent.features.encoder import ID_NAME, MAX_LEVELS
from retention_agent.features.matrix import Feature, Floats, Ints, Mask
from retention_agent.features.tokens import Tokens, list_tokens, value_tokens, word_tokens
from retention_agent.features.values import Column, byte_lengths, infer_kind, is_string, to_numbers

_MIN_ID_VALUES = 256
"""A tree tells fewer values apart by itself. Whole numbers or times with more are also read as ids."""
_TEXT_NORM = 10**0.5
"""The length of a text's TF-IDF vector. With a penalty of 1, it stands for the usual C=10 on unit vectors."""
_MAX_VECTOR_LENGTH = 4096
_PROBE_ROWS, _SLICE_BYTES = 2000, 4_000_000


@dataclass(frozen=True)
class SparseRows:
    """Rows of a sparse matrix. Choosing rows or hiding columns copies nothing until `to_csr`."""

    values: sparse.csr_array
    sources: tuple[tuple[str, int], ...]
    """For each run of the matrix's columns, the table column that it encodes and its width."""
    chosen: Ints
    hidden: frozenset[str] = frozenset()

    def rows(self, which: Ints | Mask | slice) -> SparseRows:
        return replace(self, chosen=self.chosen[which])

    def without(self, names: Collection[str]) -> SparseRows:
        return replace(self, hidden=self.hidden.union(names))

    def to_csr(self) -> sparse.csr_array:
        values = self.values[self.chosen]
        if any(name in self.hidden for name, _ in self.sources):
            shown = np.repeat(
                [name not in self.hidden for name, _ in self.sources], [w for _, w in self.sources]
            )
            values.data *= shown[values.indices]
        return values


@dataclass(frozen=True)
class _TokenEncoder:
    """One matrix column for each token of a vocabulary."""

    name: str
    unit: Literal["value", "words", "items"]
    vocabulary: Ints
    """The tokens' hashes, sorted."""
    weights: Floats

    @classmethod
    def fit(
        cls, name: str, unit: Literal["value", "words", "items"], column: Column, keep: Mask, limit: int
    ) -> _TokenEncoder:
        found = []
        for rows in _slices(column):
            tokens = _tokens(unit, column[rows])
            kept = tokens.hashes[np.repeat(keep[rows], np.diff(tokens.starts))]
            found += [tokens.hashes, kept]
        hashes, counts = _repeated(found)
        common = np.sort(np.argsort(-counts, kind="stable")[:limit])
        idf = 1 + np.log1p(len(column) / counts[common]) if unit == "words" else np.ones(len(common))
        return cls(name, unit, hashes[common], idf.astype(np.float32))

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    def transform(self, column: Column) -> sparse.csr_array:
        return sparse.vstack([self._transform(column[rows]) for rows in _slices(column)], "csr")

    def _transform(self, column: Column) -> sparse.csr_array:
        tokens = _tokens(self.unit, column)
        found = np.searchsorted(self.vocabulary, tokens.hashes).clip(max=self.width - 1).astype(np.int32)
        known = self.vocabulary[found] == tokens.hashes
        starts = np.append(0, known.cumsum())[tokens.starts].astype(np.int32)
        values = sparse.csr_array(
            (np.ones(starts[-1], np.float32), found[known], starts), (len(column), self.width)
        )
        values.sum_duplicates()
        values.data = self.weights[values.indices]
        if self.unit == "words":
            norms = np.sqrt(values.power(2).sum(axis=1))
            values.data *= _TEXT_NORM / np.repeat(norms, np.diff(values.indptr))
        return values


@dataclass(frozen=True)
class _VectorEncoder:
    """One standardised matrix column for each position of a list of numbers."""

    name: str
    mean: Floats
    spread: Floats

    @classmethod
    def fit(cls, name: str, column: Column) -> _VectorEncoder:
        width = min(pc.max(pc.list_value_length(column)).as_py() or 0, _MAX_VECTOR_LENGTH)
        values = np.ma.masked_invalid(_padded(column.drop_null()[:: 1 + len(column) // 10_000], width))
        return cls(name, values.mean(axis=0).filled(0), np.ma.masked_equal(values.std(axis=0), 0).filled(1))

    @property
    def width(self) -> int:
        return len(self.mean)

    def transform(self, column: Column) -> sparse.csr_array:
        values = (_padded(column, self.width) - self.mean) / self.spread
        return sparse.csr_array(np.nan_to_num(values).clip(-1000, 1000).astype(np.float32))


@dataclass(frozen=True)
class SparseEncoder:
    """Maps the columns that a `Matrix` lacks, or holds only in part, to `SparseRows`."""

    encoders: tuple[_TokenEncoder | _VectorEncoder, ...] = ()

    @classmethod
    def fit(cls, table: pa.Table, features: Collection[Feature], keep: Mask, max_width: int) -> SparseEncoder:
        """Fits on all of a table's columns, of which a `Matrix` has the `features`.

        A token that occurs once teaches nothing and is left out, unless its row is among those to `keep`.
        """
        by_name, encoders = {feature.name: feature for feature in features}, []
        wanted = [
            (name, unit, column)
            for name, column in zip(table.column_names, table.columns, strict=True)
            for unit in _units(name, column, by_name.get(name))
        ]
        for name, unit, column in wanted:
            limit = max_width // len(wanted)
            encoders.append(
                _VectorEncoder.fit(name, column)
                if unit == "vector"
                else _TokenEncoder.fit(name, unit, column, keep, limit)
            )
        return cls(tuple(encoder for encoder in encoders if encoder.width))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(encoder.name for encoder in self.encoders))

    def transform(self, table: pa.Table) -> SparseRows | None:
        """Encodes a table that has all of `names`. None if there are none."""
        if not self.encoders:
            return None
        values = sparse.hstack([encoder.transform(table[encoder.name]) for encoder in self.encoders], "csr")
        return SparseRows(values, tuple((e.name, e.width) for e in self.encoders), np.arange(len(table)))


def is_prose(column: Column) -> bool:
    """Whether a column holds texts of several words, and too many different ones to be a category."""
    if not is_string(column):
        return False
    probe = column.drop_null()[:: 1 + len(column) // _PROBE_ROWS]
    varied = pc.count_distinct(probe).as_py() > max(20, len(probe) / 4)
    if not varied or infer_kind(probe) != "text":
        return False
    spaced = pc.mean(pc.match_substring(probe, " ")).as_py() > 0.5
    # Chinese and Japanese have no spaces, and three bytes a character.
    return bool(spaced or byte_lengths(probe).sum() > 2 * pc.sum(pc.utf8_length(probe)).as_py())


def _units(
    name: str, column: Column, feature: Feature | None
) -> list[Literal["value", "words", "items", "vector"]]:
    """The ways in which a column is encoded."""
    if column.null_count == len(column):
        return []
    if pa.types.is_list(column.type):
        items, lengths = column.type.value_type, pc.min_max(pc.list_value_length(column))
        is_vector = pa.types.is_floating(items) or (pa.types.is_integer(items) and lengths[0] == lengths[1])
        return ["vector" if is_vector else "items"]
    if is_prose(column):
        return ["value", "words"]
    if feature is not None and feature.kind == "category":
        return ["value"] if feature.levels > MAX_LEVELS else []
    discrete = is_string(column) or pa.types.is_integer(column.type) or pa.types.is_temporal(column.type)
    if (
        feature is None
        or (discrete and pc.count_distinct(column).as_py() >= _MIN_ID_VALUES)
        or ID_NAME.search(name)
    ):
        return ["value"] if infer_kind(column) else []
    return []


def _slices(column: Column) -> list[slice]:
    """Divides a column, since the work on its tokens takes about twenty times its bytes."""
    size = max(1, len(column) * _SLICE_BYTES // max(column.nbytes, 1))
    return [slice(start, start + size) for start in range(0, max(len(column), 1), size)]


def _repeated(parts: list[Ints]) -> tuple[Ints, Ints]:
    """The values that occur more than once, sorted, with their counts. It empties `parts`, to save memory."""
    values = np.concatenate(parts)
    parts.clear()
    values.sort()
    edges = np.flatnonzero(np.diff(np.concatenate([[False], values[1:] == values[:-1], [False]])))
    return values[edges[::2]], edges[1::2] - edges[::2] + 1


def _tokens(unit: Literal["value", "words", "items"], column: Column) -> Tokens:
    return {"value": value_tokens, "words": word_tokens, "items": list_tokens}[unit](column)


def _padded(column: Column, width: int) -> Floats:
    """Lists of numbers as the rows of an array, with NaN where one is shorter."""
    column = pc.list_slice(column, 0, width) if width else column.slice(0, 0)
    lengths = np.nan_to_num(to_numbers(pc.list_value_length(column)))
    values = np.full((len(column), width), np.nan, np.float32)
    values[np.arange(width) < lengths[:, None]] = to_numbers(pc.list_flatten(column))
    return values
