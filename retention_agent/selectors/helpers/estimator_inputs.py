"""Converts the estimators' arrays and data frames to matrices and labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Feature, Ints, Labels, Matrix
from retention_agent.features.values import encode_text
from retention_agent.policy.model import Task


@dataclass(frozen=True)
class EstimatorInputs:
    x: Matrix
    positions: Ints
    """Where each of the matrix's columns is in the user's data, which may have others too."""


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def read_inputs(data: Any, lossless: bool) -> EstimatorInputs:
    """Convert X. A numeric array is taken as it is, and a frame is encoded as a policy's table is.

    With `lossless`, every column becomes a category with a code for each distinct value.
    """
    if not lossless and not is_frame(data) and data.dtype.kind in "biuf":
        return EstimatorInputs(Matrix.of(data), np.arange(data.shape[1]))
    table = _to_table(data)
    if lossless:
        return EstimatorInputs(_exact_codes(table), np.arange(table.num_columns))
    x = Encoder.fit(table).transform(table)
    if not x.features:
        raise UsageError("X has no column that a model can use: all are identifiers, free text or nested")
    return EstimatorInputs(
        x, np.array([table.schema.get_field_index(feature.name) for feature in x.features])
    )


def read_labels(y: np.ndarray, task: Task | None) -> tuple[Labels, np.ndarray | None]:
    """Return the labels, and the user's own value for each class. None and NaN mean no label."""
    column = _to_column(y)
    labels = LabelEncoder.fit(column, task).transform(column)
    if labels.regression:
        return labels, None
    known = np.flatnonzero(labels.known)
    row_of_class = np.zeros(labels.classes, int)
    row_of_class[labels.values[known]] = known
    return labels, y[row_of_class]


def _to_table(data: Any) -> pa.Table:
    if not is_frame(data):
        return pa.table({f"x{i}": _to_column(column) for i, column in enumerate(data.T)})
    if not hasattr(data, "iloc"):
        return pa.table(data)
    names = [str(name) for name in data.columns]
    if len(set(names)) < len(names):
        raise UsageError("two of X's columns have the same name: rename one")
    return pa.table({name: _to_column(data.iloc[:, i]) for i, name in enumerate(names)})


def _to_column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Python objects of mixed types
        absent = [value is None or (isinstance(value, float) and np.isnan(value)) for value in values]
        return pa.array([str(value) for value in values], mask=np.array(absent))


def _exact_codes(table: pa.Table) -> Matrix:
    """Encode every column so that only equal values get equal codes."""
    values = np.empty((table.num_rows, table.num_columns))
    features = []
    for i, name in enumerate(table.column_names):
        column = table.column(i)
        if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
            column = pa.array([repr(value) for value in column.to_pylist()])
        encoded = encode_text(column)
        values[:, i] = encoded.codes
        features.append(Feature(name, "category", len(encoded.distinct), digest=encoded.digest()))
    return Matrix(values, tuple(features))
