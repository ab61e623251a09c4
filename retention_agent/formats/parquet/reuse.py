"""Which row groups can go into the new file as they are, without being encoded again."""

from itertools import accumulate

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.formats.arrow_types import child_fields
from retention_agent.formats.parquet import encoder
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.spec import ColumnChunk, ColumnMetaData, FileMetaData, RowGroup

_FROM_VALUES = (b"DuckDB", b"parquet-mr", encoder.SIGNATURE)
"""Writers whose dictionaries hold only what their row group uses."""
_FROM_ARROW = (b"parquet-cpp-arrow", b"parquet-rs", b"Polars")
"""Writers of which that is true, unless they were given dictionary arrays."""


def untouched_groups(source: BatchReader, ids: BitMap, touched: BitMap, form: FileTemplate) -> dict[int, int]:
    """The first id and number of each row group that fits `form` and spans none of the ids `touched`."""
    found = {}
    ends = accumulate(source.group_rows)
    for number, (rows, end) in enumerate(zip(source.group_rows, ends, strict=True)):
        if rows and end <= len(ids) and not touched.range_cardinality(ids[end - rows], ids[end - 1] + 1):
            metas = (chunk[ColumnChunk.META] for chunk in source.group(number)[RowGroup.CHUNKS])
            if all((ColumnMetaData.BLOOM in meta) == (ColumnMetaData.BLOOM_LENGTH in meta) for meta in metas):
                found[ids[end - rows]] = number
    return found if found and _fits(source, form) and _has_no_spare_entries(source) else {}


def _fits(source: BatchReader, form: FileTemplate) -> bool:
    """A group's statistics mean what they did only under the same schema and column orders."""
    return (
        source.schema.encoded == form.schema.encoded
        and source.form.settings.sorting == form.settings.sorting
        and source.footer.get(FileMetaData.COLUMN_ORDERS)
        == encoder.writer_fields(form.schema)[FileMetaData.COLUMN_ORDERS]
    )


def _has_no_spare_entries(source: BatchReader) -> bool:
    """A spare dictionary entry could be the value of a row that is taken from another group."""
    writer, arrow = source.created_by, source.outline.arrow_schema()
    if arrow is None:
        return any(name in writer for name in _FROM_VALUES)
    return writer.startswith(_FROM_ARROW) and not any(map(_has_dictionary, arrow.types))


def _has_dictionary(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _has_dictionary(kind.storage_type)
    return pa.types.is_dictionary(kind) or any(_has_dictionary(field.type) for field in child_fields(kind))
