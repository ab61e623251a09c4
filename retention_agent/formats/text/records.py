"""A text file as a preamble, blocks of whole records, and the rest.

A record is a row with its line end and the blank lines above it. Blank lines after the last row are
the rest, so whatever an owner appends comes after every record that was there before.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Ints, binary_slices, joined_bytes
from retention_agent.formats.base import Dialect, Layout
from retention_agent.formats.text import scan
from retention_agent.formats.text.jit import run_kernel
from retention_agent.formats.text.streams import Read, open_text

BLOCK_BYTES = 4 << 20
RECORD_LIMIT = 64 << 20
LINE_END = re.compile(rb"\r\n?|\n")


class BadRecordError(FileError):
    """An error at a byte offset of the text, which `open_records` turns into a line number."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position = position


@dataclass(frozen=True)
class RecordBlock:
    data: bytes
    offsets: Ints
    """Where each record starts in `data`, and where the last one ends."""
    firsts: Ints
    """Where each row starts, below the blank lines of its record."""
    position: int = 0
    """Where `data` starts in the file's text."""

    def __len__(self) -> int:
        return len(self.firsts)

    @property
    def size(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    @property
    def records(self) -> pa.BinaryArray:
        return binary_slices(self.data, self.offsets)

    def rows(self, start: int, stop: int) -> "RecordBlock":
        return RecordBlock(self.data, self.offsets[start : stop + 1], self.firsts[start:stop], self.position)

    def error_at(self, row: int, reason: str) -> BadRecordError:
        return BadRecordError(self.position + int(self.firsts[row]), reason)


def dialect_of(layout: Layout) -> Dialect:
    return layout.dialect or Dialect()


def find_rows(data: bytes, layout: Layout, final: bool, position: int = 0) -> tuple[RecordBlock, int]:
    """The whole records at the start of `data`, and the first with broken quotes, or -1."""
    # A row takes at least two bytes. The room that no row fills is never touched, and costs nothing.
    firsts, offsets = np.empty((2, len(data) // 2 + 2), np.int32)
    offsets[0] = 0
    delimiter = ord(dialect_of(layout).delimiter) if layout.format == "csv" else scan.SPACE
    quoted = layout.format == "csv" and b'"' in data
    kernel, steps = (scan.quoted_rows, len(data)) if quoted else (scan.plain_rows, len(data) // 8)
    count, broken = run_kernel(kernel, steps, data, final, delimiter, firsts, offsets[1:])
    return RecordBlock(data, offsets[: count + 1].copy(), firsts[:count].copy(), position), broken


def parse_records(records: pa.BinaryArray, layout: Layout) -> RecordBlock:
    """Whole records as a block, whose cells can then be found."""
    return find_rows(bytes(joined_bytes(records)), layout, final=True)[0]


class RecordReader:
    """One pass over a file. `preamble` is its byte-order mark, titles and header."""

    def __init__(self, read: Read, layout: Layout) -> None:
        self._read, self._layout = read, layout
        self._data, self._position, self._final = b"", 0, False
        self.header: RecordBlock | None = None
        while len(self._data) < len(BOM_UTF8) and not self._final:
            self._fill()
        self.preamble = self._consume(self._skipped_bytes())
        if dialect_of(layout).header:
            self.header = self._read_header()
            self.preamble += self._consume(self.header.size)
        ending = LINE_END.search(self.preamble) or LINE_END.search(self._data)
        self.newline = ending.group() if ending else b"\n"

    def _fill(self) -> None:
        buffered = len(self._data)
        if buffered > RECORD_LIMIT:
            reason = f"starts a record longer than {RECORD_LIMIT >> 20} MiB; is a quote left open?"
            raise BadRecordError(self._position, reason)
        more = self._read(max(BLOCK_BYTES, min(buffered, RECORD_LIMIT - buffered)))
        self._data += more
        self._final = not more

    def _consume(self, size: int) -> bytes:
        taken, self._data = self._data[:size], self._data[size:]
        self._position += size
        return taken

    def _skipped_bytes(self) -> int:
        """The length of the byte-order mark and the skipped lines."""
        at = len(BOM_UTF8) if self._data.startswith(BOM_UTF8) else 0
        for _ in range(dialect_of(self._layout).skip_rows):
            while (end := LINE_END.search(self._data, at)) is None or end.end() == len(self._data):
                if self._final:
                    return len(self._data)
                self._fill()
            at = end.end()
        return at

    def _read_header(self) -> RecordBlock:
        size = 512
        while True:
            whole = size >= len(self._data)
            block, broken = find_rows(self._data[:size], self._layout, whole and self._final, self._position)
            if broken == 0:
                raise block.error_at(0, "has a header whose quotes don't pair up")
            if len(block) or (whole and self._final):
                return block.rows(0, 1)
            if whole:
                self._fill()
            size = min(size * 8, RECORD_LIMIT * 4)

    def blocks(self, limit: int | None = None) -> Iterator[RecordBlock]:
        """Blocks of all rows, refusing broken quotes; or of the first `limit`, whatever follows them."""
        while limit != 0:
            block, broken = find_rows(self._data, self._layout, self._final, self._position)
            if limit is not None:
                block = block.rows(0, limit)
                limit -= len(block)
            elif broken >= 0:
                raise block.error_at(
                    broken, "has a quote that is never closed, or text after a closing quote"
                )
            self._data = self._data[block.size :]
            self._position += block.size
            if len(block):
                yield block
            if self._final or limit == 0:
                return
            self._fill()

    def rest(self) -> Iterator[bytes]:
        """What follows the rows that `blocks` gave."""
        yield self._data
        while more := self._read(BLOCK_BYTES):
            yield more


def _line_at(path: Path, dialect: Dialect, position: int) -> int:
    line, last = 1, b""
    with open_text(path, dialect) as read:
        while position > 0 and (data := read(BLOCK_BYTES)[:position]):
            line += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
            position, last = position - len(data), data[-1:]
    return line


@contextmanager
def open_records(path: Path, layout: Layout) -> Iterator[RecordReader]:
    """Open a text file. A `BadRecordError` becomes a `FileError` that names the line."""
    dialect = dialect_of(layout)
    try:
        with open_text(path, dialect) as read:
            yield RecordReader(read, layout)
    except BadRecordError as error:
        raise FileError(f"line {_line_at(path, dialect, error.position)} {error}") from None
