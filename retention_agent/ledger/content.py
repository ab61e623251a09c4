"""Checksums of files and parts."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3

from retention_agent.datasets.base import Dataset
from retention_agent.errors import FileError

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Content:
    size: int
    digest: str
    """BLAKE3, in hexadecimal."""


def short_digest(*texts: object) -> str:
    return blake3(repr(texts).encode(errors="backslashreplace")).hexdigest(8)


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as stream:
        while chunk := stream.read(_CHUNK):
            yield chunk


def prefix_checksums(chunks: Iterable[bytes], sizes: Iterable[int]) -> list[Content]:
    """In one pass, the checksum of each prefix of these sizes that the data has, and last of all the data."""
    hasher, position, found = blake3(), 0, []
    stops = sorted(set(sizes), reverse=True)
    for chunk in chunks:
        rest = memoryview(chunk)
        while stops and stops[-1] <= position + len(rest):
            head = stops[-1] - position
            hasher.update(rest[:head])
            rest, position = rest[head:], stops.pop()
            found.append(Content(position, hasher.hexdigest()))
        hasher.update(rest)
        position += len(rest)
    return [*found, Content(position, hasher.hexdigest())]


def content_of(data: Path | Iterable[bytes]) -> Content:
    return prefix_checksums(file_chunks(data) if isinstance(data, Path) else data, ())[-1]


def file_starts_with(source: Dataset, path: str, content: Content | None) -> bool:
    """Whether a source file can be read and begins with this content."""
    with suppress(FileError):
        if content:
            return content in prefix_checksums(source.chunks(path, 0, content.size or None), [content.size])
    return False
