"""Reading and replacing the key-value metadata of a finished Parquet file, without touching its rows."""

import os
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.base import READ_BACK_MISMATCH
from retention_agent.formats.parquet import footer
from retention_agent.formats.parquet.footer import Metadata
from retention_agent.formats.parquet.spec import MAGIC, FileMetaData
from retention_agent.formats.parquet.thrift import Struct

_DAMAGED = "its Parquet footer is damaged"


def read_keys(path: Path) -> Metadata:
    """A local file's keys. Raises `FileError` for a file that is not Parquet."""
    with pa.OSFile(bytes(path)) as file:
        return _read_footer(file)[1]


def read_keys_from_tail(size: int, tail: Callable[[int], bytes]) -> Metadata:
    """The keys of a file of `size` bytes, where `tail(n)` reads its last `n` bytes."""
    data = tail(min(size, 8))
    if data[4:] == MAGIC:
        data = tail(min(size, int.from_bytes(data[:4], "little") + 8))
    return _read_footer(pa.BufferReader(MAGIC + data))[1]


def edit_keys(path: Path, edit: Callable[[Metadata], Metadata]) -> None:
    """Rewrite a file's footer in place with the edited keys, if they differ, and read it back.

    A write that is interrupted leaves the file unreadable, so edit a draft and not the only copy.
    """
    with pa.OSFile(bytes(path)) as source:
        fields, keys = _read_footer(source)
    if (edited := edit(keys)) == keys:
        return
    fields.pop(FileMetaData.METADATA, None)
    new_footer = footer.encode_footer(fields | footer.metadata_field(edited))
    with path.open("r+b") as file:
        end = file.seek(-8, os.SEEK_END)
        start = file.seek(end - int.from_bytes(file.read(4), "little"))
        file.write(new_footer)
        file.truncate()
    with path.open("rb") as file:
        file.seek(start)
        if file.read() != new_footer:
            raise FileError(READ_BACK_MISMATCH)


def _read_footer(file: pa.NativeFile) -> tuple[Struct, Metadata]:
    try:
        fields = footer.read_footer(file, {}, eager=0)
        if FileMetaData.SCHEMA in fields:
            return fields, footer.decode_metadata(fields.get(FileMetaData.METADATA))
    except (LookupError, TypeError, RecursionError) as error:
        raise FileError(_DAMAGED) from error
    raise FileError(_DAMAGED)
