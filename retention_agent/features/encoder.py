"""Encodes tables as matrices. An encoder is fitted on a sample and applied to any later rows."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from blake3 import blake3

from retention_agent.features.matrix import MAX_MAGNITUDE, Feature, Floats, Matrix, canonical_bits, subsample
from retention_agent.features.values import (
    Column,
    byte_lengths,
    encode_text,
    infer_kind,
    is_string,
    to_numbers,
)
from retention_agent.formats.arrays import from_numpy

MAX_LEVELS = 1000
"""The most values of a category that get their own code. The rest share one with unseen values."""

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|rowid)$|^unnamed: 0$|^__index_level_)|[a-z]I[Dd]$"
)
_FEW_VALUES, _PROBE_ROWS = 20, 20_000


@dataclass(frozen=True)
class _ColumnEncoder:
    """Encodes a category by its position in `vocabulary`, and a number as (value - origin) / unit."""

    feature: Feature
    vocabulary: tuple[str, ...] = ()
    origin: float = 0.0
    unit: float = 1.0

    def encode(self, column: Column) -> Floats:
        if self.feature.kind != "category":
            with np.errstate(over="ignore"):
                return np.clip((to_numbers(column) - self.origin) / self.unit, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        encoded = encode_text(column)
        code_of = {text: code for code, text in enumerate(self.vocabulary)}
        codes = [code_of.get(text, len(code_of)) for text in encoded.distinct.to_pylist()]
        return encoded.per_row(np.array(codes, float), np.nan)


@dataclass(frozen=True)
class Encoder:
    """Maps a table to a `Matrix`, without row numbers, unique keys, free text and nested values."""

    columns: tuple[_ColumnEncoder, ...]

    @classmethod
    def fit(cls, table: pa.Table, exclude: Collection[str] = (), fixed: Collection[str] = ()) -> Encoder:
        """Fit on a table, without the columns in `exclude`. Those in `fixed` may never be forgotten."""
        columns = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            encoder = None if name in exclude else _fit_column(name, column)
            if encoder is None:
                continue
            if name in fixed or ID_NAME.search(name):
                encoder = replace(encoder, feature=replace(encoder.feature, forgettable=False))
            columns.append(encoder)
        return cls(tuple(columns))

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(encoder.feature for encoder in self.columns)

    def transform(self, table: pa.Table | pa.RecordBatch) -> Matrix:
        """Encode a table. A column that it lacks is missing in every row."""
        by_name = dict(zip(table.column_names, table.columns, strict=True))
        values = np.empty((table.num_rows, len(self.columns)), np.float32)
        # Sixteen float32 columns fill a cache line; `pca` on a frame is 1.25 times as fast for it.
        for start in range(0, len(self.columns), 16):
            group = self.columns[start : start + 16]
            block = np.full((len(group), table.num_rows), np.nan, np.float32)
            for position, encoder in enumerate(group):
                if encoder.feature.name in by_name:
                    block[position] = encoder.encode(by_name[encoder.feature.name])
            values[:, start : start + 16] = block.T
        return Matrix(values, self.features)


def _fit_column(name: str, column: Column) -> _ColumnEncoder | None:
    """The encoder for one column, or None if no model can use the column."""
    if pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    kind = None if _is_free_text(column) else infer_kind(column)
    if kind is None:
        return None
    if kind == "text":
        return _fit_category(name, column)
    values = to_numbers(column)
    digest = blake3(canonical_bits(values).tobytes()).hexdigest(8)
    finite = values[np.isfinite(values)]
    origin, unit = _origin_and_unit(finite)
    if kind == "time":
        return _ColumnEncoder(Feature(name, "time", forgettable=False, digest=digest), (), origin, unit)
    is_key = _is_key(finite)
    # A row number gives the label away in a sorted file, and says nothing about new rows.
    if is_key and (ID_NAME.search(name) or np.median(np.diff(finite)) == 1):
        return None
    forgettable = not (is_key and len(finite) >= 100)
    return _ColumnEncoder(Feature(name, "number", forgettable=forgettable, digest=digest), (), origin, unit)


def _is_free_text(column: Column) -> bool:
    """Whether a sample of a long string column is nearly all distinct.

    This spares dictionary-encoding the whole column, which takes several times its size in memory.
    """
    if len(column) < 5 * _PROBE_ROWS or not is_string(column):
        return False
    sample = column.cast(pa.large_string()).take(from_numpy(subsample(len(column), _PROBE_ROWS)))
    codes = encode_text(sample).codes if infer_kind(sample) == "text" else np.empty(0)
    codes = codes[codes >= 0]
    return len(codes) > _PROBE_ROWS / 4 and len(np.unique(codes)) > 0.995 * len(codes)


def _is_key(finite: Floats) -> bool:
    """Whether the values are whole numbers that hardly ever repeat."""
    head = finite[:100_000]
    whole = len(head) > _FEW_VALUES and bool(((head == np.floor(head)) & (np.abs(head) < 2.0**64)).all())
    return whole and len(np.unique(head)) > 0.98 * len(head)


def _origin_and_unit(finite: Floats) -> tuple[float, float]:
    """The offset and divisor that keep the values distinct and finite in float32: normally 0 and 1."""
    sample = finite[:: max(1, len(finite) // 10_000)]
    if not sample.any():
        return 0.0, 1.0
    low, high = (float(value) for value in np.quantile(sample, [0.05, 0.95], method="nearest"))
    origin = 0.0
    if 0 < high - low < abs(low) / 1000:
        step = 2.0 ** np.ceil(np.log2(high - low))
        origin = float((np.floor(low / step) - 1) * step)
    typical = float(np.quantile(np.abs(sample[sample != 0] - origin), 0.5, method="lower"))
    return origin, 1.0 if 1e-12 < typical < 1e13 or not typical else float(2.0 ** np.floor(np.log2(typical)))


def _fit_category(name: str, column: Column) -> _ColumnEncoder | None:
    """The encoder for a text column, or None if most of its values are distinct."""
    encoded = encode_text(column)
    counts = np.bincount(encoded.codes[encoded.codes >= 0], minlength=len(encoded.distinct))
    distinct = np.count_nonzero(counts)
    if distinct > _FEW_VALUES and distinct > counts.sum() / 2:
        return None
    common = np.flatnonzero(counts > (distinct > _FEW_VALUES))
    common = common[np.argsort(-counts[common], kind="stable")[:MAX_LEVELS]]
    # Sorted, as pandas and scikit-learn code categories, so that trees split as the user's own do.
    vocabulary = tuple(sorted(encoded.distinct[int(i)].as_py() for i in common))
    long_text = np.average(byte_lengths(encoded.distinct), weights=counts) > 50
    forgettable = not long_text and distinct <= MAX_LEVELS
    return _ColumnEncoder(
        Feature(name, "category", len(vocabulary) + 1, bool(forgettable), encoded.digest()), vocabulary
    )
