"""Reading a Parquet file or part in its own Arrow types, with nothing narrowed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyarrow import types

from retention_agent.errors import FileError
from retention_agent.formats.arrays import to_numpy
from retention_agent.formats.arrow_types import plain_type
from retention_agent.formats.base import ROW_ID, MappedPart
from retention_agent.formats.parquet import range_index, typed
from retention_agent.formats.parquet.file_template import PANDAS, FileTemplate
from retention_agent.formats.parquet.part import read_part_metadata
from retention_agent.formats.parquet.reader import BatchReader, open_parquet
from retention_agent.formats.parquet.spec import Physical
from retention_agent.formats.row_batches import Batch, split_ids

_INT96 = np.dtype([("nanoseconds", "<i8"), ("day", "<i4")])
_JULIAN_EPOCH, _DAYS_IN_NANOSECOND_RANGE = 2_440_588, 106_750


def int96_unit(source: BatchReader) -> str:
    """The unit in which all of a file's INT96 timestamps can be read exactly."""
    names = {leaf.path[0] for leaf in source.schema.leaves if leaf.physical == Physical.INT96}
    distant, has_nanoseconds = set(), False
    for table in source.read_stored(names=names) if names else ():
        for name in names:
            for leaf in _leaves(table[name].combine_chunks()):
                if leaf.type == pa.binary(_INT96.itemsize) and len(leaf := leaf.drop_null()):
                    times = to_numpy(leaf, _INT96)
                    has_nanoseconds |= bool((times["nanoseconds"] % 1000).any())
                    if (abs(times["day"] - _JULIAN_EPOCH) > _DAYS_IN_NANOSECOND_RANGE).any():
                        distant.add(name)
    if distant and has_nanoseconds:
        raise FileError(f"column {min(distant)!r} has times too distant to be held with its nanoseconds")
    return "us" if distant else "ns"


def _leaves(array: pa.Array) -> list[pa.Array]:
    if not array.type.num_fields:
        return [array]
    children = array.flatten() if types.is_struct(array.type) else [array.flatten()]
    return [leaf for child in children for leaf in _leaves(child)]


def read_plain(
    source: BatchReader, template: FileTemplate, unit: str, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """These columns of every row, in plain types, with INT96 timestamps in `unit`."""
    for batch in typed.read_unconverted(source, template, names, unit):
        columns = [column.cast(plain_type(column.type)) for column in batch.select(names).columns]
        yield pa.RecordBatch.from_arrays(columns, list(names))


def part_names(
    part: BatchReader, template: FileTemplate, wanted: Sequence[str], index: str | None = None
) -> dict[str, str]:
    """The name that each of a part's columns has in a file with the columns `wanted`.

    The column that stands in for a RangeIndex becomes `index`, or takes the index's name. If it has
    no name, it is left out unless the file has it too.
    """
    names = {name: name for name in template.names if name in part.schema.columns}
    index_column = range_index.index_column(template)
    if index_column in names and index_column not in wanted:
        label = range_index.as_range(template).document(PANDAS)["index_columns"][0]["name"]
        name = index or (None if label is None else str(label))
        if name is None or name.lower() in map(str.lower, template.names):
            del names[index_column]
        else:
            names[index_column] = name
    return names


def read_part(part: MappedPart, names: dict[str, str]) -> Iterator[Batch]:
    """The columns of a part that are keys of `names`, each under its value."""
    with open_parquet(part.path) as source:
        template = read_part_metadata(source)[1].template.with_columns(source.schema.columns, ROW_ID)
        for leaf in template.schema.leaves:
            if leaf.opaque:
                raise FileError(f"its archived column {leaf.path[0]!r} has a type that pyarrow can't convert")
        for batch in read_plain(source, template, int96_unit(source), [ROW_ID, *names]):
            yield split_ids(batch.rename_columns([ROW_ID, *names.values()]))
