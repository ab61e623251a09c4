"""128-bit digests of a file's rows, equal for rows whose values have the same text in any format."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import Batch, read_rows, rebatch
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.sql import sandboxed_connection
from retention_agent.errors import FileError
from retention_agent.formats.arrow_types import child_fields, plain_type
from retention_agent.formats.base import Column
from retention_agent.runtime.prefetch import ordered_map

SCHEMA = pa.schema({"high": pa.uint64(), "low": pa.uint64(), "id": pa.uint32()})
BYTES_A_ROW = sum(dtype.byte_width for dtype in SCHEMA.types)
FileRows = tuple[SourceFile, BitMap]
_BATCH_ROWS = 100_000
_SEPARATOR = "\x01"
"""Starts each value, with its column's number. It is escaped in text, so different rows never collide."""


@dataclass(frozen=True)
class Fingerprinter:
    context: TaskContext
    numbers: Mapping[str, int]
    """A number for each lower-case column that is compared: the keys, or all of every file."""
    keyed: bool

    def __call__(self, task: FileRows) -> Path | pa.Buffer:
        """Digest the rows into an Arrow stream of `SCHEMA`: a scratch file, or on a cluster a buffer."""
        file, rows = task
        keys = set(self.numbers) if self.keyed else None
        blanks = (blank for name, blank in file.lineage.taken_cells.items() if not keys or name in keys)
        batches = rebatch(
            read_rows(self.context, _numbers_as_text(file), keys, rows.difference(*blanks)), _BATCH_ROWS
        )
        path = None if self.context.on_cluster else self.context.scratch / secrets.token_hex(8)
        with pa.OSFile(bytes(path), "wb") if path else pa.BufferOutputStream() as sink:
            with pa.ipc.new_stream(sink, SCHEMA) as writer:
                for table in ordered_map(partial(_digests, self.numbers, self.keyed), batches):
                    writer.write_table(table)
            return path or sink.getvalue()


def _numbers_as_text(file: SourceFile) -> SourceFile:
    """The file with its numbers read as text: `1.1` and `1.10` are one number, but two versions."""
    if not (file.record and file.survey) or file.survey.layout.format == "parquet":
        return file
    layout = file.survey.layout
    columns = tuple(Column(c.name, "text") if c.kind in ("integer", "number") else c for c in layout.columns)
    survey = replace(file.survey, layout=replace(layout, columns=columns))
    return replace(file, record=replace(file.record, survey=survey))


def _has_nanoseconds(dtype: pa.DataType) -> bool:
    dtype = plain_type(dtype)
    nested = (field.type for field in child_fields(dtype))
    return getattr(dtype, "unit", None) == "ns" or any(map(_has_nanoseconds, nested))


def _text_expression(name: str, column: pa.ChunkedArray, alias: str) -> tuple[pa.ChunkedArray, str]:
    """The column as DuckDB should get it, and the SQL that turns its values into text."""
    dtype, text = column.type, f"{alias}::VARCHAR"
    if _has_nanoseconds(dtype):
        # DuckDB would cut nanoseconds to microseconds.
        if pa.types.is_nested(dtype):
            raise FileError(f"the nanoseconds within `{name}` can't be compared; name `keys`")
        return column.cast(pa.int64()), f"{text} || '{_SEPARATOR}ns'"
    if pa.types.is_timestamp(dtype) and dtype.tz:
        # Formatting a time in a zone, even in UTC, takes longer than all the rest of a row.
        return column.cast(pa.timestamp(dtype.unit)), f"{text} || '+00'"
    escaped = f"replace({text}, '{_SEPARATOR}', '{_SEPARATOR}+')"
    return column, text if pa.types.is_primitive(dtype) else escaped


def _digests(numbers: Mapping[str, int], keyed: bool, batch: Batch) -> pa.Table:
    ids, table = batch
    present = dict(zip(map(str.lower, table.column_names), table.columns, strict=True))
    if not present or (keyed and len(present) < len(numbers)):
        return SCHEMA.empty_table()
    columns, fields = {"id": pa.array(ids, pa.uint32())}, []
    for number, name in sorted((numbers[name], name) for name in present):
        columns[f"c{number}"], text = _text_expression(name, present[name], f"c{number}")
        # `concat` skips a NULL, which is thus the same as a column that the file lacks.
        fields.append(f"'{_SEPARATOR}{number}:' || {text}")
    # Rows with no value for a key are unknown, not alike.
    known = " AND ".join(f"{alias} IS NOT NULL" for alias in columns) if keyed else "true"
    connection, row_text = sandboxed_connection(), f"concat({', '.join(fields)})"
    try:
        connection.register("batch", pa.table(columns))
        digests = connection.sql(
            f"""SELECT (digest >> 64)::UBIGINT AS high, (digest & {2**64 - 1})::UBIGINT AS low, id
            FROM (SELECT md5_number({row_text}) AS digest, id FROM batch WHERE {known})"""
        )
        return digests.to_arrow_table().cast(SCHEMA)
    except (duckdb.NotImplementedException, duckdb.DataError, duckdb.ProgrammingError):
        raise FileError("one of its columns has a type that can't be compared; name `keys`") from None
    finally:
        connection.unregister("batch")
