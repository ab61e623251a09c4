"""Taking one text record apart into fields and putting it together, with no change to the fields' text."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from retention_agent.errors import FileError

_DECODER = json.JSONDecoder(strict=False, parse_int=str)
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_MEMBER = re.compile(rf"\s*,?\s*(({_STRING})\s*:\s*)({_STRING}|[^\s,}}\[{{]+)?")


def decode_record(record: bytes) -> str:
    return record.decode(errors="surrogateescape")


def encode_record(record: str) -> bytes:
    return record.encode(errors="surrogateescape")


def quote(text: str, delimiter: str) -> str:
    """`text` as a delimited field."""
    special = delimiter in text or '"' in text or "\n" in text or "\r" in text
    return '"' + text.replace('"', '""') + '"' if special else text


def unquote(field: str) -> str:
    """A delimited field without its padding and outer quotes."""
    field = field.strip(" \t")
    return field[1:-1].strip(" \t") if field.startswith('"') else field


def join_fields(fields: Sequence[str], delimiter: str) -> str:
    """Delimited fields as a row. One pair of quotes keeps a row of NULLs from being an empty line."""
    return delimiter.join(fields) if any(map(unquote, fields)) else '""' + delimiter * (len(fields) - 1)


@cache
def _field_pattern(delimiter: str) -> re.Pattern[str]:
    pad, rest = " \t".replace(delimiter, ""), rf"[^{re.escape(delimiter)}\r\n]*"
    return re.compile(rf'(?:[{pad}]*"[^"]*(?:""[^"]*)*")?{rest}')


def split_fields(record: str, delimiter: str) -> tuple[str, list[str], str]:
    """A delimited record's blank lines, its fields with their quotes and padding, and its line end."""
    body = record.rstrip("\r\n")
    if '"' not in body:
        start = max(body.rfind("\n"), body.rfind("\r")) + 1
        return body[:start], body[start:].split(delimiter), record[len(body) :]
    pattern, fields, start, at = _field_pattern(delimiter), [], 0, 0
    while at <= len(body) and (field := pattern.match(body, at)):
        fields.append(field[0])
        at = field.end() + 1
        if at <= len(body) and body[at - 1] != delimiter:
            fields, start = [], at
    return body[:start], fields, record[len(body) :]


@dataclass
class JsonMember:
    """One key of a JSON object and its value, as written."""

    name: str
    key: str
    """With its quotes, its colon and the space around that."""
    value: str


@dataclass
class JsonRecord:
    members: list[JsonMember]
    gaps: list[str]
    """The text before the first member, between each two, and after the last."""

    @classmethod
    def parse(cls, record: str) -> "JsonRecord":
        members, gaps, done, at = [], [], 0, record.index("{") + 1
        try:
            while found := _MEMBER.match(record, at):
                at = found.end() if found[3] else _DECODER.raw_decode(record, found.end())[1]
                name = _DECODER.decode(found[2]) if "\\" in found[2] else found[2][1:-1]
                members.append(JsonMember(name, found[1], record[found.end(1) : at]))
                gaps.append(record[done : found.start(1)])
                done = at
        except (ValueError, RecursionError):
            raise FileError("one of its rows, or of its archived rows, is not valid JSON") from None
        return cls(members, [*gaps, record[done:]] if members else [record[:at], record[at:]])

    @property
    def separator(self) -> str | None:
        return self.gaps[1] if len(self.members) > 1 else None

    def insert(self, place: int, member: JsonMember, separator: str) -> None:
        if self.members:
            self.gaps.insert(max(place, 1), separator)
        self.members.insert(place, member)

    def __str__(self) -> str:
        written = [member.key + member.value for member in self.members] or [""]
        return "".join(gap + text for gap, text in zip(self.gaps, [*written, ""], strict=True))
