"""Cells as typed Arrow arrays, read the way the layout says."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Mask, batch_without_columns, from_numpy
from retention_agent.formats.base import Column, Layout
from retention_agent.formats.text import cell_classes as sh
from retention_agent.formats.text import dates, numerals
from retention_agent.formats.text.cells import Cells, Shapes, Syntax
from retention_agent.formats.text.records import RecordBlock
from retention_agent.formats.text.type_inference import split_spelling

_TYPES = {"empty": pa.null(), "boolean": pa.bool_(), "integer": pa.int64(), "number": pa.float64()}
_READY: dict[str, tuple[type, tuple[int, ...]]] = {
    "boolean": (np.bool_, (sh.BOOLEAN,)),
    "integer": (np.int64, (sh.INTEGER,)),
    "number": (np.float64, (sh.INTEGER, sh.DECIMAL, sh.THREE_PLACES)),
}
"""For each kind, the shapes whose values can come from classifying them, with no second parse."""
_AS_WRITTEN = ("text", "other")


def arrow_type(column: Column) -> pa.DataType:
    if column.kind in ("date", "timestamp"):
        return dates.TYPES[
            sh.DATE if column.kind == "date" else sh.ZONED if split_spelling(column)[1] else sh.TIME
        ]
    return _TYPES.get(column.kind, pa.string())


def _times(strings: pa.StringArray, valid: Mask, column: Column) -> pa.Array:
    shapes, parsed = dates.parse(strings.drop_null(), split_spelling(column)[0])
    if (shapes == sh.DIGITS).any():
        raise pa.ArrowInvalid
    micros = np.zeros(len(valid), np.int64)
    micros[valid] = parsed
    values = (micros // dates.DAY).astype(np.int32) if column.kind == "date" else micros
    return from_numpy(values, valid).view(arrow_type(column))


def _typed(syntax: Syntax, cells: Cells, column: Column, found: Shapes, index: int) -> pa.Array:
    valid, counts = found.shapes[index] > sh.MISSING, found.counts[index].tolist()
    filled = sum(counts[sh.MISSING + 1 :])
    if not filled:
        return pa.nulls(len(valid), arrow_type(column))
    dtype, shapes = _READY.get(column.kind, (None, ()))
    if column.spelling != "comma" and sum(counts[shape] for shape in shapes) == filled:
        values = np.where(valid, found.values[index], 0)
        if not np.isnan(values).any():
            return from_numpy(values.astype(dtype, copy=False), valid)
    strings = syntax.text(cells, column.name, valid)
    try:
        if column.kind in ("date", "timestamp"):
            return _times(strings, valid, column)
        if column.spelling in numerals.PATTERNS:
            strings = numerals.plain(strings, column.spelling)
        return strings.cast(arrow_type(column))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise FileError(f"column {column.name!r} has changed since the file was indexed") from None


def _batch(syntax: Syntax, cells: Cells, columns: Sequence[Column]) -> pa.RecordBatch:
    typed = [c.name for c in columns if c.kind not in _AS_WRITTEN and c.name in cells.slots]
    found, places = syntax.shapes(cells, typed), {name: index for index, name in enumerate(typed)}
    arrays = []
    for column in columns:
        if column.name in places:
            arrays.append(_typed(syntax, cells, column, found, places[column.name]))
        elif column.name in cells.slots:
            arrays.append(syntax.text(cells, column.name))
        else:
            arrays.append(pa.nulls(len(cells.block), arrow_type(column)))
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])


def read_block(
    syntax: Syntax, layout: Layout, names: Sequence[str], block: RecordBlock
) -> Iterator[pa.RecordBatch]:
    if not names:
        yield batch_without_columns(len(block))
        return
    places = {name: place for place, name in enumerate(layout.names)}
    if unknown := [name for name in names if name not in places]:
        raise FileError(f"has no column {unknown[0]!r}")
    columns = [layout.columns[places[name]] for name in names]
    slots = max(places[name] for name in names) + 1
    for cells in syntax.cells(block, layout, slots):
        yield _batch(syntax, cells, columns)
