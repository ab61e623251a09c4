"""The columns of a source, across its files."""

from collections.abc import Iterable

import pyarrow as pa

from retention_agent.catalog.inventory import SourceFile
from retention_agent.formats.base import Kind

_ARROW_TYPES: dict[Kind, pa.DataType] = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "text": pa.string(),
}


def column_types(files: Iterable[SourceFile]) -> dict[str, pa.DataType]:
    """Every column and partition by its first spelling, with a type to give it in files that lack it."""
    found: dict[str, tuple[str, pa.DataType]] = {}
    layouts = set()

    def add(name: str, dtype: pa.DataType) -> None:
        first, known = found.get(name.lower(), (name, pa.null()))
        found[name.lower()] = first, dtype if known == pa.null() else known

    for file in files:
        if file.survey and file.survey.layout not in layouts:
            layouts.add(file.survey.layout)
            for column in file.survey.layout.columns:
                add(column.name, _ARROW_TYPES.get(column.kind, pa.null()))
        for name, value in file.partitions.items():
            add(name, value.type)
    return dict(found.values())
