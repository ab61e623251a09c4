"""Arrays and data frames as matrices and labels, for the estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Feature, Ints, Labels, Matrix
from retention_agent.features.values import words
from retention_agent.policy.model import Task


@dataclass(frozen=True)
class EstimatorInputs:
    x: Matrix
    positions: Ints
    """Where each of the matrix's columns is in the user's data, which may have others too."""


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def read_inputs(data: Any, lossless: bool) -> EstimatorInputs:
    """A numeric array is taken as it is. A frame is encoded as a policy's table would be."""
    if not lossless and not is_frame(data) and data.dtype.kind in "biuf":
        return EstimatorInputs(Matrix.of(data), np.arange(data.shape[1]))
    table = _table(data)
    if lossless:
        return EstimatorInputs(_codes(table), np.arange(table.num_columns))
    x = Encoder.fit(table).transform(table)
    if not x.features:
        raise UsageError("X has no column that a model can use: all are identifiers, free text or nested")
    return EstimatorInputs(
        x, np.array([table.schema.get_field_index(feature.name) for feature in x.features])
    )


def read_labels(y: np.ndarray, task: Task | None) -> tuple[Labels, np.ndarray | None]:
    """The labels, and each class as the user spelt it. None and NaN are rows without a label."""
    column = _column(y)
    labels = LabelEncoder.fit(column, task).transform(column)
    if labels.regression:
        return labels, None
    known = np.flatnonzero(labels.known)
    example = np.zeros(labels.classes, int)
    example[labels.values[known]] = known
    return labels, y[example]


def _table(data: Any) -> pa.Table:
    if not is_frame(data):
        return pa.table({f"x{i}": _column(column) for i, column in enumerate(data.T)})
    if not hasattr(data, "iloc"):
        return pa.table(data)
    names = [str(name) for name in data.columns]
    if len(set(names)) < len(names):
        raise UsageError("two of X's columns have the same name: rename one")
    return pa.table({name: _column(data.iloc[:, i]) for i, name in enumerate(names)})


def _column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Python objects of mixed types
        absent = [value is None or (isinstance(value, float) and np.isnan(value)) for value in values]
        return pa.array([str(value) for value in values], mask=np.array(absent))


def _codes(table: pa.Table) -> Matrix:
    """Equal codes for equal values and no others, in every column, with a digest of what they stand for."""
    values = np.empty((table.num_rows, table.num_columns))
    features = []
    for i, name in enumerate(table.column_names):
        column = table.column(i)
        if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
            column = pa.array([repr(value) for value in column.to_pylist()])
        found = words(column)
        values[:, i] = found.codes
        features.append(Feature(name, "category", len(found.distinct), digest=found.digest()))
    return Matrix(values, tuple(features))
