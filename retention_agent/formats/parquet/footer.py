"""Reading and making footers, and opening a file under a footer other than its own."""

import sys
from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.errors import FileError
from retention_agent.formats.parquet import thrift
from retention_agent.formats.parquet.schema import Schema
from retention_agent.formats.parquet.spec import (
    MAGIC,
    ColumnChunk,
    ColumnMetaData,
    FileMetaData,
    KeyValue,
    Physical,
    RowGroup,
)
from retention_agent.formats.parquet.thrift import Shape, Struct

GROUP: Shape = {RowGroup.CHUNKS: {ColumnChunk.META: {}}}

Metadata = tuple[tuple[bytes, bytes | None], ...]
"""Key-value pairs in their order. A key can repeat and a value can be absent."""

_READ_BUFFER = 1 << 16


def read_footer(file: pa.NativeFile, groups: Shape, eager: int = sys.maxsize) -> Struct:
    """The file's footer. Its row groups are decoded to `groups`, unless it is longer than `eager`."""
    size = file.size()
    tail = file.read_at(8, size - 8) if size >= 12 else b""
    length = int.from_bytes(tail[:4], "little")
    if tail[4:] == b"PARE":
        raise FileError("it is encrypted Parquet; exclude it from the source")
    if tail[4:] != MAGIC or length > size - 12:
        raise FileError("it has no Parquet footer: it is cut short, still being written, or not Parquet")
    footer = thrift.decode(
        file.read_at(length, size - 8 - length), {FileMetaData.GROUPS: groups if length <= eager else None}
    )[0]
    if FileMetaData.ENCRYPTION in footer:
        raise FileError("it has encrypted Parquet columns; exclude it from the source")
    return footer


def encode_footer(footer: Struct) -> bytes:
    """The footer as the last bytes of a file."""
    encoded = thrift.encode(footer)
    return encoded + len(encoded).to_bytes(4, "little") + MAGIC


def decode_metadata(encoded: bytes | None) -> Metadata:
    pairs = thrift.decode_list(encoded)[0] if encoded else []
    return tuple((pair[KeyValue.KEY], pair.get(KeyValue.VALUE)) for pair in pairs)


def metadata_field(metadata: Metadata) -> Struct:
    pairs = [
        {KeyValue.KEY: key} | ({} if value is None else {KeyValue.VALUE: value}) for key, value in metadata
    ]
    return {FileMetaData.METADATA: thrift.encode_list(pairs)} if pairs else {}


def first_page(meta: Struct) -> int:
    """Where a column chunk starts. Some writers say 0 for a page that is not there."""
    offsets = meta.get(ColumnMetaData.DICTIONARY_PAGE), meta.get(ColumnMetaData.DATA_PAGE)
    return min(filter(None, offsets), default=0)


def open_as(
    file: pa.NativeFile, footer: Struct, coded: Collection[int] = (), int96_unit: str = "us"
) -> pq.ParquetReader:
    """Arrow's reader for `file` as `footer` describes it. The leaves in `coded` come as dictionaries."""
    head = pq.ParquetReader()
    head.open(pa.BufferReader(MAGIC + encode_footer(footer)))
    reader = pq.ParquetReader()
    reader.open(
        file,
        metadata=head.metadata,
        read_dictionary=list(coded),
        buffer_size=_READ_BUFFER,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )
    return reader


def stored_view(schema: Schema, groups: Sequence[bytes], created_by: bytes = b"") -> Struct:
    """A footer under which these row groups read as stored values."""
    int96 = [number for number, leaf in enumerate(schema.leaves) if leaf.physical == Physical.INT96]
    if int96:
        groups = [_as_fixed(group, int96) for group in groups]
    return describe_groups(2, schema.stored, groups, created_by)


def describe_groups(version: int, schema: bytes, groups: Sequence[bytes], created_by: bytes) -> Struct:
    """The least footer under which Arrow reads these encoded row groups."""
    return {
        FileMetaData.VERSION: version,
        FileMetaData.SCHEMA: schema,
        FileMetaData.ROWS: 0,
        FileMetaData.GROUPS: list(groups),
        FileMetaData.CREATED_BY: created_by,
    }


def _as_fixed(encoded: bytes, leaves: list[int]) -> bytes:
    group = thrift.decode(encoded, GROUP)[0]
    for number in leaves:
        group[RowGroup.CHUNKS][number][ColumnChunk.META][ColumnMetaData.TYPE] = Physical.FIXED
    return thrift.encode(group)
