"""Tables to matrices. An encoder is fitted on a sample and applied to any later rows."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from blake3 import blake3

from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import LIMIT, Feature, Floats, Matrix, subsample
from retention_agent.features.values import Column, lengths, numbers, reading, words

__all__ = ["Encoder", "LabelEncoder"]

MAX_LEVELS = 1000
"""Rarer values of a category share one code with the values that the sample did not have."""

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|rowid)$|^unnamed: 0$|^__index_level_)|[a-z]I[Dd]$"
)
_FEW, _PROBED_ROWS = 20, 20_000


@dataclass(frozen=True)
class _Coding:
    feature: Feature
    vocabulary: tuple[str, ...] = ()
    origin: float = 0.0
    unit: float = 1.0

    def encode(self, column: Column) -> Floats:
        if self.feature.kind != "category":
            with np.errstate(over="ignore"):
                return np.clip((numbers(column) - self.origin) / self.unit, -LIMIT, LIMIT)
        found = words(column)
        code = {word: position for position, word in enumerate(self.vocabulary)}
        codes = [code.get(word, len(code)) for word in found.distinct.to_pylist()]
        return found.spread(np.array(codes, float), np.nan)


@dataclass(frozen=True)
class Encoder:
    """Leaves out what no model can judge: row numbers, unique keys, free text and nested values."""

    codings: tuple[_Coding, ...]

    @classmethod
    def fit(cls, table: pa.Table, exclude: Collection[str] = (), fixed: Collection[str] = ()) -> Encoder:
        """`exclude` names columns that are no input, and `fixed` inputs that may never be forgotten."""
        codings = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            coding = None if name in exclude else _fit_column(name, column)
            if coding is None:
                continue
            if name in fixed or _ID_NAME.search(name):
                coding = replace(coding, feature=replace(coding.feature, forgettable=False))
            codings.append(coding)
        return cls(tuple(codings))

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(coding.feature for coding in self.codings)

    def transform(self, table: pa.Table | pa.RecordBatch) -> Matrix:
        """A column that the table lacks is missing in every row."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        values = np.empty((table.num_rows, len(self.codings)), np.float32)
        # Sixteen float32 columns fill a cache line; writing them one at a time is several times slower.
        for start in range(0, len(self.codings), 16):
            group = self.codings[start : start + 16]
            block = np.full((len(group), table.num_rows), np.nan, np.float32)
            for position, coding in enumerate(group):
                if coding.feature.name in columns:
                    block[position] = coding.encode(columns[coding.feature.name])
            values[:, start : start + 16] = block.T
        return Matrix(values, self.features)


def _fit_column(name: str, column: Column) -> _Coding | None:
    if pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    kind = None if _is_free_text(column) else reading(column)
    if kind is None:
        return None
    if kind == "text":
        return _fit_category(name, column)
    values = numbers(column)
    digest = blake3(np.where(np.isnan(values), np.nan, values + 0.0).tobytes()).hexdigest(8)
    finite = values[np.isfinite(values)]
    origin, unit = _origin_and_unit(finite)
    if kind == "time":
        return _Coding(Feature(name, "time", forgettable=False, digest=digest), (), origin, unit)
    key = _is_key(finite)
    # A row number gives the label away in a sorted file, and says nothing about new rows.
    if key and (_ID_NAME.search(name) or np.median(np.diff(finite)) == 1):
        return None
    forgettable = not (key and len(finite) >= 100)
    return _Coding(Feature(name, "number", forgettable=forgettable, digest=digest), (), origin, unit)


def _is_free_text(column: Column) -> bool:
    """A few rows can show this. Listing the values of a long column would take several times its size."""
    if len(column) < 5 * _PROBED_ROWS or "string" not in str(column.type):
        return False
    probed = np.zeros(len(column), bool)
    probed[subsample(len(column), _PROBED_ROWS)] = True
    some = column.filter(probed)
    codes = words(some).codes if reading(some) == "text" else np.empty(0)
    codes = codes[codes >= 0]
    return len(codes) > _PROBED_ROWS / 4 and len(np.unique(codes)) > 0.995 * len(codes)


def _is_key(finite: Floats) -> bool:
    """Whole numbers that hardly ever repeat."""
    head = finite[:100_000]
    whole = len(head) > _FEW and bool(((head == np.floor(head)) & (np.abs(head) < 2.0**64)).all())
    return whole and len(np.unique(head)) > 0.98 * len(head)


def _origin_and_unit(finite: Floats) -> tuple[float, float]:
    """0 and 1, unless float32 would blur or overflow the values."""
    some = finite[:: max(1, len(finite) // 10_000)]
    if not some.any():
        return 0.0, 1.0
    low, high = (float(value) for value in np.quantile(some, [0.05, 0.95], method="nearest"))
    origin = 0.0
    if 0 < high - low < abs(low) / 1000:
        step = 2.0 ** np.ceil(np.log2(high - low))
        origin = float((np.floor(low / step) - 1) * step)
    typical = float(np.quantile(np.abs(some[some != 0] - origin), 0.5, method="lower"))
    return origin, 1.0 if 1e-12 < typical < 1e13 or not typical else float(2.0 ** np.floor(np.log2(typical)))


def _fit_category(name: str, column: Column) -> _Coding | None:
    found = words(column)
    counts = np.bincount(found.codes[found.codes >= 0], minlength=len(found.distinct))
    distinct = np.count_nonzero(counts)
    if distinct > _FEW and distinct > counts.sum() / 2:
        return None
    common = np.flatnonzero(counts > (distinct > _FEW))
    common = common[np.argsort(-counts[common], kind="stable")[:MAX_LEVELS]]
    # In the order of their text, as pandas and scikit-learn code them, so our trees split as users' do.
    vocabulary = tuple(sorted(found.distinct[int(i)].as_py() for i in common))
    prose = np.average(lengths(found.distinct), weights=counts) > 50
    forgettable = not prose and distinct <= MAX_LEVELS
    return _Coding(
        Feature(name, "category", len(vocabulary) + 1, bool(forgettable), found.digest()), vocabulary
    )
