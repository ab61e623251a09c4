"""An open Parquet file, read in batches of bounded size."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.errors import FileError
from retention_agent.formats.base import BATCH_BYTES
from retention_agent.formats.parquet import footer, thrift, wide_reader
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.schema import parse_schema
from retention_agent.formats.parquet.settings import infer_settings, is_dictionary_encoded
from retention_agent.formats.parquet.spec import (
    ColumnChunk,
    ColumnMetaData,
    FileMetaData,
    Physical,
    RowGroup,
    SizeStatistics,
)
from retention_agent.formats.parquet.thrift import Struct

WRONG_ROW_COUNT = "it is damaged: a row group has other rows than its footer says"

_PROBE_ROWS = 256
_EAGER_FOOTER_BYTES = 4_000_000
"""The longest footer that is decoded at once, which takes about fifteen times its length in memory."""
_MIN_CODED_ROWS = 10_000
_MAX_CODED_LEAVES = 200
"""Wider files are not read as dictionary codes, since each short batch would copy every dictionary."""


class BatchReader:
    def __init__(self, file: pa.NativeFile) -> None:
        self.file = file
        self.footer = footer.read_footer(file, {**footer.GROUP, thrift.ENCODED: None}, _EAGER_FOOTER_BYTES)
        self.schema = parse_schema(self.footer[FileMetaData.SCHEMA])
        if self.schema.repeats_a_name:
            raise FileError("two of its columns have the same name; rename one")
        metadata = footer.decode_metadata(self.footer.get(FileMetaData.METADATA))
        self.bare_template = FileTemplate(self.schema, metadata, self.footer[FileMetaData.VERSION])
        """Its template without the writer's settings, which only a rewrite needs."""
        self.created_by: bytes = self.footer.get(FileMetaData.CREATED_BY, b"")
        self._groups: list[Struct | bytes] = self.footer[FileMetaData.GROUPS]
        self.encoded_groups = [one if isinstance(one, bytes) else one[thrift.ENCODED] for one in self._groups]
        self._latest = (-1, Struct())
        self.group_rows: list[int] = []
        for group in self.groups():
            self.group_rows.append(group[RowGroup.ROWS])
            if any(chunk.get(ColumnChunk.FILE) for chunk in group[RowGroup.CHUNKS]):
                raise FileError("it only summarises other Parquet files; exclude it from the source")
        self.rows: int = sum(self.group_rows)

    @cached_property
    def template(self) -> FileTemplate:
        """The file's template with its writer's settings. Raises `FileError` if pyarrow can't match those."""
        return replace(self.bare_template, settings=infer_settings(self.file, self.schema, self.groups()))

    def group(self, number: int) -> Struct:
        """The decoded footer entry of a row group."""
        group, latest = self._groups[number], self._latest
        if not isinstance(group, bytes):
            return group
        if latest[0] != number:
            self._latest = latest = number, thrift.decode(group, footer.GROUP)[0]
        return latest[1]

    def groups(self) -> Iterator[Struct]:
        return map(self.group, range(len(self._groups)))

    def low_cardinality_columns(self) -> set[str]:
        """The string columns to handle as dictionary codes. Measured gain: 1.2 times on a run."""
        leaves = self.schema.leaves
        found = {n for n, leaf in enumerate(leaves) if leaf.flat and leaf.physical == Physical.BYTES}
        if not found or len(leaves) > _MAX_CODED_LEAVES or self.rows < _MIN_CODED_ROWS:
            return set()
        for group in self.groups():
            chunks = group[RowGroup.CHUNKS]
            found = {number for number in found if _is_all_codes(chunks[number][ColumnChunk.META])}
        return {leaves[number].path[0] for number in found}

    def read_stored(
        self,
        coded: Collection[str] = (),
        names: Collection[str] | None = None,
        groups: Sequence[int] | None = None,
        budget: int = BATCH_BYTES,
    ) -> Iterator[pa.Table]:
        """Read stored values, with the columns in `coded` as dictionaries. No batch spans row groups."""
        leaves = self.schema.leaf_numbers(self.schema.columns if names is None else names)
        for number in range(len(self.group_rows)) if groups is None else groups:
            view = footer.stored_view(self.schema, [self.encoded_groups[number]], self.created_by)
            reader = footer.open_as(self.file, view, self.schema.leaf_numbers(coded))
            for batch in self.batches(reader, 0, number, leaves, budget, coded):
                yield pa.Table.from_batches([batch])

    def batches(
        self,
        reader: pq.ParquetReader,
        position: int,
        number: int,
        leaves: list[int],
        budget: int,
        coded: Collection[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        """Row group `number`, which `reader` has at `position`, in batches of about `budget` bytes."""
        remaining = self.group_rows[number]
        if not remaining:
            return
        size, is_exact = self._decoded_size(number, leaves, coded)
        max_rows = max(1, min(remaining, budget * remaining // max(size, remaining)))
        first = max_rows if is_exact or remaining <= 16 * _PROBE_ROWS else min(max_rows, _PROBE_ROWS)
        leaf_sets = wide_reader.partition_leaves(self.schema, self.group(number)[RowGroup.CHUNKS], leaves)
        if len(leaf_sets) > 1:
            found = wide_reader.read(reader, position, leaf_sets, first)
        else:
            found = reader.iter_batches(first, [position], leaves, use_threads=False)
        for batch in found:
            remaining -= len(batch)
            if remaining and len(leaf_sets) == 1:
                seen = batch.get_total_buffer_size() - _dictionary_bytes(batch)
                reader.set_batch_size(max(1, min(max_rows, budget * len(batch) // max(seen, 1))))
            yield batch
        if remaining:
            raise FileError(WRONG_ROW_COUNT)

    def _decoded_size(self, number: int, leaves: list[int], coded: Collection[str]) -> tuple[int, bool]:
        """A row group's size in memory, and whether the footer can tell: strings may expand."""
        chunks = self.group(number)[RowGroup.CHUNKS]
        size, is_exact = 0, True
        for at in leaves:
            leaf, meta = self.schema.leaves[at], chunks[at][ColumnChunk.META]
            size += leaf.width * meta[ColumnMetaData.VALUES]
            if leaf.physical == Physical.BYTES and leaf.path[0] not in coded:
                sizes = thrift.decode(meta.get(ColumnMetaData.SIZES, b"\0"))[0]
                size += sizes.get(SizeStatistics.DECODED, meta[ColumnMetaData.BYTES])
                is_exact &= SizeStatistics.DECODED in sizes
        return size, is_exact


def _is_all_codes(meta: Struct) -> bool:
    """Whether a chunk of strings is too small to have many outside its dictionary, at four bytes a length."""
    values = meta[ColumnMetaData.VALUES]
    return not values or (is_dictionary_encoded(meta) and meta[ColumnMetaData.BYTES] < 4 * values)


def _dictionary_bytes(batch: pa.RecordBatch) -> int:
    coded = (number for number, dtype in enumerate(batch.schema.types) if pa.types.is_dictionary(dtype))
    return sum(batch.column(number).dictionary.get_total_buffer_size() for number in coded)


@contextmanager
def open_parquet(path: Path) -> Iterator[BatchReader]:
    """Open a file, and turn whatever its content causes while it is open into `FileError`."""
    try:
        with pa.OSFile(bytes(path)) as file:
            yield BatchReader(file)
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, LookupError, ValueError, TypeError, RecursionError) as error:
        # Arrow reports bad content as an OSError without a number. Its words may quote a value.
        if isinstance(error, OSError) and error.errno:
            raise
        raise FileError(
            f"it is damaged, or a kind of Parquet that pyarrow can't handle ({type(error).__name__})"
        ) from error
