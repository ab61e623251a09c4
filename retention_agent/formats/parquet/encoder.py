"""Encoding stored values as one row group, in memory."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.errors import FileError
from retention_agent.formats.arrays import to_array
from retention_agent.formats.parquet import column_ops, footer
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.schema import Schema
from retention_agent.formats.parquet.settings import DICTIONARY
from retention_agent.formats.parquet.spec import Converted, FileMetaData, SchemaElement
from retention_agent.formats.parquet.thrift import Struct

SIGNATURE = b"(build retention-agent)"

_PAGE_ROWS = 1 << 17
"""Rows in a page, many since statistics cost by the page. With a page index, pyarrow's smaller size stays."""
_BATCH_VALUES, _PAGE_BYTES = 1 << 15, 1 << 19
"""A page can end only between batches of values, and each batch has a cost of its own."""
_BLOOM_ERROR_RATE, _BLOOM_BITS = 0.01, 11
"""A Bloom filter's rate of false positives, and the bits for each value that this rate takes."""
_LEVELS = {"ZSTD": 1, "GZIP": 6}


@lru_cache(maxsize=16)
def stored_schema(schema: Schema, coded: frozenset[str] = frozenset()) -> pa.Schema:
    """The Arrow schema of the stored view."""
    view = footer.stored_view(schema, [])
    return footer.open_as(pa.BufferReader(b""), view, schema.leaf_numbers(coded)).schema_arrow


def unify_dictionaries(table: pa.Table, categories: Mapping[str, pa.Array]) -> pa.Table:
    """Give each dictionary column one dictionary: its categories, or else just the values in use."""
    for number, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            coded = to_array(table.column(number))
            fixed = categories.get(field.name)
            coded = column_ops.prune_dictionary(coded) if fixed is None else column_ops.recode(coded, fixed)
            table = table.set_column(number, field, coded)
    return table


def encode(table: pa.Table, template: FileTemplate) -> pa.Buffer:
    """A whole Parquet file, with `table` as its only row group."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, **_options(template, table)) as writer:
        writer.write_table(table, row_group_size=max(len(table), 1))
    return sink.getvalue()


@lru_cache(maxsize=16)
def writer_fields(schema: Schema) -> Struct:
    """The footer fields that describe the encoder: its name, and the order of its statistics."""
    written = footer.read_footer(pa.BufferReader(_empty_file(schema)), {})
    name = written[FileMetaData.CREATED_BY] + b" " + SIGNATURE
    return {FileMetaData.CREATED_BY: name, FileMetaData.COLUMN_ORDERS: written[FileMetaData.COLUMN_ORDERS]}


def _empty_file(schema: Schema) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, stored_schema(schema), store_schema=False).close()
    return sink.getvalue()


@lru_cache(maxsize=16)
def _written_paths(schema: Schema) -> list[str]:
    """pyarrow's path for each leaf. Raises `FileError` unless it stores each one as `schema` does."""
    written = pq.read_metadata(pa.BufferReader(_empty_file(schema))).schema
    wanted = footer.open_as(pa.BufferReader(b""), footer.stored_view(schema, [])).metadata.schema
    if list(map(_storage, written)) != list(map(_storage, wanted)):
        raise FileError("pyarrow can't store its columns as they are stored now")
    return [column.path for column in written]


def _storage(column: pq.ColumnSchema) -> tuple[str, int, int, int]:
    length = column.length if column.physical_type == "FIXED_LEN_BYTE_ARRAY" else 0
    return column.physical_type, length, column.max_definition_level, column.max_repetition_level


def _options(template: FileTemplate, table: pa.Table) -> dict[str, Any]:
    """The options under which pyarrow writes `table` with the template's settings."""
    settings, leaves, rows = template.settings, template.schema.leaves, len(table)
    widest = max(column.get_total_buffer_size() for column in table.columns) // max(rows, 1)
    paths = _written_paths(template.schema)
    each = {path: settings.leaf(leaf.path) for path, leaf in zip(paths, leaves, strict=True)}
    comparable = {path for path, leaf in zip(paths, leaves, strict=True) if leaf.comparable}
    numbers = {leaf.path: number for number, leaf in enumerate(leaves)}
    # Asked for Parquet 1.0, pyarrow would widen these to 64 bits.
    has_uint32 = any(leaf.stored.get(SchemaElement.CONVERTED) == Converted.UINT_32 for leaf in leaves)
    room = {path: one.bloom_bytes * 8 // _BLOOM_BITS for path, one in each.items() if one.bloom_bytes}
    blooms = {path: {"ndv": max(1, min(rows, n)), "fpp": _BLOOM_ERROR_RATE} for path, n in room.items()}
    encodings = {
        path: one.encoding for path, one in each.items() if one.encoding not in (DICTIONARY, "PLAIN")
    }
    return {
        "version": "1.0" if settings.old_dictionaries and not has_uint32 else "2.6",
        "data_page_version": "2.0" if settings.pages_v2 else "1.0",
        "compression": {path: one.codec for path, one in each.items()},
        "compression_level": {path: _LEVELS[one.codec] for path, one in each.items() if one.codec in _LEVELS},
        "use_dictionary": [path for path, one in each.items() if one.encoding == DICTIONARY],
        "column_encoding": encodings or None,
        "write_statistics": [path for path, one in each.items() if one.statistics and path in comparable],
        "bloom_filter_options": blooms or None,
        "write_batch_size": max(1, min(_BATCH_VALUES, _PAGE_BYTES // max(widest, 1))),
        "max_rows_per_page": None if settings.page_index else _PAGE_ROWS,
        "write_page_index": settings.page_index,
        "write_page_checksum": settings.checksums,
        "sorting_columns": [pq.SortingColumn(numbers[path], *how) for path, *how in settings.sorting] or None,
        "store_schema": False,
    }
