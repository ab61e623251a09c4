"""Cells as typed Arrow arrays, read the way the layout says."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Mask, batch_without_columns, from_numpy
from retention_agent.formats.base import Column, Layout
from retention_agent.formats.text import cell_classes as classes
from retention_agent.formats.text import dates, numerals
from retention_agent.formats.text.cells import CellClasses, Cells, Syntax
from retention_agent.formats.text.records import RecordBlock
from retention_agent.formats.text.type_inference import split_spelling

_TYPES = {"empty": pa.null(), "boolean": pa.bool_(), "integer": pa.int64(), "number": pa.float64()}
_TYPES["date"] = dates.TYPES[classes.DATE]
_PARSED_BY_CLASSIFIER: dict[str, tuple[type, tuple[int, ...]]] = {
    "boolean": (np.bool_, (classes.BOOLEAN,)),
    "integer": (np.int64, (classes.INTEGER,)),
    "number": (np.float64, (classes.INTEGER, classes.DECIMAL, classes.THREE_PLACES)),
}
"""For each kind, its dtype and the cell classes whose values the classifier gives, with no second parse.
Measured gain: `plan` with a condition on numbers is 1.08 times as fast."""
_AS_WRITTEN = ("text", "other")


def arrow_type(column: Column) -> pa.DataType:
    if column.kind == "timestamp":
        return dates.TYPES[classes.ZONED if split_spelling(column)[1] else classes.TIME]
    return _TYPES.get(column.kind, pa.string())


def _parse_times(strings: pa.StringArray, valid: Mask, column: Column) -> pa.Array:
    codes, parsed = dates.parse(strings.drop_null(), split_spelling(column)[0])
    if (codes == classes.DIGITS).any():
        raise pa.ArrowInvalid
    micros = np.zeros(len(valid), np.int64)
    micros[valid] = parsed
    values = (micros // dates.DAY).astype(np.int32) if column.kind == "date" else micros
    return from_numpy(values, valid).view(arrow_type(column))


def _typed_column(
    syntax: Syntax, cells: Cells, column: Column, classified: CellClasses, index: int
) -> pa.Array:
    valid, counts = classified.codes[index] > classes.MISSING, classified.counts[index].tolist()
    filled = sum(counts[classes.MISSING + 1 :])
    if not filled:
        return pa.nulls(len(valid), arrow_type(column))
    dtype, codes = _PARSED_BY_CLASSIFIER.get(column.kind, (None, ()))
    if column.spelling != "comma" and sum(counts[code] for code in codes) == filled:
        values = np.where(valid, classified.values[index], 0)
        if not np.isnan(values).any():
            return from_numpy(values.astype(dtype, copy=False), valid)
    strings = syntax.text(cells, column.name, valid)
    try:
        if column.kind in ("date", "timestamp"):
            return _parse_times(strings, valid, column)
        if column.spelling in numerals.PATTERNS:
            strings = numerals.normalize(strings, column.spelling)
        return strings.cast(arrow_type(column))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise FileError(f"column {column.name!r} has changed since the file was indexed") from None


def _batch(syntax: Syntax, cells: Cells, columns: Sequence[Column]) -> pa.RecordBatch:
    typed = [c.name for c in columns if c.kind not in _AS_WRITTEN and c.name in cells.slots]
    classified = syntax.cell_classes(cells, typed)
    positions = {name: index for index, name in enumerate(typed)}
    arrays = []
    for column in columns:
        if column.name in positions:
            arrays.append(_typed_column(syntax, cells, column, classified, positions[column.name]))
        elif column.name in cells.slots:
            arrays.append(syntax.text(cells, column.name))
        else:
            arrays.append(pa.nulls(len(cells.block), arrow_type(column)))
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])


def read_block(
    syntax: Syntax, layout: Layout, names: Sequence[str], block: RecordBlock
) -> Iterator[pa.RecordBatch]:
    """The typed values of these columns in a block of records."""
    if not names:
        yield batch_without_columns(len(block))
        return
    positions = {name: place for place, name in enumerate(layout.names)}
    if unknown := [name for name in names if name not in positions]:
        raise FileError(f"it has no column {unknown[0]!r}")
    columns = [layout.columns[positions[name]] for name in names]
    slots = max(positions[name] for name in names) + 1
    for cells in syntax.cells(block, layout, slots):
        yield _batch(syntax, cells, columns)
