"""Values as users mean them, for rules and selectors, and what a footer says about them."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from retention_agent.errors import FileError
from retention_agent.formats.base import BATCH_BYTES, ROW_ID, Column, FileInfo, Kind, Layout
from retention_agent.formats.parquet import footer, range_index, thrift
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.spec import (
    ColumnChunk,
    ColumnMetaData,
    FileMetaData,
    Physical,
    RowGroup,
    Statistics,
)

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_KINDS: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("empty", ("null",)),
    ("boolean", ("bool",)),
    ("integer", ("int", "uint")),
    ("number", ("float", "double", "decimal")),
    ("date", ("date",)),
    ("timestamp", ("timestamp",)),
    ("text", ("string", "large_string")),
)


def survey(source: BatchReader) -> FileInfo:
    schema = _open(source.file, source.outline, []).schema_arrow
    try:
        writable_form(source)
        unwritable = None
    except FileError as error:
        unwritable = str(error)
    return FileInfo(_layout(source.outline, schema), source.rows, (), _times(source, schema), unwritable)


def writable_form(source: BatchReader) -> FileTemplate:
    """The form to rewrite a file in. Raises `FileError` where there is none."""
    if any(name.lower() == ROW_ID for name in source.schema.columns):
        raise FileError(f"it has a column named {ROW_ID}, which archive parts need for themselves; rename it")
    if not source.schema.leaves:
        raise FileError("it has no columns")
    return source.form


def layout_of(form: FileTemplate) -> Layout:
    return _layout(form, _open(pa.BufferReader(b""), form, []).schema_arrow)


def visible(form: FileTemplate) -> list[str]:
    """The owner's columns: not the one that stands in for a RangeIndex."""
    index = range_index.index_column(form)
    return [name for name in form.names if name != index]


def read(source: BatchReader, form: FileTemplate, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """These columns, typed by `form`'s schema and metadata."""
    require(form, names)
    if not names:
        rows = pa.RecordBatch.from_arrays([pa.nulls(min(source.rows, BATCH_BYTES // 8))], [""]).select([])
        yield from (rows.slice(0, source.rows - at) for at in range(0, source.rows, len(rows) or 1))
        return
    reader = _open(source.file, form, source.encoded_groups, source.footer.get(FileMetaData.CREATED_BY, b""))
    leaves = source.schema.leaf_numbers(names)
    for number in range(len(source.group_rows)):
        for batch in source.batches(reader, number, number, leaves, BATCH_BYTES):
            yield usable_batch(batch, names)


def require(form: FileTemplate, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in form.schema.columns]:
        raise FileError(f"it has no column {missing[0]!r}")


def usable_batch(batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
    """These columns of a batch from Arrow's reader, in types that DuckDB takes."""
    batch = batch.select(names)
    schema = pa.schema([pa.field(field.name, _usable(field.type)) for field in batch.schema])
    columns = [c if c.type == t else c.cast(t) for c, t in zip(batch.columns, schema.types, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def open_groups(source: BatchReader, file: pa.NativeFile, groups: list[bytes]) -> pq.ParquetReader:
    """Arrow's reader for row groups that lie in `file` and have the source's types."""
    return _open(file, source.outline, groups, source.footer.get(FileMetaData.CREATED_BY, b""))


def _open(
    file: pa.NativeFile, form: FileTemplate, groups: list[bytes], created_by: bytes = b""
) -> pq.ParquetReader:
    view = {
        FileMetaData.VERSION: form.version,
        FileMetaData.SCHEMA: form.schema.encoded,
        FileMetaData.ROWS: 0,
        FileMetaData.GROUPS: groups,
    }
    try:
        return footer.open_as(
            file, view | {FileMetaData.CREATED_BY: created_by} | footer.metadata_field(form.metadata)
        )
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"pyarrow can't read its schema: {error}") from error


def _usable(kind: pa.DataType) -> pa.DataType:
    """The type itself, or the nearest one that DuckDB takes from Arrow."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind if isinstance(kind, pa.UuidType | pa.Bool8Type) else _usable(kind.storage_type)
    if types.is_float16(kind):
        return pa.float32()
    if types.is_decimal256(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.float64()
    if not kind.num_fields:
        return kind
    fields = [kind.field(i).with_type(_usable(kind.field(i).type)) for i in range(kind.num_fields)]
    if all(field.type == kind.field(i).type for i, field in enumerate(fields)):
        return kind
    if types.is_map(kind):
        return pa.map_(*fields[0].type)
    return pa.struct(fields) if types.is_struct(kind) else pa.list_(fields[0])


def _layout(form: FileTemplate, schema: pa.Schema) -> Layout:
    anchored, kinds = form.anchored(), dict(zip(form.names, schema.types, strict=True))
    columns = (
        Column(name, _kind(kinds[name]), form.schema.nullable(name) and name not in anchored)
        for name in visible(form)
    )
    return Layout("parquet", tuple(columns))


def _kind(kind: pa.DataType) -> Kind:
    name = str(kind.value_type if types.is_dictionary(kind) else _usable(kind))
    return next((found for found, prefixes in _KINDS if name.startswith(prefixes)), "other")


def _times(source: BatchReader, schema: pa.Schema) -> dict[str, tuple[float, float]]:
    """From the statistics of plain signed integers, whose order no writer has got wrong."""
    kinds = dict(zip(source.schema.columns, schema.types, strict=True))
    units = {}
    for number, leaf in enumerate(source.schema.leaves):
        kind = kinds[leaf.path[0]]
        if leaf.physical == Physical.INT32 and types.is_date(kind):
            units[number] = Fraction(86_400)
        elif leaf.physical == Physical.INT64 and types.is_timestamp(kind):
            units[number] = Fraction(1, _TICKS_A_SECOND[kind.unit])
    bounds: dict[int, list[int]] = {number: [] for number in units}
    for group in source.groups() if units else ():
        for number in list(bounds):
            meta = group[RowGroup.CHUNKS][number][ColumnChunk.META]
            found = thrift.decode(meta.get(ColumnMetaData.STATISTICS, b"\0"))[0]
            low = found.get(Statistics.MIN, found.get(Statistics.OLD_MIN))
            high = found.get(Statistics.MAX, found.get(Statistics.OLD_MAX))
            if low and high:
                bounds[number] += [int.from_bytes(value, "little", signed=True) for value in (low, high)]
            elif found.get(Statistics.NULLS, 0) != meta[ColumnMetaData.VALUES]:
                del bounds[number]
    return {
        source.schema.leaves[number].path[0]: (
            float(min(values) * units[number]),
            float(max(values) * units[number]),
        )
        for number, values in bounds.items()
        if values
    }
