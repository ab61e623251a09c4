"""A text file's compression, by its name, and its encoding."""

import codecs
from math import inf
from pathlib import Path

from retention_agent.errors import FileError
from retention_agent.formats.base import Dialect
from retention_agent.formats.text.records import BLOCK_BYTES
from retention_agent.formats.text.streams import Read, open_bytes

_BOM_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_EVIDENCE_LINES = 50
_MAX_CHAOS = {"utf_8": inf, "cp1252": 1.0}
"""The candidates, best first, with charset_normalizer's limit: Cyrillic as Windows-1252 scores above 1."""


def _canonical_name(encoding: str) -> str:
    """The canonical name of an encoding, in the variant that writes no byte-order mark."""
    try:
        "".encode(encoding)
    except LookupError:
        raise FileError(f"source.csv.encoding is {encoding!r}, which is no known encoding") from None
    name = codecs.lookup(encoding).name
    return _WITHOUT_BOM.get(name, name)


def _detect_encoding(data: bytes, read: Read) -> str:
    """UTF-8 or Windows-1252, judged from the first lines outside ASCII, however late those come."""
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
    return _canonical_name(min(fitting, key=list(_MAX_CHAOS).index))


def detect_storage(path: Path, name: str, encoding: str | None) -> Dialect:
    """A file's compression and encoding. A byte-order mark decides; then `encoding`; then detection."""
    suffix = name.lower().rpartition(".")[2]
    dialect = Dialect("gz" if suffix == "gz" else "zst" if suffix == "zst" else None)
    with open_bytes(path, dialect.compression) as read:
        head = read(1 << 16)
        marked = next((known for known in _BOM_ENCODINGS if head.startswith("\ufeff".encode(known))), None)
        encoding = marked or (_canonical_name(encoding) if encoding else _detect_encoding(head, read))
    return Dialect(dialect.compression, encoding)
