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
from retention_agent.formats.parquet.schema import project_schema

KEY = b"retention_agent.range_index"
"""The metadata key that holds the index column's name, and the metadata from before there was one."""


def labels(template: FileTemplate) -> range | None:
    """The labels of a named or offset RangeIndex."""
    index = _descriptor(template)
    if index is None or (index.get("name"), index["start"], index["step"]) == (None, 0, 1):
        return None
    return range(index["start"], index["stop"], index["step"])


def materialize(template: FileTemplate, rows: int) -> tuple[FileTemplate, range | None]:
    """The template with its RangeIndex as a last column, and the labels; or, if none is needed, as it is."""
    index = labels(template)
    return (as_column(template), index) if index is not None and len(index) == rows else (template, None)


def append_labels(table: pa.Table, template: FileTemplate, index: range, start: int) -> pa.Table:
    """The table, whose first row is at position `start`, with the column that `materialize` added."""
    values = index.start + index.step * np.arange(start, start + len(table))
    return table.append_column(pa.field(template.names[-1], pa.int64(), nullable=False), from_numpy(values))


def index_column(template: FileTemplate) -> str | None:
    """The column that `as_column` added."""
    name: str | None = template.document(KEY).get("column")
    return name if name in template.schema.columns else None


def as_column(template: FileTemplate) -> FileTemplate:
    """The template with its RangeIndex, if it has one, as a last int64 column."""
    index = _descriptor(template)
    if index is None:
        return template
    # Not the index's own name, which a column can share: that column may be dropped and come back.
    spare = (f"__index_level_{level}__" for level in count())
    label, name = index.get("name"), next(one for one in spare if one not in template.names)
    before = {key.decode(): value.decode() for key in (PANDAS, ARROW) if (value := template.get(key))}
    column = {"name": label, "field_name": name, "pandas_type": "int64", "numpy_type": "int64"}
    pandas = template.document(PANDAS)
    pandas |= {"index_columns": [name], "columns": [*pandas["columns"], column | {"metadata": None}]}
    wide = template.with_columns(template.names, name).put_document(PANDAS, pandas)
    return wide.put(KEY, json.dumps({"column": name, "before": before}).encode())


def as_range(template: FileTemplate) -> FileTemplate:
    """Undo `as_column`."""
    column = index_column(template)
    if column is None:
        return template
    for key, value in template.document(KEY)["before"].items():
        template = template.put(key.encode(), value.encode())
    schema = project_schema(template.schema, tuple(name for name in template.names if name != column))
    return replace(template.put(KEY, None), schema=schema)


def _descriptor(template: FileTemplate) -> dict[str, Any] | None:
    indexes = template.document(PANDAS).get("index_columns", ())
    return indexes[0] if len(indexes) == 1 and isinstance(indexes[0], dict) else None
