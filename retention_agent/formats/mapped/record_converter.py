"""A part's rows as records in the hot file's syntax: as they were written if possible, else converted."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.formats.arrays import from_bytes, from_numpy
from retention_agent.formats.base import Column
from retention_agent.formats.idmap import Ids
from retention_agent.formats.mapped import parquet_reader
from retention_agent.formats.mapped.column_order import fold_names
from retention_agent.formats.mapped.record_fields import encode_record, join_fields
from retention_agent.formats.mapped.text_plan import (
    TextMergePlan,
    TextPart,
    part_line_end,
    same_syntax,
    typed_column,
)
from retention_agent.formats.mapped.text_reader import SYNTAX, mapped_chunks, read_columns
from retention_agent.formats.mapped.value_text import TIME_KINDS, as_fields, format_values, spellings_conflict
from retention_agent.formats.row_batches import Batch
from retention_agent.formats.rowset import isin
from retention_agent.formats.text.parts import RECORD, TextPartMetadata, parse_part_records
from retention_agent.formats.text.records import dialect_of
from retention_agent.formats.text.rewrite import remove_cells

AFTER_TAKE = "after_take"
"""The column, beside a cells part's own record, with that record as the take left it in the hot file."""

_OUTER_LINE_ENDS = r"\A(?:\r\n?|\n)|(?:\r\n?|\n)\z"
_CELLS_CONVERTED_AT_ONCE = 100_000


@dataclass(frozen=True)
class RecordConverter:
    """Reads one part as records in the syntax of the merged file."""

    part: TextPart
    plan: TextMergePlan
    raw: bool
    """Whether the part's records can be used as they were written."""

    @classmethod
    def of(cls, part: TextPart, plan: TextMergePlan) -> "RecordConverter":
        return cls(part, plan, _can_copy_records(part, plan))

    @property
    def names(self) -> tuple[str, ...]:
        """The folded names of their fields."""
        if self.raw:
            return fold_names(self.part.layout.names)
        return fold_names(self.plan.layout.names if self.part.mapped.kind == "rows" else self.part.names)

    def read(self) -> Iterator[Batch]:
        return self._raw(self.part.metadata) if self.raw and self.part.metadata else self._converted()

    def _raw(self, metadata: TextPartMetadata) -> Iterator[Batch]:
        layout, adapt = metadata.layout, part_line_end(self.part) not in (None, self.plan.newline)
        for chunk in mapped_chunks(self.part.mapped):
            records = chunk.records
            if adapt:
                records = pc.replace_substring_regex(records, _OUTER_LINE_ENDS, self.plan.newline)
            columns = {RECORD: records}
            if self.part.mapped.kind == "cells":
                block = parse_part_records(records, layout)
                columns[AFTER_TAKE] = remove_cells(
                    SYNTAX[layout.format], block, layout, metadata.columns, metadata.drop
                )
            yield chunk.ids, pa.table(columns)

    def _converted(self) -> Iterator[Batch]:
        layout, names, step = self.plan.layout, self.names, _CELLS_CONVERTED_AT_ONCE // len(self.names) + 1
        for ids, texts in self._texts():
            for name, value in self.part.constants.items():
                texts.append(
                    (typed_column(name, value.type), format_values(pa.repeat(value, len(ids)), name))
                )
            for at in range(0, len(ids), step):
                columns = {}
                for old, text in texts:
                    key = old.name.lower()
                    columns[key] = as_fields(text[at : at + step], old, self.plan.columns[key], layout)
                rows = self._joined(columns, names, len(ids[at : at + step]))
                records = from_bytes([encode_record(row) + self.plan.newline for row in rows])
                yield ids[at : at + step], pa.table({RECORD: records})

    def _texts(self) -> Iterator[tuple[Ids, list[tuple[Column, pa.Array]]]]:
        """Batches of ids, with each column's text and how that is spelled."""
        part, layout = self.part, self.part.layout
        if layout.format == self.plan.layout.format == "jsonl":
            layout = replace(layout, columns=tuple(map(self._verbatim, layout.columns)))
        known = {column.name: column for column in layout.columns}
        olds = [known[name] for name in part.names]
        if part.renames is None:
            for ids, columns in read_columns(part.mapped, layout, part.names):
                yield ids, [self._text(old, *pair) for old, pair in zip(olds, columns, strict=True)]
            return
        for ids, table in parquet_reader.read_part(part.mapped, part.renames):
            if (mapped := isin(ids, part.mapped.ids.source)).any():
                table = table.filter(from_numpy(mapped))
                yield ids[mapped], [(c, format_values(table[c.name].combine_chunks(), c.name)) for c in olds]

    def _verbatim(self, old: Column) -> Column:
        """A JSON column as one whose values are copied as they were written, unless they need respelling."""
        new = self.plan.columns.get(old.name.lower(), old)
        return old if spellings_conflict(old, new) else Column(old.name, "other")

    def _text(self, old: Column, values: pa.Array, text: pa.Array) -> tuple[Column, pa.Array]:
        if old.kind in TIME_KINDS and spellings_conflict(old, self.plan.columns[old.name.lower()]):
            return old, format_values(values, old.name)
        return old, values if old.kind == "other" and self.plan.layout.format == "csv" else text

    def _joined(self, columns: dict[str, Sequence[str | None]], names: Sequence[str], rows: int) -> list[str]:
        layout = self.plan.layout
        if layout.format == "csv":
            dialect, absent = dialect_of(layout), [None] * rows
            table = [columns.get(name, absent) for name in names]
            table += [absent] * (dialect.width - len(layout.columns))
            return [
                join_fields([f or "" for f in row], dialect.delimiter) for row in zip(*table, strict=True)
            ]
        members = []
        for name in filter(columns.__contains__, names):
            key = json.dumps(self.plan.columns[name].name, ensure_ascii=False)
            members.append([f"{key}:{value or 'null'}" for value in columns[name]])
        return ["{" + ",".join(row) + "}" for row in zip(*members, strict=True)]


def _can_copy_records(part: TextPart, plan: TextMergePlan) -> bool:
    """Whether the part's fields, as they were written, mean the same in the hot file."""
    if not same_syntax(part.layout, plan.layout) or part.constants:
        return False
    taken = set(part.names)
    pairs = [(old, plan.columns[old.name.lower()]) for old in part.layout.columns if old.name in taken]
    if plan.layout.format == "jsonl" and any(old.name != new.name for old, new in pairs):
        return False
    extra, room = (dialect_of(one).width - len(one.columns) for one in (part.layout, plan.layout))
    too_wide = extra > room and part.metadata is not None and part.metadata.preamble != plan.preamble
    return not too_wide and not any(spellings_conflict(old, new) for old, new in pairs)
