"""What a restored Parquet file starts from: the hot file's schema and settings, and the parts' columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from retention_agent.formats.arrow_types import is_string, plain_type
from retention_agent.formats.base import Column, Layout, MappedPart
from retention_agent.formats.mapped import parquet_values
from retention_agent.formats.mapped.columns import folded, with_returning
from retention_agent.formats.mapped.parquet_labels import MergedCategories
from retention_agent.formats.mapped.reading import Read, constants_of, with_constants
from retention_agent.formats.mapped.text_values import read_columns
from retention_agent.formats.parquet import range_index, typed
from retention_agent.formats.parquet.file_template import PANDAS, FileTemplate
from retention_agent.formats.parquet.part import read_origin
from retention_agent.formats.parquet.reader import open_parquet
from retention_agent.formats.row_batches import Batch
from retention_agent.formats.text import numerals
from retention_agent.formats.text.parts import about_part
from retention_agent.formats.text.values import arrow_type
from retention_agent.formats.unify import require_distinct


@dataclass(frozen=True)
class Base:
    """The hot file or, if that is gone, the file that a part was cut from."""

    path: Path | None
    form: FileTemplate
    schema: pa.Schema
    unit: str
    """The unit in which INT96 timestamps are read."""
    labels: range | None = None
    """The labels of a RangeIndex that more rows would shift, and that become the last column."""

    def read(self) -> Iterator[pa.Table]:
        if self.path is None:
            return
        with open_parquet(self.path) as source:
            seen, names = 0, source.outline.names
            for batch in parquet_values.read(source, source.outline, self.unit, names):
                table = pa.Table.from_batches([batch])
                yield (
                    table
                    if self.labels is None
                    else range_index.append_labels(table, self.form, self.labels, seen)
                )
                seen += len(table)

    def has_values(self, name: str) -> bool:
        present = self.path is not None and name in self.schema.names
        return present and any(table[name].null_count < len(table) for table in self.read())


@dataclass(frozen=True)
class ParquetMergePlan:
    base: Base
    fields: dict[str, pa.Field]
    """The result's columns in order, by folded name."""
    entries: dict[str, Any]
    """The pandas metadata of returning columns, by name."""
    labels: MergedCategories
    reads: list[Read]
    """One for each piece."""


def plan_parquet(hot: Path | None, pieces: Sequence[MappedPart]) -> ParquetMergePlan:
    base, labels = _base(hot, pieces), MergedCategories()
    if hot:
        with open_parquet(hot) as source:
            labels.add(source, source.outline, {})
    known = dict(zip(folded(base.schema.names), base.schema, strict=True))
    names = base.schema.names
    reads: list[Read] = []
    entries: dict[str, Any] = {}
    for piece in pieces:
        if piece.format == "parquet":
            with open_parquet(piece.path) as part:
                origin = read_origin(part)[1]
                renames = parquet_values.part_names(part, origin.form, names, _lone_index(base.form))
                reader = typed.open_file(part, origin.form, parquet_values.int96_unit(part))
                labels.add(part, origin.form, origin.orders)
            old = [field.with_name(renames.get(field.name, field.name)) for field in reader.schema_arrow]
            taken, read = list(renames.values()), partial(parquet_values.read_part, piece, renames)
            for entry in origin.form.document(PANDAS).get("columns", ()):
                entries.setdefault(entry.get("field_name"), entry)
        else:
            about = about_part(piece.path)
            old = [pa.field(column.name, arrow_type(column)) for column in about.layout.columns]
            taken = list(about.columns if piece.kind == "cells" else about.layout.names)
            read = partial(_read_text, piece, about.layout, taken, known)
        require_distinct(taken)
        added = [pa.field(name, value.type) for name, value in constants_of(piece, taken).items()]
        wanted = {*taken, *(field.name for field in added)}
        names = with_returning(names, [field.name for field in old + added], wanted)
        for field in (field for field in old + added if field.name in wanted):
            known.setdefault(field.name.lower(), field)
        reads.append(partial(_read_piece, read, piece))
    return ParquetMergePlan(base, {key: known[key] for key in folded(names)}, entries, labels, reads)


def _base(hot: Path | None, pieces: Sequence[MappedPart]) -> Base:
    whole = [piece for piece in pieces if piece.kind == "rows"]
    with open_parquet(hot or (whole or pieces)[0].path) as source:
        form = typed.writable_form(source) if hot else read_origin(source)[1].form
        unit = parquet_values.int96_unit(source)
        form, labels = range_index.materialize(form, source.rows) if hot and whole else (form, None)
        return Base(hot, form, typed.open_file(source, form, unit).schema_arrow, unit, labels)


def _lone_index(form: FileTemplate) -> str | None:
    """The column that pandas reads as the index, if that is one column."""
    index = form.document(PANDAS).get("index_columns", ())
    return index[0] if len(index) == 1 and index[0] in form.names else None


def _read_piece(read: Read, piece: MappedPart) -> Iterator[Batch]:
    return ((ids, with_constants(table, piece)) for ids, table in read())


def _read_text(
    piece: MappedPart, layout: Layout, names: list[str], fields: dict[str, pa.Field]
) -> Iterator[Batch]:
    known = {column.name: column for column in layout.columns}
    for ids, columns in read_columns(piece, layout, names):
        kinds = (plain_type(fields[name.lower()].type) for name in names)
        chosen = [_choose(known[n], kind, *pair) for n, kind, pair in zip(names, kinds, columns, strict=True)]
        yield ids, pa.Table.from_arrays(chosen, names)


def _choose(column: Column, kind: pa.DataType, values: pa.Array, text: pa.Array) -> pa.Array:
    """The text of a column where that says more than its typed values, for a Parquet column of `kind`."""
    if pa.types.is_decimal(kind) and column.kind == "number":
        return numerals.plain(text, "comma" if column.spelling == "comma" else "point")
    as_text = column.kind == "text" or is_string(kind)
    return text if as_text and column.kind != "other" else values
