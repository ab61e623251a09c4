"""Keeping a pandas RangeIndex, whose labels are only a start and a step in the metadata.

Once rows leave, pandas would number the rest from 0. For the default index that is what it does
after any filter. A named or offset one means something, so it becomes a column, just as pandas
stores any other index, and a range again when all its rows are back.
"""

import json
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from retention_agent.formats.arrays import from_numpy
from retention_agent.formats.parquet.file_template import ARROW, PANDAS, FileTemplate
from retention_agent.formats.parquet.schema import reshape

KEY = b"retention_agent.range_index"
"""Holds the index column's name, and the metadata as it was before there was one."""


def labels(form: FileTemplate) -> range | None:
    """The labels of a named or offset RangeIndex."""
    index = _descriptor(form)
    if index is None or (index.get("name"), index["start"], index["step"]) == (None, 0, 1):
        return None
    return range(index["start"], index["stop"], index["step"])


def materialize(form: FileTemplate, rows: int) -> tuple[FileTemplate, range | None]:
    """The template with its RangeIndex as a last column, and the labels; or, if none is needed, as it is."""
    index = labels(form)
    return (as_column(form), index) if index is not None and len(index) == rows else (form, None)


def append_labels(table: pa.Table, form: FileTemplate, index: range, start: int) -> pa.Table:
    """The table, whose first row is at position `start`, with the column that `materialize` added."""
    values = index.start + index.step * np.arange(start, start + len(table))
    return table.append_column(pa.field(form.names[-1], pa.int64(), nullable=False), from_numpy(values))


def index_column(form: FileTemplate) -> str | None:
    """The column that `as_column` added."""
    name: str | None = form.document(KEY).get("column")
    return name if name in form.schema.columns else None


def as_column(form: FileTemplate) -> FileTemplate:
    index = _descriptor(form)
    if index is None:
        return form
    # Not the index's own name, which a column can share: that column may be dropped and come back.
    spare = (f"__index_level_{level}__" for level in count())
    label, name = index.get("name"), next(one for one in spare if one not in form.names)
    before = {key.decode(): value.decode() for key in (PANDAS, ARROW) if (value := form.get(key))}
    column = {"name": label, "field_name": name, "pandas_type": "int64", "numpy_type": "int64"}
    pandas = form.document(PANDAS)
    pandas |= {"index_columns": [name], "columns": [*pandas["columns"], column | {"metadata": None}]}
    wide = form.with_columns(form.names, name).put_document(PANDAS, pandas)
    return wide.put(KEY, json.dumps({"column": name, "before": before}).encode())


def as_range(form: FileTemplate) -> FileTemplate:
    """Undo `as_column`."""
    column = index_column(form)
    if column is None:
        return form
    for key, value in form.document(KEY)["before"].items():
        form = form.put(key.encode(), value.encode())
    schema = reshape(form.schema, tuple(name for name in form.names if name != column))
    return replace(form.put(KEY, None), schema=schema)


def _descriptor(form: FileTemplate) -> dict[str, Any] | None:
    indexes = form.document(PANDAS).get("index_columns", ())
    return indexes[0] if len(indexes) == 1 and isinstance(indexes[0], dict) else None
