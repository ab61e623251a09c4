"""Putting a file together from row groups that were encoded elsewhere."""

import os
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from zlib_ng import zlib_ng

from retention_agent.errors import FileError
from retention_agent.formats.base import READ_BACK_MISMATCH
from retention_agent.formats.parquet import encoder, footer, thrift
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.spec import (
    MAGIC,
    ColumnChunk,
    ColumnMetaData,
    FileMetaData,
    OffsetIndex,
    RowGroup,
)
from retention_agent.formats.parquet.thrift import Struct

_BLOCK, _SMALL_CHUNK = 1 << 20, 1 << 16
_INDEXES = (
    (ColumnChunk.COLUMN_INDEX, ColumnChunk.COLUMN_INDEX_LENGTH),
    (ColumnChunk.OFFSET_INDEX, ColumnChunk.OFFSET_INDEX_LENGTH),
)


@dataclass
class _WrittenGroup:
    encoded: bytes
    indexes: list[tuple[int, int, bytes]]
    """Its page indexes, which go at the end of the file: the leaf, the chunk's field, the content."""


class FileAssembler:
    """Appends encoded row groups to a file, then its footer. Only one thread at a time may add to it."""

    def __init__(self, path: Path, template: FileTemplate) -> None:
        self._template = template
        self._out = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self.path = path
        self.size = self._checksum = self.rows = 0
        self._groups: list[_WrittenGroup] = []

    def add(self, source: pa.NativeFile, group: Struct) -> bytes:
        """Copy a row group of `origin`, giving its chunks the template's names and types.

        Updates the offsets in `group`, and returns it encoded.
        """
        pending = bytearray(b"" if self.size else MAGIC)
        start, leaves = self.size + len(pending), self._template.schema.leaves
        indexes: list[tuple[int, int, bytes]] = []
        for number, (leaf, chunk) in enumerate(zip(leaves, group[RowGroup.CHUNKS], strict=True)):
            meta = chunk[ColumnChunk.META]
            first = footer.first_page(meta)
            shift = self._copy(source, first, meta[ColumnMetaData.COMPRESSED], pending) - first
            for key in (ColumnMetaData.DATA_PAGE, ColumnMetaData.DICTIONARY_PAGE):
                if meta.get(key):
                    meta[key] += shift
            chunk[ColumnChunk.OFFSET] = 0
            meta[ColumnMetaData.TYPE], meta[ColumnMetaData.PATH] = leaf.physical, leaf.encoded_path
            if metadata := self._template.settings.leaf(leaf.path).metadata:
                meta[ColumnMetaData.METADATA] = bytes.fromhex(metadata)
            for key, length in _INDEXES:
                if key in chunk:
                    index = source.read_at(chunk[length], chunk[key])
                    if key == ColumnChunk.OFFSET_INDEX:
                        index = _shift_offset_index(index, shift)
                    indexes.append((number, key, index))
        for chunk in group[RowGroup.CHUNKS]:
            meta = chunk[ColumnChunk.META]
            if meta.get(ColumnMetaData.BLOOM):
                meta[ColumnMetaData.BLOOM] = self._copy(
                    source, meta[ColumnMetaData.BLOOM], meta[ColumnMetaData.BLOOM_LENGTH], pending
                )
        self._write(pending)
        group[RowGroup.OFFSET] = start
        group.pop(RowGroup.ORDINAL, None)
        self.rows += group[RowGroup.ROWS]
        self._groups.append(_WrittenGroup(thrift.encode(group), indexes))
        return self._groups[-1].encoded

    def finish(self) -> None:
        """Write the footer, then read the file back and compare its checksum."""
        template = self._template
        groups = [self._with_indexes(written) for written in self._groups]
        fields = footer.describe_groups(template.version, template.schema.encoded, groups, b"")
        fields |= encoder.writer_fields(template.schema) | {FileMetaData.ROWS: self.rows}
        self._write(footer.encode_footer(fields | footer.metadata_field(template.metadata)))
        checksum = 0
        with self.path.open("rb", buffering=0) as file:
            while block := file.read(min(_BLOCK, self.size)):
                checksum = zlib_ng.crc32(block, checksum)
        if checksum != self._checksum:
            raise FileError(READ_BACK_MISMATCH)

    def close(self) -> None:
        os.close(self._out)

    def _with_indexes(self, written: _WrittenGroup) -> bytes:
        """Write a row group's page indexes, and return its footer entry with their offsets."""
        if not written.indexes:
            return written.encoded
        group = thrift.decode(written.encoded, {RowGroup.CHUNKS: {}})[0]
        pending = bytearray()
        for number, key, index in sorted(written.indexes, key=lambda entry: -entry[1]):
            group[RowGroup.CHUNKS][number] |= {key: self.size + len(pending), dict(_INDEXES)[key]: len(index)}
            pending += index
        self._write(pending)
        return thrift.encode(group)

    def _copy(self, source: pa.NativeFile, start: int, length: int, pending: bytearray) -> int:
        """Append a range of `origin`, and return its new offset. Small ones are buffered in `pending`."""
        offset = self.size + len(pending)
        if length < _SMALL_CHUNK and len(pending) < _BLOCK:
            pending += source.read_at(length, start)
            return offset
        self._write(pending)
        pending.clear()
        stream = source.get_stream(start, length)
        while block := stream.read_buffer(_BLOCK):
            self._write(memoryview(block))
        return offset

    def _write(self, data: bytes | bytearray | memoryview) -> None:
        self._checksum = zlib_ng.crc32(data, self._checksum)
        self.size += len(data)
        written = 0
        while written < len(data):
            written += os.write(self._out, data[written:] if written else data)


def _shift_offset_index(offset_index: bytes, shift: int) -> bytes:
    index = thrift.decode(offset_index, {OffsetIndex.PAGES: {}})[0]
    for page in index[OffsetIndex.PAGES]:
        page[OffsetIndex.PAGE_OFFSET] += shift
    return thrift.encode(index)
