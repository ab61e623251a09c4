"""Writing typed rows the way the hot file was written, with metadata that fits their schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.errors import FileError
from retention_agent.formats.mapped.parquet_plan import BaseFile, ParquetMergePlan
from retention_agent.formats.parquet import range_index, typed
from retention_agent.formats.parquet.file_template import ARROW, PANDAS, SCHEMA_COPIES, FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.writer import GROUP_BYTES, GROUP_ROWS
from retention_agent.runtime.resources import current_budget

_GROUPS_IN_MEMORY = 10
_NamedLeaf = tuple[str, pq.ColumnSchema]
"""A stored column, with the name of the top-level column that it belongs to."""


def row_groups(tables: Iterator[pa.Table], base: BaseFile) -> Iterator[pa.Table]:
    """The same rows, in tables of about the size of the hot file's row groups."""
    max_rows = base.template.settings.group_rows or GROUP_ROWS
    budget = min(GROUP_BYTES, current_budget().memory // _GROUPS_IN_MEMORY)
    buffered: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        while len(table):
            head, table = table.slice(0, max_rows - rows), table.slice(min(max_rows - rows, len(table)))
            buffered.append(head)
            rows, size = rows + len(head), size + head.nbytes
            if rows == max_rows or size >= budget:
                yield pa.concat_tables(buffered)
                buffered, rows, size = [], 0, 0
    if buffered:
        yield pa.concat_tables(buffered)


def write_row_groups(
    groups: Iterator[pa.Table], plan: ParquetMergePlan, schema: pa.Schema, out: Path
) -> None:
    """Write each table, which has plain types, as one row group of a file with `schema`."""
    schema = schema.with_metadata(_metadata(plan, schema))
    with (
        pa.OSFile(bytes(out), "wb") as file,
        pq.ParquetWriter(file, schema, **_options(plan.base, schema)) as writer,
    ):
        for table in groups:
            columns = [
                plan.labels.encode(values.combine_chunks(), field)
                if pa.types.is_dictionary(field.type)
                else values.cast(field.type)
                for values, field in zip(table.columns, schema, strict=True)
            ]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema), len(table))


def _metadata(plan: ParquetMergePlan, schema: pa.Schema) -> dict[bytes, bytes]:
    """The hot file's key-value metadata, without what the new schema makes untrue."""
    base = plan.base
    metadata = {key: value or b"" for key, value in base.template.metadata if key != ARROW}
    metadata |= base.schema.metadata or {}
    if base.labels is not None or not schema.equals(base.schema):
        for key in (range_index.KEY, *SCHEMA_COPIES):
            metadata.pop(key, None)
    pandas = base.template.document(PANDAS)
    if "columns" in pandas and not schema.equals(base.schema):
        entries = plan.entries | {one.get("field_name", one["name"]): one for one in pandas["columns"]}
        pandas["columns"] = [_pandas_entry(field, plan, entries.get(field.name)) for field in schema]
        if not entries.keys() >= set(schema.names):
            pandas["column_indexes"] = []  # It may say that all the names are numbers.
        metadata[PANDAS] = json.dumps(pandas).encode()
    return metadata


def _pandas_entry(field: pa.Field, plan: ParquetMergePlan, old: dict[str, Any] | None) -> dict[str, Any]:
    """A column's pandas metadata: the old entry if its type is unchanged, else one that defers to Arrow."""
    if old and field.type == plan.fields[field.name.lower()].type:
        return old
    names = {"name": old["name"] if old else field.name, "field_name": field.name}
    return names | {"pandas_type": "object", "numpy_type": "object", "metadata": None}


def _leaves(template: FileTemplate) -> list[_NamedLeaf]:
    described = typed.open_schema(template).metadata.schema
    return [(leaf.path[0], one) for leaf, one in zip(template.schema.leaves, described, strict=True)]


def _options(base: BaseFile, schema: pa.Schema) -> dict[str, Any]:
    """The writer's options. Raises `FileError` if none would keep a column's type."""
    template, settings, before = base.template, base.template.settings, _leaves(base.template)
    stored = {(leaf.physical_type, leaf.logical_type.type) for _, leaf in before}
    times = [leaf.logical_type.to_json() for _, leaf in before if leaf.logical_type.type == "TIME"]
    options = {
        "use_deprecated_int96_timestamps": ("INT96", "NONE") in stored,
        "store_decimal_as_integer": bool(stored & {("INT32", "DECIMAL"), ("INT64", "DECIMAL")}),
        "write_time_adjusted_to_utc": any(json.loads(time)["isAdjustedToUTC"] for time in times),
        "data_page_version": "2.0" if settings.pages_v2 else "1.0",
        "write_page_checksum": settings.checksums,
        "write_page_index": settings.page_index,
    }
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, schema, **options).close()
    after = _leaves(BatchReader(pa.BufferReader(empty.getvalue())).bare_template)
    _require_same_meaning(template, before, after)
    codecs = {leaf.path[0]: settings.leaf(leaf.path).codec for leaf in template.schema.leaves}
    default = next(iter(codecs.values()))
    return options | {"compression": {leaf.path: codecs.get(name, default) for name, leaf in after}}


def _require_same_meaning(template: FileTemplate, before: list[_NamedLeaf], after: list[_NamedLeaf]) -> None:
    """Refuse to write an interval or a geometry as bare bytes, or any other timestamp as INT96."""

    def bare(leaves: list[_NamedLeaf]) -> set[str]:
        kinds = ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY", "INT96")
        return {n for n, leaf in leaves if leaf.physical_type in kinds and leaf.logical_type.type == "NONE"}

    annotated = {leaf.path[0] for leaf in template.schema.leaves if leaf.annotated}
    if lost := (bare(after) & annotated) - bare(before):
        raise FileError(f"its column {min(lost)!r} has a type that pyarrow can't write back as it is")
