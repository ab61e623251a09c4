"""Filling the empty fields of one record from an archived record, and moving fields to other columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from retention_agent.formats.mapped.record_converter import RecordConverter
from retention_agent.formats.mapped.record_fields import (
    JsonRecord,
    decode_record,
    encode_record,
    join_fields,
    split_fields,
    unquote,
)
from retention_agent.formats.mapped.text_plan import TextMergePlan
from retention_agent.formats.text.cell_classes import MISSING_WORDS, NULL_WORDS
from retention_agent.formats.text.records import dialect_of


@dataclass(frozen=True)
class CellFields:
    """The fields of a cells part's records, and which of them may fill a hot record."""

    names: tuple[str, ...]
    """The folded names of their fields."""
    typed: dict[str, bool]
    """For each column that was taken, whether it holds something other than text."""
    raw: bool
    """Whether the records are as they were written, and not converted."""

    @classmethod
    def of(cls, records: RecordConverter) -> "CellFields":
        part, columns = records.part, records.plan.columns
        taken = set(part.metadata.columns if part.metadata else part.names)
        typed = {
            old.name.lower(): bool({old.kind, columns[old.name.lower()].kind} - {"text", "other", "empty"})
            for old in part.layout.columns
            if old.name in taken
        }
        return cls(records.names, typed, records.raw)


class RecordEditor:
    """Rewrites records for the planned file. `names` are always the folded names of a record's fields."""

    def __init__(self, plan: TextMergePlan) -> None:
        self._json, self._dialect = plan.layout.format == "jsonl", dialect_of(plan.layout)
        self._names = tuple(plan.columns)

    def arrange(self, record: bytes, names: Sequence[str]) -> bytes:
        """A delimited record with its fields in the planned columns."""
        leading, row, end = split_fields(decode_record(record), self._dialect.delimiter)
        return self._joined(leading, dict(zip(names, row, strict=False)), end)

    def fill(self, record: bytes, names: Sequence[str], old: bytes, archived: CellFields) -> bytes:
        """The record in the planned columns, with its empty fields filled from the record `old`."""
        if self._json:
            return _fill_json(record, old, archived)
        leading, row, end = split_fields(decode_record(record), self._dialect.delimiter)
        current = dict(zip(names, row, strict=False))
        before = split_fields(decode_record(old), self._dialect.delimiter)[1]
        changes = {
            name: field
            for name, field in zip(archived.names, before, strict=False)
            if field
            and name in archived.typed
            and _replaces(field, current.get(name, ""), archived.typed[name], archived.raw)
        }
        if not changes and names == self._names:
            return record
        if row[0] == '""' and not any(row[1:]):
            current = {}  # Those quotes only kept an empty row from being an empty line.
        return self._joined(leading, current | changes, end)

    def _joined(self, leading: str, named: dict[str, str], end: str) -> bytes:
        row = [named.get(name, "") for name in self._names]
        row += [""] * (self._dialect.width - len(row))
        return encode_record(leading + join_fields(row, self._dialect.delimiter) + end)


def _is_null(field: str, typed: bool) -> bool:
    text = unquote(field)
    return not text or text in NULL_WORDS or (typed and text.lower() in MISSING_WORDS)


def _replaces(old: str, current: str, typed: bool, raw: bool) -> bool:
    """Whether to put back the field `old`: a value replaces a NULL, and an old NULL replaces nothing."""
    return (raw or old != '""') if not current else _is_null(current, typed) and not _is_null(old, typed)


def _fill_json(record: bytes, old: bytes, archived: CellFields) -> bytes:
    """The JSON record with its null or absent keys filled from the record `old`."""
    current, before = (JsonRecord.parse(decode_record(record)), JsonRecord.parse(decode_record(old)))
    names = [member.name.lower() for member in current.members]
    place = 0 if archived.raw else len(names)
    for member in before.members:
        name = member.name.lower()
        if name in names:
            at = names.index(name)
            place = at + 1 if archived.raw else place
            if name in archived.typed and current.members[at].value[0] in "nN" and member.value != "null":
                current.members[at].value = member.value
        elif name in archived.typed and (archived.raw or member.value != "null"):
            current.insert(place, member, current.separator or before.separator or ",")
            names.insert(place, name)
            place += 1
    return encode_record(str(current))
