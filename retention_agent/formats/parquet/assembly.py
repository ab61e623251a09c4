"""Putting a file together from row groups that were encoded elsewhere."""

import os
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from zlib_ng import zlib_ng

from retention_agent.errors import FileError
from retention_agent.formats.parquet import encoder, footer, thrift
from retention_agent.formats.parquet.form import Form
from retention_agent.formats.parquet.spec import MAGIC, Chunk, File, Group, Meta, OffsetIndex
from retention_agent.formats.parquet.thrift import Struct

MISMATCH = "what was written did not read back the same, so the file was left as it is; check the disk"

_BLOCK, _SMALL_CHUNK = 1 << 20, 1 << 16
_INDEXES = ((Chunk.COLUMN_INDEX, Chunk.COLUMN_INDEX_LENGTH), (Chunk.OFFSET_INDEX, Chunk.OFFSET_INDEX_LENGTH))


@dataclass
class _Placed:
    encoded: bytes
    indexes: list[tuple[int, int, bytes]]
    """Page indexes, which go at the end of the file: the leaf, the chunk's field, the content."""


class Assembly:
    """A file being written. Only one thread at a time may add to it."""

    def __init__(self, path: Path, form: Form) -> None:
        self._form = form
        self._out = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self.path = path
        self.size = self._checksum = self.rows = 0
        self._groups: list[_Placed] = []

    def add(self, origin: pa.NativeFile, group: Struct) -> bytes:
        """Copy a row group of `origin`, giving its chunks the form's names and types.

        Changes `group` to say where it now lies, and returns it encoded.
        """
        pending = bytearray(b"" if self.size else MAGIC)
        start = self.size + len(pending)
        indexes: list[tuple[int, int, bytes]] = []
        for number, (leaf, chunk) in enumerate(
            zip(self._form.schema.leaves, group[Group.CHUNKS], strict=True)
        ):
            meta = chunk[Chunk.META]
            first = footer.first_page(meta)
            shift = self._copy(origin, first, meta[Meta.COMPRESSED], pending) - first
            for key in (Meta.DATA_PAGE, Meta.DICTIONARY_PAGE):
                if meta.get(key):
                    meta[key] += shift
            chunk[Chunk.OFFSET] = 0
            meta[Meta.TYPE], meta[Meta.PATH] = leaf.physical, leaf.encoded_path
            if metadata := self._form.settings.leaf(leaf.path).metadata:
                meta[Meta.METADATA] = bytes.fromhex(metadata)
            for key, length in _INDEXES:
                if key in chunk:
                    index = origin.read_at(chunk[length], chunk[key])
                    indexes.append(
                        (number, key, _shifted(index, shift) if key == Chunk.OFFSET_INDEX else index)
                    )
        for chunk in group[Group.CHUNKS]:
            meta = chunk[Chunk.META]
            if meta.get(Meta.BLOOM):
                meta[Meta.BLOOM] = self._copy(origin, meta[Meta.BLOOM], meta[Meta.BLOOM_LENGTH], pending)
        self._write(pending)
        group[Group.OFFSET] = start
        group.pop(Group.ORDINAL, None)
        self.rows += group[Group.ROWS]
        self._groups.append(_Placed(thrift.encode(group), indexes))
        return self._groups[-1].encoded

    def finish(self) -> None:
        """Write the footer, and see that the disk has every byte."""
        form = self._form
        ending = dict(encoder.writer_fields(form.schema))
        ending |= {File.VERSION: form.version, File.SCHEMA: form.schema.encoded, File.ROWS: self.rows}
        ending |= {File.GROUPS: [self._with_indexes(placed) for placed in self._groups]}
        self._write(footer.frame(ending | footer.metadata_field(form.metadata)))
        checksum = 0
        with self.path.open("rb", buffering=0) as file:
            while block := file.read(min(_BLOCK, self.size)):
                checksum = zlib_ng.crc32(block, checksum)
        if checksum != self._checksum:
            raise FileError(MISMATCH)

    def close(self) -> None:
        os.close(self._out)

    def _with_indexes(self, placed: _Placed) -> bytes:
        if not placed.indexes:
            return placed.encoded
        group = thrift.decode(placed.encoded, {Group.CHUNKS: {}})[0]
        pending = bytearray()
        for number, key, index in sorted(placed.indexes, key=lambda entry: -entry[1]):
            group[Group.CHUNKS][number] |= {key: self.size + len(pending), dict(_INDEXES)[key]: len(index)}
            pending += index
        self._write(pending)
        return thrift.encode(group)

    def _copy(self, origin: pa.NativeFile, start: int, length: int, pending: bytearray) -> int:
        """Append a range of `origin`, and return where it lies. Small ones are joined in `pending`."""
        place = self.size + len(pending)
        if length < _SMALL_CHUNK and len(pending) < _BLOCK:
            pending += origin.read_at(length, start)
            return place
        self._write(pending)
        pending.clear()
        stream = origin.get_stream(start, length)
        while block := stream.read_buffer(_BLOCK):
            self._write(memoryview(block))
        return place

    def _write(self, data: bytes | bytearray | memoryview) -> None:
        self._checksum = zlib_ng.crc32(data, self._checksum)
        self.size += len(data)
        written = 0
        while written < len(data):
            written += os.write(self._out, data[written:] if written else data)


def _shifted(offset_index: bytes, shift: int) -> bytes:
    index = thrift.decode(offset_index, {OffsetIndex.PAGES: {}})[0]
    for page in index[OffsetIndex.PAGES]:
        page[OffsetIndex.PAGE_OFFSET] += shift
    return thrift.encode(index)
