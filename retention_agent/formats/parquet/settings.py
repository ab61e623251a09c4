"""The settings that a file was written with, as far as its footer and page headers show them."""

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
        """The settings after these columns lose values: only the sort keys before the first still hold."""
        removed = set(columns)
        ends = (number for number, (path, _, _) in enumerate(self.sorting) if path[0] in removed)
        return replace(self, sorting=self.sorting[: next(ends, None)])


def infer_settings(file: pa.NativeFile, schema: Schema, groups: Iterable[Struct]) -> WriterSettings:
    """Infer the settings from the row groups. Raises `FileError` if pyarrow could not write alike."""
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
        if (
            leaves
            and leaves[leaf.path].encoding == DICTIONARY
            and _dictionary_is_useless(leaf, size, sum(sizes))
        ):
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


def _dictionary_is_useless(leaf: Leaf, size: int, rows: int) -> bool:
    """Whether a numeric column is no smaller with its dictionary, which then triples the work of writing."""
    width = _NUMBER_WIDTHS.get(leaf.physical)
    return width is not None and leaf.flat and rows >= _MANY_ROWS and size >= width * rows


def is_dictionary_encoded(meta: Struct) -> bool:
    return _encoding(meta[ColumnMetaData.ENCODINGS]) == DICTIONARY


def _leaf_settings(meta: Struct, earlier: LeafSettings | None, column: str) -> LeafSettings:
    """A column chunk's settings, combined with those of the same leaf in earlier row groups."""
    codec = spec.CODECS.get(meta[ColumnMetaData.CODEC])
    if codec is None:
        raise FileError("its codec (Hadoop's LZ4, or LZO) can't be written; recompress it as zstd or snappy")
    bloom = (
        meta.get(ColumnMetaData.BLOOM_LENGTH, _UNSTATED_BLOOM_BYTES) if meta.get(ColumnMetaData.BLOOM) else 0
    )
    metadata = meta.get(ColumnMetaData.METADATA, b"").hex()
    current = LeafSettings(
        codec, _encoding(meta[ColumnMetaData.ENCODINGS]), ColumnMetaData.STATISTICS in meta, bloom, metadata
    )
    if earlier is None or earlier == current:
        return current
    if (earlier.codec, earlier.metadata) != (codec, metadata):
        raise FileError(f"the codec or metadata of column {column!r} differs between row groups")
    encoding = DICTIONARY if current.encoding == DICTIONARY else earlier.encoding
    statistics = earlier.statistics or current.statistics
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
    header, length = read_page_header(file, at)
    if header[PageHeader.TYPE] == PageHeader.DICTIONARY:
        header, _ = read_page_header(file, at + length + header[PageHeader.COMPRESSED])
    return header


def read_page_header(file: pa.NativeFile, at: int) -> tuple[Struct, int]:
    """The page header at this offset, and its length, which is found by reading ever more."""
    size = 256
    while True:
        data = file.read_at(size, at)
        try:
            return thrift.decode(data)
        except IndexError:
            if len(data) < size:
                raise
            size *= 16
