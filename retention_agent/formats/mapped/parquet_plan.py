"""What a restored Parquet file starts from: the hot file's schema and settings, and the parts' columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from retention_agent.formats.arrow_types import is_string, plain_type
from retention_agent.formats.base import Column, Layout, MappedPart
from retention_agent.formats.mapped import parquet_reader
from retention_agent.formats.mapped.column_order import fold_names, insert_restored
from retention_agent.formats.mapped.parquet_categories import MergedCategories
from retention_agent.formats.mapped.remap import Read, constants_of, with_constants
from retention_agent.formats.mapped.text_reader import read_columns
from retention_agent.formats.parquet import range_index, typed
from retention_agent.formats.parquet.file_template import PANDAS, FileTemplate
from retention_agent.formats.parquet.part import read_part_metadata
from retention_agent.formats.parquet.reader import open_parquet
from retention_agent.formats.row_batches import Batch
from retention_agent.formats.text import numerals
from retention_agent.formats.text.parts import read_text_part_metadata
from retention_agent.formats.text.values import arrow_type
from retention_agent.formats.unify import require_distinct_names


@dataclass(frozen=True)
class BaseFile:
    """The file whose schema and settings the result gets: the hot file or, if gone, a part's original."""

    path: Path | None
    template: FileTemplate
    schema: pa.Schema
    unit: str
    """The unit in which INT96 timestamps are read."""
    labels: range | None = None
    """The labels of a RangeIndex that more rows would shift, and that become the last column."""

    def read(self) -> Iterator[pa.Table]:
        """The hot file's rows, in plain types."""
        if self.path is None:
            return
        with open_parquet(self.path) as source:
            seen, names = 0, source.bare_template.names
            for batch in parquet_reader.read_plain(source, source.bare_template, self.unit, names):
                table = pa.Table.from_batches([batch])
                if self.labels is not None:
                    table = range_index.append_labels(table, self.template, self.labels, seen)
                yield table
                seen += len(table)

    def has_values(self, name: str) -> bool:
        present = self.path is not None and name in self.schema.names
        return present and any(table[name].null_count < len(table) for table in self.read())


@dataclass(frozen=True)
class ParquetMergePlan:
    base: BaseFile
    fields: dict[str, pa.Field]
    """The result's columns in order, by folded name."""
    entries: dict[str, Any]
    """The pandas metadata of returning columns, by name."""
    labels: MergedCategories
    reads: list[Read]
    """For each part, the function that reads it."""


def plan_parquet(hot: Path | None, parts: Sequence[MappedPart]) -> ParquetMergePlan:
    base, labels = _base_file(hot, parts), MergedCategories()
    if hot:
        with open_parquet(hot) as source:
            labels.add(source, source.bare_template, {})
    known = dict(zip(fold_names(base.schema.names), base.schema, strict=True))
    names = base.schema.names
    reads: list[Read] = []
    entries: dict[str, Any] = {}
    for part in parts:
        if part.format == "parquet":
            with open_parquet(part.path) as source:
                original = read_part_metadata(source)[1]
                renames = parquet_reader.part_names(
                    source, original.template, names, _index_column(base.template)
                )
                reader = typed.open_file(source, original.template, parquet_reader.int96_unit(source))
                labels.add(source, original.template, original.orders)
            old = [field.with_name(renames.get(field.name, field.name)) for field in reader.schema_arrow]
            taken, read = list(renames.values()), partial(parquet_reader.read_part, part, renames)
            for entry in original.template.document(PANDAS).get("columns", ()):
                entries.setdefault(entry.get("field_name"), entry)
        else:
            metadata = read_text_part_metadata(part.path)
            old = [pa.field(column.name, arrow_type(column)) for column in metadata.layout.columns]
            taken = list(metadata.columns if part.kind == "cells" else metadata.layout.names)
            read = partial(_read_text, part, metadata.layout, taken, known)
        require_distinct_names(taken)
        added = [pa.field(name, value.type) for name, value in constants_of(part, taken).items()]
        wanted = {*taken, *(field.name for field in added)}
        names = insert_restored(names, [field.name for field in old + added], wanted)
        for field in (field for field in old + added if field.name in wanted):
            known.setdefault(field.name.lower(), field)
        reads.append(partial(_read_with_constants, read, part))
    return ParquetMergePlan(base, {key: known[key] for key in fold_names(names)}, entries, labels, reads)


def _base_file(hot: Path | None, parts: Sequence[MappedPart]) -> BaseFile:
    whole = [part for part in parts if part.kind == "rows"]
    with open_parquet(hot or (whole or parts)[0].path) as source:
        template = typed.writable_template(source) if hot else read_part_metadata(source)[1].template
        unit = parquet_reader.int96_unit(source)
        labels = None
        if hot and whole:
            template, labels = range_index.materialize(template, source.rows)
        return BaseFile(hot, template, typed.open_file(source, template, unit).schema_arrow, unit, labels)


def _index_column(template: FileTemplate) -> str | None:
    """The column that pandas reads as the index, if that is one column."""
    index = template.document(PANDAS).get("index_columns", ())
    return index[0] if len(index) == 1 and index[0] in template.names else None


def _read_with_constants(read: Read, part: MappedPart) -> Iterator[Batch]:
    return ((ids, with_constants(table, part)) for ids, table in read())


def _read_text(
    part: MappedPart, layout: Layout, names: list[str], fields: dict[str, pa.Field]
) -> Iterator[Batch]:
    """The rows of a text part, as values for the Parquet columns `fields`."""
    known = {column.name: column for column in layout.columns}
    for ids, columns in read_columns(part, layout, names):
        dtypes = (plain_type(fields[name.lower()].type) for name in names)
        chosen = [
            _text_or_values(known[n], dtype, *pair)
            for n, dtype, pair in zip(names, dtypes, columns, strict=True)
        ]
        yield ids, pa.Table.from_arrays(chosen, names)


def _text_or_values(column: Column, dtype: pa.DataType, values: pa.Array, text: pa.Array) -> pa.Array:
    """A column's text if that suits the Parquet type better, as for decimals and strings; else its values."""
    if pa.types.is_decimal(dtype) and column.kind == "number":
        return numerals.normalize(text, "comma" if column.spelling == "comma" else "point")
    as_text = column.kind == "text" or is_string(dtype)
    return text if as_text and column.kind != "other" else values
