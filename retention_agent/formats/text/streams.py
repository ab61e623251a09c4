"""Reading and writing a file's text as UTF-8, whatever its compression and encoding."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from zlib_ng import gzip_ng, zlib_ng

from retention_agent.errors import FileError
from retention_agent.formats.base import Dialect

Read = Callable[[int], bytes]
Write = Callable[[bytes | memoryview], object]

_GZIP_LEVELS = {b"\x02": 9, b"\x04": 2}
_ZSTD_LEVELS = (1, 3, 6, 9, 15, 19)
_ZSTD_SAMPLE = 1 << 20
_ZSTD_CHECKSUM = 4
_DAMAGE: Any = (EOFError, zlib_ng.error, OSError)
_ESCAPE_HANDLER = "retention-agent-keep"
_ESCAPED_BYTE = re.compile("([\udc00-\udcff])")


def _escape_bytes(error: Any) -> tuple[str, int]:
    """An error handler like surrogateescape, but for every byte, so that half a UTF-16 character survives."""
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_ESCAPE_HANDLER, _escape_bytes)


def _encode(text: str, encoding: str) -> bytes:
    parts = enumerate(_ESCAPED_BYTE.split(text))
    return b"".join(bytes([ord(part) - 0xDC00]) if i % 2 else part.encode(encoding) for i, part in parts)


@contextmanager
def open_bytes(path: Path, compression: str | None) -> Iterator[Read]:
    """Yields a function that reads the decompressed bytes, through every gzip member or zstd frame."""
    with ExitStack() as stack:
        stream: Any = stack.enter_context(path.open("rb"))
        if compression == "gz":
            stream = stack.enter_context(gzip_ng.GzipNGFile(fileobj=stream))
        elif compression == "zst":
            # Unlike zstandard's reader, this one notices a frame that is cut short.
            stream = stack.enter_context(pa.CompressedInputStream(stream, "zstd"))

        def read(size: int) -> bytes:
            try:
                return stream.read(size)
            except _DAMAGE as error:
                if getattr(error, "errno", None):
                    raise
                raise FileError(f"damaged: the .{compression} data is cut short or corrupt") from None

        yield read


@contextmanager
def open_text(path: Path, dialect: Dialect) -> Iterator[Read]:
    """Yields a function that reads the text as UTF-8. Undefined bytes become invalid UTF-8."""
    with open_bytes(path, dialect.compression) as read:
        yield read if dialect.encoding == "utf-8" else _transcoded(read, dialect.encoding)


def _transcoded(read: Read, encoding: str) -> Read:
    decoder = codecs.getincrementaldecoder(encoding)(_ESCAPE_HANDLER)

    def read_text(size: int) -> bytes:
        while True:
            held, raw = decoder.getstate()[0], read(size)
            text = decoder.decode(raw, not raw)
            if _encode(text, encoding) + decoder.getstate()[0] != held + raw:
                raise FileError(f"its {encoding} text would not be written back as it is; save it as UTF-8")
            if text or not raw:
                return text.encode("utf-8", "surrogatepass")

    return read_text


def _matching_zstd_compressor(path: Path) -> Any:
    """A compressor at the lowest level that packs the file's start as tightly. Frames record no level."""
    import zstandard

    text, packed = b"", 0
    with path.open("rb") as file:
        frame = zstandard.ZstdDecompressor().decompressobj()
        while len(text) < _ZSTD_SAMPLE and not frame.eof and (chunk := file.read(256)):
            try:
                block = frame.decompress(chunk)
            except zstandard.ZstdError:
                break  # Reading the file reports the damage.
            if block:
                text, packed = text + block, file.tell() - len(frame.unused_data)
    fits = (level for level in _ZSTD_LEVELS if len(zstandard.compress(text, level)) <= 1.03 * packed)
    level = next(fits, _ZSTD_LEVELS[-1]) if text else 3
    # Told that a file is small, zstd uses other settings, and far less memory.
    size = len(text) if packed >= path.stat().st_size - _ZSTD_CHECKSUM else 0
    settings = zstandard.ZstdCompressionParameters.from_level(level, source_size=size, write_checksum=True)
    return zstandard.ZstdCompressor(compression_params=settings)


def _compressor(file: BinaryIO, compression: str, like: Path) -> Any:
    if compression == "gz":
        with like.open("rb") as original:
            level = _GZIP_LEVELS.get(original.read(9)[8:], 6)
        return gzip_ng.GzipNGFile("", "wb", level, file, mtime=0)
    return _matching_zstd_compressor(like).stream_writer(file, closefd=False)


@contextmanager
def create_text(path: Path, dialect: Dialect, like: Path) -> Iterator[Write]:
    """Yields a function that writes UTF-8 in the dialect, compressed about as tightly as the file `like`."""
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("wb"))
        if dialect.compression:
            stream = stack.enter_context(_compressor(stream, dialect.compression, like))
        if dialect.encoding == "utf-8":
            yield stream.write
        else:
            decoder = codecs.getincrementaldecoder("utf-8")("surrogatepass")
            yield lambda data: stream.write(_encode(decoder.decode(bytes(data)), dialect.encoding))
