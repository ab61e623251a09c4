"""Which row groups can go into the new file as they are, without being encoded again.

Measured gain: a run that takes the oldest tenth of a file is 1.2 times as fast.
"""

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
"""Writers whose dictionaries hold only used values, unless they were given dictionary arrays."""


def untouched_groups(
    source: BatchReader, ids: BitMap, touched: BitMap, template: FileTemplate
) -> dict[int, int]:
    """By first id, the number of each row group that fits the template and spans no id of `touched`."""
    found = {}
    ends = accumulate(source.group_rows)
    for number, (rows, end) in enumerate(zip(source.group_rows, ends, strict=True)):
        if rows and end <= len(ids) and not touched.range_cardinality(ids[end - rows], ids[end - 1] + 1):
            metas = (chunk[ColumnChunk.META] for chunk in source.group(number)[RowGroup.CHUNKS])
            if all((ColumnMetaData.BLOOM in meta) == (ColumnMetaData.BLOOM_LENGTH in meta) for meta in metas):
                found[ids[end - rows]] = number
    return found if found and _is_compatible(source, template) and _has_only_used_entries(source) else {}


def _is_compatible(source: BatchReader, template: FileTemplate) -> bool:
    """Whether schema, sorting and column orders are unchanged, so that a group's statistics still hold."""
    return (
        source.schema.encoded == template.schema.encoded
        and source.template.settings.sorting == template.settings.sorting
        and source.footer.get(FileMetaData.COLUMN_ORDERS)
        == encoder.writer_fields(template.schema)[FileMetaData.COLUMN_ORDERS]
    )


def _has_only_used_entries(source: BatchReader) -> bool:
    """Whether the writer is known to leave out unused dictionary entries, which could hold taken values."""
    writer, arrow = source.created_by, source.bare_template.arrow_schema()
    if arrow is None:
        return any(name in writer for name in _FROM_VALUES)
    return writer.startswith(_FROM_ARROW) and not any(map(_has_dictionary, arrow.types))


def _has_dictionary(dtype: pa.DataType) -> bool:
    if isinstance(dtype, pa.BaseExtensionType):
        return _has_dictionary(dtype.storage_type)
    return pa.types.is_dictionary(dtype) or any(_has_dictionary(field.type) for field in child_fields(dtype))
