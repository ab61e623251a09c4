"""Reading and writing a part's label: the engine's record of its file and take, in the Parquet footer."""

import os
from pathlib import Path

import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.parquet import footer
from retention_agent.formats.parquet.spec import FileMetaData
from retention_agent.formats.parquet.thrift import Struct

KEY = b"retention_agent.label"
_DAMAGED = "its Parquet footer is damaged"


def read_label(part: Path) -> bytes | None:
    """The part's label, or None if it has none. Raises `FileError` for a file that is not Parquet."""
    return dict(_read_footer(part)[1]).get(KEY)


def write_label(part: Path, label: bytes) -> None:
    """Set or replace the part's label by rewriting its footer in place.

    A write that is interrupted leaves the file unreadable, so label a draft and not the only copy.
    """
    fields, metadata = _read_footer(part)
    others = (pair for pair in metadata if pair[0] != KEY)
    new_footer = footer.encode_footer(fields | footer.metadata_field((*others, (KEY, label))))
    with part.open("r+b") as file:
        end = file.seek(-8, os.SEEK_END)
        file.seek(end - int.from_bytes(file.read(4), "little"))
        file.write(new_footer)
        file.truncate()


def _read_footer(part: Path) -> tuple[Struct, footer.Metadata]:
    try:
        with pa.OSFile(bytes(part)) as file:
            fields = footer.read_footer(file, {}, eager=0)
        if FileMetaData.SCHEMA in fields:
            return fields, footer.decode_metadata(fields.get(FileMetaData.METADATA))
    except (LookupError, TypeError, RecursionError) as error:
        raise FileError(_DAMAGED) from error
    raise FileError(_DAMAGED)
