"""Filling the empty fields of one record from an archived record, and moving fields to other columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from retention_agent.formats.mapped import fields
from retention_agent.formats.mapped.fields import JsonRecord
from retention_agent.formats.mapped.text_plan import TextMergePlan
from retention_agent.formats.mapped.text_streams import RecordConverter
from retention_agent.formats.text.cell_classes import MISSING_WORDS, NULL_WORDS
from retention_agent.formats.text.records import dialect_of


@dataclass(frozen=True)
class Donor:
    """What may be taken from the records of a cells part."""

    names: tuple[str, ...]
    """The folded names of their fields."""
    typed: dict[str, bool]
    """For each column that was cut, whether it holds something other than text."""
    raw: bool

    @classmethod
    def of(cls, records: RecordConverter) -> "Donor":
        part, columns = records.part, records.plan.columns
        taken = set(part.about.columns if part.about else part.names)
        typed = {
            old.name.lower(): bool({old.kind, columns[old.name.lower()].kind} - {"text", "other", "empty"})
            for old in part.layout.columns
            if old.name in taken
        }
        return cls(records.names, typed, records.raw)


class Editor:
    """Rewrites records for the planned file. `names` are always the folded names of a record's fields."""

    def __init__(self, plan: TextMergePlan) -> None:
        self._json, self._dialect = plan.layout.format == "jsonl", dialect_of(plan.layout)
        self._names = tuple(plan.columns)

    def arrange(self, record: bytes, names: Sequence[str]) -> bytes:
        """A delimited record with its fields in the planned columns."""
        above, row, end = fields.split(fields.decode(record), self._dialect.delimiter)
        return self._joined(above, dict(zip(names, row, strict=False)), end)

    def fill(self, record: bytes, names: Sequence[str], old: bytes, donor: Donor) -> bytes:
        """The record in the planned columns, with its empty fields filled from the record `old`."""
        if self._json:
            return _fill_json(record, old, donor)
        above, row, end = fields.split(fields.decode(record), self._dialect.delimiter)
        now = dict(zip(names, row, strict=False))
        before = fields.split(fields.decode(old), self._dialect.delimiter)[1]
        changes = {
            name: field
            for name, field in zip(donor.names, before, strict=False)
            if field
            and name in donor.typed
            and _replaces(field, now.get(name, ""), donor.typed[name], donor.raw)
        }
        if not changes and names == self._names:
            return record
        if row[0] == '""' and not any(row[1:]):
            now = {}  # Those quotes only kept an empty row from being an empty line.
        return self._joined(above, now | changes, end)

    def _joined(self, above: str, named: dict[str, str], end: str) -> bytes:
        row = [named.get(name, "") for name in self._names]
        row += [""] * (self._dialect.width - len(row))
        return fields.encode(above + fields.join(row, self._dialect.delimiter) + end)


def _is_null(field: str, typed: bool) -> bool:
    text = fields.content(field)
    return not text or text in NULL_WORDS or (typed and text.lower() in MISSING_WORDS)


def _replaces(old: str, now: str, typed: bool, raw: bool) -> bool:
    """A value replaces a NULL. A field with nothing in it also gets back its old way of writing NULL."""
    return (raw or old != '""') if not now else _is_null(now, typed) and not _is_null(old, typed)


def _fill_json(record: bytes, old: bytes, donor: Donor) -> bytes:
    now, before = JsonRecord.parse(fields.decode(record)), JsonRecord.parse(fields.decode(old))
    names, place = [member.name.lower() for member in now.members], 0 if donor.raw else len(now.members)
    for member in before.members:
        name = member.name.lower()
        if name in names:
            at = names.index(name)
            place = at + 1 if donor.raw else place
            if name in donor.typed and now.members[at].value[0] in "nN" and member.value != "null":
                now.members[at].value = member.value
        elif name in donor.typed and (donor.raw or member.value != "null"):
            now.insert(place, member, now.separator or before.separator or ",")
            names.insert(place, name)
            place += 1
    return fields.encode(str(now))
