"""How a file was written, as far as the file shows it, and how to ask pyarrow for the same."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.parquet import spec, thrift
from retention_agent.formats.parquet.footer import first_page
from retention_agent.formats.parquet.schema import Leaf, Schema
from retention_agent.formats.parquet.spec import (
    ColumnChunk,
    ColumnMetaData,
    PageHeader,
    Physical,
    RowGroup,
    SortingColumn,
)
from retention_agent.formats.parquet.thrift import Struct

DICTIONARY = "DICTIONARY"
LeafPath = tuple[str, ...]

_UNSTATED_BLOOM_BYTES = 1 << 20
_MANY_ROWS = 200_000
_NUMBER_WIDTHS = {Physical.INT32: 4, Physical.INT64: 8, Physical.FLOAT: 4, Physical.DOUBLE: 8}


class LeafSettings(NamedTuple):
    codec: str = "SNAPPY"
    encoding: str = "PLAIN"
    statistics: bool = False
    bloom_bytes: int = 0
    metadata: str = ""
    """The column chunk's own key-value list, as hexadecimal Thrift."""


@dataclass(frozen=True)
class WriterSettings:
    leaves: dict[LeafPath, LeafSettings] = field(default_factory=dict)
    pages_v2: bool = False
    checksums: bool = False
    page_index: bool = False
    old_dictionaries: bool = False
    """Whether dictionary pages have the encoding of Parquet 1.0, which old readers need."""
    group_rows: int | None = None
    sorting: tuple[tuple[LeafPath, bool, bool], ...] = ()
    """What each row group is sorted by: a leaf, whether descending, whether NULLs come first."""

    def leaf(self, path: LeafPath) -> LeafSettings:
        return self.leaves.get(path) or LeafSettings()

    def unsorted_by(self, columns: Iterable[str]) -> WriterSettings:
        """Once a sort key's values are gone, only the keys before it still hold."""
        gone = set(columns)
        ends = (number for number, (path, _, _) in enumerate(self.sorting) if path[0] in gone)
        return replace(self, sorting=self.sorting[: next(ends, None)])


def observe(file: pa.NativeFile, schema: Schema, groups: Iterable[Struct]) -> WriterSettings:
    """Raises `FileError` for a file that pyarrow could not write alike."""
    leaves: dict[LeafPath, LeafSettings] = {}
    sortings: set[bytes | None] = set()
    sizes: list[int] = []
    stored_bytes = [0] * len(schema.leaves)
    pages = None
    page_index = old_dictionaries = False
    for group in groups:
        if sizes and not group[RowGroup.ROWS]:
            continue
        if sizes == [0]:
            leaves, sortings, sizes = {}, set(), []
        sizes.append(group[RowGroup.ROWS])
        sortings.add(group.get(RowGroup.SORTING))
        for number, (leaf, chunk) in enumerate(zip(schema.leaves, group[RowGroup.CHUNKS], strict=True)):
            meta = chunk[ColumnChunk.META]
            stored_bytes[number] += meta[ColumnMetaData.BYTES]
            leaves[leaf.path] = _leaf_settings(meta, leaves.get(leaf.path), leaf.path[0])
            page_index |= ColumnChunk.OFFSET_INDEX in chunk
            old_dictionaries |= spec.PLAIN_DICTIONARY in _encodings(meta[ColumnMetaData.ENCODINGS])
            if pages is None and group[RowGroup.ROWS]:
                pages = _first_data_page(file, meta)
    for leaf, size in zip(schema.leaves, stored_bytes, strict=True):
        if leaves and leaves[leaf.path].encoding == DICTIONARY and _saves_nothing(leaf, size, sum(sizes)):
            leaves[leaf.path] = leaves[leaf.path]._replace(encoding="PLAIN")
    keys = thrift.decode_list(sorted_by)[0] if len(sortings) == 1 and (sorted_by := sortings.pop()) else []
    sorting = map(itemgetter(SortingColumn.LEAF, SortingColumn.DESCENDING, SortingColumn.NULLS_FIRST), keys)
    return WriterSettings(
        leaves,
        pages_v2=pages is not None and pages[PageHeader.TYPE] == PageHeader.DATA_V2,
        checksums=pages is not None and PageHeader.CHECKSUM in pages,
        page_index=page_index,
        old_dictionaries=old_dictionaries,
        group_rows=max(sizes) if len(sizes) > 1 else None,
        sorting=tuple((schema.leaves[leaf].path, descending, nulls) for leaf, descending, nulls in sorting),
    )


def _saves_nothing(leaf: Leaf, size: int, rows: int) -> bool:
    """pyarrow tries a dictionary on every column. On numbers that seldom repeat it triples the work."""
    width = _NUMBER_WIDTHS.get(leaf.physical)
    return width is not None and leaf.flat and rows >= _MANY_ROWS and size >= width * rows


def is_dictionary_encoded(meta: Struct) -> bool:
    return _encoding(meta[ColumnMetaData.ENCODINGS]) == DICTIONARY


def _leaf_settings(meta: Struct, earlier: LeafSettings | None, column: str) -> LeafSettings:
    codec = spec.CODECS.get(meta[ColumnMetaData.CODEC])
    if codec is None:
        raise FileError("its codec (Hadoop's LZ4, or LZO) can't be written; recompress it as zstd or snappy")
    bloom = (
        meta.get(ColumnMetaData.BLOOM_LENGTH, _UNSTATED_BLOOM_BYTES) if meta.get(ColumnMetaData.BLOOM) else 0
    )
    metadata = meta.get(ColumnMetaData.METADATA, b"").hex()
    now = LeafSettings(
        codec, _encoding(meta[ColumnMetaData.ENCODINGS]), ColumnMetaData.STATISTICS in meta, bloom, metadata
    )
    if earlier is None or earlier == now:
        return now
    if (earlier.codec, earlier.metadata) != (codec, metadata):
        raise FileError(f"the codec or metadata of column {column!r} differs between row groups")
    encoding = DICTIONARY if now.encoding == DICTIONARY else earlier.encoding
    statistics = earlier.statistics or now.statistics
    return LeafSettings(codec, encoding, statistics, max(bloom, earlier.bloom_bytes), metadata)


@lru_cache(maxsize=256)
def _encodings(encoded: bytes) -> frozenset[int]:
    return frozenset(thrift.decode_list(encoded)[0])


@lru_cache(maxsize=256)
def _encoding(encoded: bytes) -> str:
    used = _encodings(encoded)
    if used.intersection(spec.DICTIONARY_ENCODINGS):
        return DICTIONARY
    return next((name for number, name in spec.ENCODINGS.items() if number in used), "PLAIN")


def _first_data_page(file: pa.NativeFile, meta: Struct) -> Struct:
    at = first_page(meta)
    header, length = read_header(file, at)
    if header[PageHeader.TYPE] == PageHeader.DICTIONARY:
        header, _ = read_header(file, at + length + header[PageHeader.COMPRESSED])
    return header


def read_header(file: pa.NativeFile, at: int) -> tuple[Struct, int]:
    """The struct at this offset, and its length, which nothing states beforehand."""
    size = 256
    while True:
        data = file.read_at(size, at)
        try:
            return thrift.decode(data)
        except IndexError:
            if len(data) < size:
                raise
            size *= 16
