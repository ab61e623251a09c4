"""How many bytes rows take, found by writing them in memory."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import read_rows
from retention_agent.catalog.inventory import SourceFile
from retention_agent.errors import FileError
from retention_agent.formats.base import Layout

_ZSTD_LEVEL = 9
_FILES_TRIED = 4
_BYTES_TRIED = 32_000_000


def _parquet_size(table: pa.Table, **options: object) -> int:
    sink = pa.MockOutputStream()
    pq.write_table(table, sink, store_schema=False, **options)
    return int(sink.size())


def written_size(table: pa.Table, layout: Layout) -> int:
    """The table's size in a format like `layout`. Only the ratio of two such sizes is meaningful."""
    if layout.dialect is None:
        return _parquet_size(table)
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(
        table.drop_columns([f.name for f in table.schema if pa.types.is_list(f.type)]), sink
    )
    text = sink.getvalue()
    return len(pa.compress(text, "zstd") if layout.dialect.compression else text)


def _compression_ratios(context: TaskContext, file: SourceFile) -> dict[str, float]:
    """By method, the size after over the size before, measured on the start of the file."""
    tables, bytes_left = [], _BYTES_TRIED
    columns = {name.lower() for name in file.layout.names} if file.layout else ()
    for _, table in read_rows(context, file, columns):
        tables.append(table)
        if (bytes_left := bytes_left - table.nbytes) < 0:
            break
    head = pa.concat_tables(tables)
    compressed = _parquet_size(head, compression="zstd", compression_level=_ZSTD_LEVEL)
    ratios = {"Parquet with zstd": compressed / (file.entry.size * len(head) / file.rows)}
    if file.layout and file.layout.dialect and not file.layout.dialect.compression:
        text = b"".join(context.source.chunks(file.path, 0, min(file.entry.size, _BYTES_TRIED)))
        ratios["The same text with zstd"] = len(pa.Codec("zstd", _ZSTD_LEVEL).compress(text)) / len(text)
    return ratios


def recompressed_shares(context: TaskContext, files: Sequence[SourceFile]) -> dict[str, float]:
    """By method, the share of the bytes that would be left. A file that it doesn't suit stays as it is."""
    saved: Counter[str] = Counter()
    tried = 0
    for file in sorted(files, key=lambda file: file.entry.size)[:: -max(1, len(files) // _FILES_TRIED)]:
        tried += file.entry.size
        with suppress(FileError, pa.ArrowException):
            for method, ratio in _compression_ratios(context, file).items():
                saved[method] += round(file.entry.size * max(1 - ratio, 0))
    return {method: 1 - count / tried for method, count in saved.items()}
