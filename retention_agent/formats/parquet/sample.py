"""Reading a few runs of rows without decoding the row groups and pages between them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import BATCH_BYTES
from retention_agent.formats.parquet import footer, thrift, typed, wide_reader
from retention_agent.formats.parquet.reader import WRONG_ROW_COUNT, BatchReader
from retention_agent.formats.parquet.settings import read_page_header
from retention_agent.formats.parquet.spec import (
    DICTIONARY_ENCODINGS,
    MAGIC,
    ColumnChunk,
    ColumnMetaData,
    PageHeader,
    RowGroup,
)
from retention_agent.formats.parquet.thrift import Struct

_BATCH_ROWS = 4096
_SEEK_COST_ROWS = 50_000
"""Seeking to a run costs about as much as decoding this many rows."""
_DATA_HEADERS = {
    PageHeader.DATA: (PageHeader.DATA_HEADER, PageHeader.ENCODING),
    PageHeader.DATA_V2: (PageHeader.DATA_V2_HEADER, PageHeader.V2_ENCODING),
}


def read(source: BatchReader, names: Sequence[str], positions: BitMap) -> Iterator[pa.RecordBatch]:
    """These columns of the rows at these positions, typed as `typed.read` types them."""
    typed.require_columns(source.bare_template, names)
    reader = typed.open_file(source, source.bare_template)
    leaves = source.schema.leaf_numbers(names)
    # A page of a nested column does not say how many rows it holds.
    flat = all(leaf.flat for leaf in source.schema.leaves)
    for number, end in enumerate(accumulate(source.group_rows)):
        runs = rowset.consecutive_runs(positions, end - source.group_rows[number], end)
        if not runs:
            continue
        slices = [run[at : at + _BATCH_ROWS] for run in runs for at in range(0, len(run), _BATCH_ROWS)]
        if flat and leaves and runs[-1].start > _SEEK_COST_ROWS * len(slices):
            batches: Iterator[pa.RecordBatch] = (_read_run(source, number, leaves, rows) for rows in slices)
        else:
            batches = _slice_runs(source.batches(reader, number, number, leaves, BATCH_BYTES // 8), runs)
        yield from (typed.to_duckdb_types(batch, names) for batch in batches)


def _slice_runs(batches: Iterator[pa.RecordBatch], runs: Sequence[range]) -> Iterator[pa.RecordBatch]:
    """The rows of these runs. No batch is read after the last of them."""
    batch, start, end = None, 0, 0
    for run in runs:
        while run:
            if batch is None or run.start >= end:
                if (batch := next(batches, None)) is None:
                    raise FileError(WRONG_ROW_COUNT)
                start, end = end, end + len(batch)
            else:
                yield batch.slice(run.start - start, len(run))
                run = run[end - run.start :]


def _read_run(source: BatchReader, number: int, leaves: list[int], run: range) -> pa.RecordBatch:
    """One run of a row group, read from a copy of only the pages that hold it."""
    group, columns = source.group(number), {}
    for leaf_set in wide_reader.partition_leaves(source.schema, group[RowGroup.CHUNKS], leaves):
        data, chunks, first_rows = bytearray(MAGIC), list(group[RowGroup.CHUNKS]), {}
        for leaf in leaf_set:
            meta = chunks[leaf][ColumnChunk.META]
            pages, page_rows = _read_pages(source.file, meta, run)
            moved = {
                ColumnMetaData.DATA_PAGE: len(data),
                ColumnMetaData.COMPRESSED: len(pages),
                ColumnMetaData.VALUES: len(page_rows),
            }
            chunks[leaf] = {
                ColumnChunk.OFFSET: 0,
                ColumnChunk.META: meta | moved | {ColumnMetaData.DICTIONARY_PAGE: 0},
            }
            data += pages
            first_rows[leaf] = page_rows.start
        view = {RowGroup.CHUNKS: chunks} | {key: group[key] for key in (RowGroup.BYTES, RowGroup.ROWS)}
        reader = typed.open_groups(
            pa.BufferReader(data), source.bare_template, [thrift.encode(view)], source.created_by
        )
        for leaf, first in first_rows.items():
            batches = reader.iter_batches(_BATCH_ROWS, [0], [leaf], use_threads=False)
            found = pa.concat_batches(_slice_runs(batches, [range(run.start - first, run.stop - first)]))
            columns[found.schema.names[0]] = found.column(0)
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def _read_pages(file: pa.NativeFile, meta: Struct, run: range) -> tuple[bytes, range]:
    """The pages of a flat column that are needed to read the run, and the rows in them."""
    at, first, row = footer.first_page(meta), 0, 0
    dictionary, pages, coded = (0, at), [], False
    while row < run.stop:
        header, size = read_page_header(file, at)
        size += header[PageHeader.COMPRESSED]
        if header[PageHeader.TYPE] == PageHeader.DICTIONARY:
            dictionary = size, at
        elif header[PageHeader.TYPE] in _DATA_HEADERS:
            key, encoding = _DATA_HEADERS[header[PageHeader.TYPE]]
            details = thrift.decode(header[key])[0]
            row += details[PageHeader.VALUES]
            if row <= run.start:
                first = row
            else:
                pages.append(file.read_at(size, at))
                coded |= details[encoding] in DICTIONARY_ENCODINGS
        at += size
    return b"".join([file.read_at(*dictionary), *pages] if coded else pages), range(first, row)
