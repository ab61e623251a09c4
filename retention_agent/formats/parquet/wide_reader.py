"""Reading a row group that is both wide and long.

Arrow holds a page and a dictionary of every column that it is reading, which for a thousand columns
is gigabytes. So they are read a band at a time into nameless temporary files, and joined from there.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, groupby
from tempfile import TemporaryFile
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.formats.parquet.schema import Schema
from retention_agent.formats.parquet.spec import ColumnChunk, ColumnMetaData
from retention_agent.formats.parquet.thrift import Struct

_PAGE_BYTES = 1 << 20
_BAND_BYTES = 128 << 20


def divide(schema: Schema, chunks: Sequence[Struct], leaves: list[int]) -> list[list[int]]:
    """The leaves in as few bands as memory allows. A column is never divided."""
    bands: list[list[int]] = [[]]
    held = 0
    for _, column in groupby(leaves, lambda number: schema.leaves[number].path[0]):
        if held >= _BAND_BYTES:
            bands.append([])
            held = 0
        for number in column:
            bands[-1].append(number)
            held += min(chunks[number][ColumnChunk.META][ColumnMetaData.BYTES], _PAGE_BYTES)
    return bands


def read(
    reader: pq.ParquetReader, position: int, bands: list[list[int]], rows: int
) -> Iterator[pa.RecordBatch]:
    """One row group, in batches of `rows` rows."""
    with ExitStack() as stack:
        streams = []
        for band in bands[:-1]:
            spool = stack.enter_context(TemporaryFile())
            _spill(reader.iter_batches(rows, [position], band, use_threads=False), spool)
            streams.append(pa.ipc.open_stream(spool))
        streams.append(reader.iter_batches(rows, [position], bands[-1], use_threads=False))
        schema = None
        for pieces in zip(*streams, strict=True):
            schema = schema or pa.schema([field for piece in pieces for field in piece.schema])
            yield pa.RecordBatch.from_arrays([c for piece in pieces for c in piece.columns], schema=schema)


def _spill(batches: Iterator[pa.RecordBatch], spool: IO[bytes]) -> None:
    first = next(batches)
    with pa.ipc.new_stream(spool, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    spool.seek(0)
