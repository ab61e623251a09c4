"""Reading values in their logical types, for rules and selectors, and surveying a file from its footer."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from retention_agent.errors import FileError
from retention_agent.formats.arrays import batch_without_columns
from retention_agent.formats.arrow_types import child_fields, is_number, is_string, plain_type
from retention_agent.formats.base import BATCH_BYTES, ROW_ID, Column, FileInfo, Kind, Layout
from retention_agent.formats.parquet import footer, range_index, thrift
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.spec import ColumnChunk, ColumnMetaData, Physical, RowGroup, Statistics

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_KINDS: dict[Kind, Callable[[pa.DataType], bool]] = {
    "empty": types.is_null,
    "boolean": types.is_boolean,
    "integer": types.is_integer,
    "number": is_number,
    "date": types.is_date,
    "timestamp": types.is_timestamp,
    "text": is_string,
}


def survey(source: BatchReader) -> FileInfo:
    schema = open_schema(source.bare_template).schema_arrow
    try:
        writable_template(source)
        unwritable = None
    except FileError as error:
        unwritable = str(error)
    return FileInfo(
        _layout(source.bare_template, schema), source.rows, (), _time_ranges(source, schema), unwritable
    )


def writable_template(source: BatchReader) -> FileTemplate:
    """The template to rewrite a file with. Raises `FileError` for a file that can't be rewritten."""
    if any(name.lower() == ROW_ID for name in source.schema.columns):
        raise FileError(f"it has a column named {ROW_ID}, which the archive needs for row ids; rename it")
    if not source.schema.leaves:
        raise FileError("it has no columns")
    return source.template


def layout_of(template: FileTemplate) -> Layout:
    return _layout(template, open_schema(template).schema_arrow)


def owner_columns(template: FileTemplate) -> list[str]:
    """The names of the owner's columns, without the one that stands in for a RangeIndex."""
    index = range_index.index_column(template)
    return [name for name in template.names if name != index]


def read(source: BatchReader, template: FileTemplate, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Batches of these columns, typed by the template, in types that DuckDB takes."""
    require_columns(template, names)
    if not names:
        rows = batch_without_columns(min(source.rows, BATCH_BYTES // 8))
        yield from (rows.slice(0, source.rows - at) for at in range(0, source.rows, len(rows) or 1))
        return
    yield from (to_duckdb_types(batch, names) for batch in read_unconverted(source, template, names))


def read_unconverted(
    source: BatchReader, template: FileTemplate, names: Sequence[str], int96_unit: str = "us"
) -> Iterator[pa.RecordBatch]:
    """Batches of these columns, in the file's order of columns and in the types that Arrow gives them."""
    reader, leaves = open_file(source, template, int96_unit), source.schema.leaf_numbers(names)
    for number in range(len(source.group_rows)):
        yield from source.batches(reader, number, number, leaves, BATCH_BYTES)


def require_columns(template: FileTemplate, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in template.schema.columns]:
        raise FileError(f"it has no column {missing[0]!r}")


def to_duckdb_types(batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
    """These columns of a batch from Arrow's reader, in types that DuckDB takes."""
    batch = batch.select(names)
    schema = pa.schema([pa.field(field.name, _duckdb_type(field.type)) for field in batch.schema])
    columns = [c if c.type == t else c.cast(t) for c, t in zip(batch.columns, schema.types, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def open_file(source: BatchReader, template: FileTemplate, int96_unit: str = "us") -> pq.ParquetReader:
    """Arrow's reader for all of `source`, typed by the template's schema and metadata."""
    return open_groups(source.file, template, source.encoded_groups, source.created_by, int96_unit)


def open_schema(template: FileTemplate) -> pq.ParquetReader:
    """Arrow's reader for a file of this template without rows, to ask for its types."""
    return open_groups(pa.BufferReader(b""), template, [], b"")


def open_groups(
    file: pa.NativeFile,
    template: FileTemplate,
    groups: list[bytes],
    created_by: bytes,
    int96_unit: str = "us",
) -> pq.ParquetReader:
    """Arrow's reader for these encoded row groups of `file`, typed by the template."""
    view = footer.describe_groups(template.version, template.schema.encoded, groups, created_by)
    try:
        return footer.open_as(file, view | footer.metadata_field(template.metadata), int96_unit=int96_unit)
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"pyarrow can't read its schema: {error}") from error


def _duckdb_type(dtype: pa.DataType) -> pa.DataType:
    """The type itself, or the nearest one that DuckDB takes from Arrow."""
    if isinstance(dtype, pa.BaseExtensionType):
        return dtype if isinstance(dtype, pa.UuidType | pa.Bool8Type) else _duckdb_type(dtype.storage_type)
    if types.is_float16(dtype):
        return pa.float32()
    if types.is_decimal256(dtype):
        return pa.decimal128(dtype.precision, dtype.scale) if dtype.precision <= 38 else pa.float64()
    if not dtype.num_fields:
        return dtype
    fields = [field.with_type(_duckdb_type(field.type)) for field in child_fields(dtype)]
    if fields == child_fields(dtype):
        return dtype
    if types.is_map(dtype):
        return pa.map_(*fields[0].type)
    return pa.struct(fields) if types.is_struct(dtype) else pa.list_(fields[0])


def _layout(template: FileTemplate, schema: pa.Schema) -> Layout:
    essential, kinds = (template.essential_columns(), dict(zip(template.names, schema.types, strict=True)))
    blankable = {name for name in template.names if template.schema.nullable(name)} - essential
    columns = (Column(name, column_kind(kinds[name]), name in blankable) for name in owner_columns(template))
    return Layout("parquet", tuple(columns))


def column_kind(dtype: pa.DataType) -> Kind:
    dtype = _duckdb_type(plain_type(dtype))
    return next((name for name, test in _KINDS.items() if test(dtype)), "other")


def _time_ranges(source: BatchReader, schema: pa.Schema) -> dict[str, tuple[float, float]]:
    """The range of each date and timestamp column, in seconds since 1970, from the footer's statistics.

    Only those of plain signed integers are used, whose order no writer has got wrong.
    """
    kinds = dict(zip(source.schema.columns, schema.types, strict=True))
    units = {}
    for number, leaf in enumerate(source.schema.leaves):
        dtype = kinds[leaf.path[0]]
        if leaf.physical == Physical.INT32 and types.is_date(dtype):
            units[number] = Fraction(86_400)
        elif leaf.physical == Physical.INT64 and types.is_timestamp(dtype):
            units[number] = Fraction(1, _TICKS_PER_SECOND[dtype.unit])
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
    seconds = {n: [float(value * units[n]) for value in values] for n, values in bounds.items() if values}
    return {source.schema.leaves[n].path[0]: (min(values), max(values)) for n, values in seconds.items()}
