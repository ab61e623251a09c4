"""A text file's compression, by its name, and its encoding."""

import codecs
from math import inf
from pathlib import Path

from retention_agent.errors import FileError
from retention_agent.formats.base import Dialect
from retention_agent.formats.text.records import BLOCK_BYTES
from retention_agent.formats.text.streams import Read, open_bytes

_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_EVIDENCE_LINES = 50
_MAX_CHAOS = {"utf_8": inf, "cp1252": 1.0}
"""Cyrillic or Chinese text read as Windows-1252 scores above 1."""


def _named(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise FileError(f"source.csv.encoding is {encoding!r}, which is no known encoding") from None
    name = codecs.lookup(encoding).name
    return _WITHOUT_MARK.get(name, name)


def _detected(data: bytes, read: Read) -> str:
    """Only lines outside ASCII tell encodings apart, and the first may come late."""
    while data.isascii():
        if not (data := read(BLOCK_BYTES)):
            return "utf-8"
    from charset_normalizer import from_bytes

    # The last line is completed, so that the sample doesn't end inside a character.
    lines = (data + b"".join(read(1 << 16).splitlines()[:1])).splitlines()
    sample = b"\n".join([line for line in lines if not line.isascii()][:_EVIDENCE_LINES])
    # The library's own ranking would read a UTF-8 "5 °C" as Windows-1252, so the order here is ours.
    found = from_bytes(sample, cp_isolation=list(_MAX_CHAOS), threshold=inf, preemptive_behaviour=False)
    fitting = [match.encoding for match in found if match.chaos < _MAX_CHAOS[match.encoding]]
    if not fitting:
        raise FileError("its text is neither UTF-8 nor Windows-1252: set source.csv.encoding")
    return _named(min(fitting, key=list(_MAX_CHAOS).index))


def storage_of(path: Path, name: str, encoding: str | None) -> Dialect:
    """A byte-order mark decides outright; without one, `encoding` does."""
    suffix = name.lower().rpartition(".")[2]
    dialect = Dialect("gz" if suffix == "gz" else "zst" if suffix == "zst" else None)
    with open_bytes(path, dialect.compression) as read:
        head = read(1 << 16)
        marked = next((known for known in _MARKED if head.startswith("\ufeff".encode(known))), None)
        return Dialect(
            dialect.compression, marked or (_named(encoding) if encoding else _detected(head, read))
        )
