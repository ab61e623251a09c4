"""Parts of text files: zstd Parquet with row ids and raw records, described in its own metadata."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Ints, Mask, from_numpy, to_numpy
from retention_agent.formats.base import ROW_ID, Column, Dialect, Layout
from retention_agent.formats.text.records import RecordBlock, parse_records
from retention_agent.formats.versions import require_known, require_version
from retention_agent.runtime.prefetch import background_writer

VERSION = 1
RECORD = "record"
DAMAGED = "an archive part is damaged"
_KEY = "retention_agent"
_SCHEMA = pa.schema([pa.field(ROW_ID, pa.int64(), False), pa.field(RECORD, pa.binary(), False)])
_LAYOUT_KEYS = ("format", "columns", "dialect")
_GROUP_BYTES = 2 << 20


@dataclass(frozen=True)
class RecordChunk:
    """Records, and their ascending row ids."""

    ids: Ints
    records: pa.BinaryArray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> "RecordChunk":
        return RecordChunk(self.ids[rows], self.records[rows])

    def where(self, mask: Mask) -> "RecordChunk":
        return self if mask.all() else RecordChunk(self.ids[mask], self.records.filter(from_numpy(mask)))


def concat(chunks: Sequence[RecordChunk]) -> RecordChunk:
    if len(chunks) == 1:
        return chunks[0]
    return RecordChunk(np.concatenate([c.ids for c in chunks]), pa.concat_arrays([c.records for c in chunks]))


@dataclass
class TextPartMetadata:
    """The file before the cut, and what is needed to undo a cut of columns."""

    layout: Layout
    preamble: bytes
    hot_preamble: bytes
    """The preamble after the cut."""
    columns: tuple[str, ...] = ()
    """The columns that a cells part took."""
    drop: bool = False
    last: tuple[int, int] | None = None
    """The id and new length of the hot file's last record, if it was changed: the owner may write onto it."""

    def dump(self) -> str:
        def plain(value: Any) -> Any:
            return value.decode(errors="surrogateescape") if isinstance(value, bytes) else vars(value)

        layout = {key: getattr(self.layout, key) for key in _LAYOUT_KEYS}
        return json.dumps({"version": VERSION} | vars(self) | {"layout": layout}, default=plain)


@contextmanager
def writing(path: Path, about: TextPartMetadata) -> Iterator[Callable[[RecordChunk], None]]:
    """`about` is stored as it stands at the end."""
    waiting: list[RecordChunk] = []

    def write(chunks: list[RecordChunk]) -> None:
        chunk = concat(chunks)
        batch = pa.RecordBatch.from_arrays([from_numpy(chunk.ids), chunk.records], schema=_SCHEMA)
        writer.write_batch(batch)

    def add(chunk: RecordChunk) -> None:
        if len(chunk):
            waiting.append(chunk)
        if sum(held.records.nbytes for held in waiting) >= _GROUP_BYTES:
            submit(waiting.copy())
            waiting.clear()

    with (
        pa.OSFile(str(path), "wb") as file,
        pq.ParquetWriter(
            file,
            _SCHEMA,
            compression="zstd",
            use_dictionary=False,
            column_encoding={ROW_ID: "DELTA_BINARY_PACKED", RECORD: "DELTA_LENGTH_BYTE_ARRAY"},
            write_statistics=[ROW_ID],
            write_page_checksum=True,
            store_schema=False,
        ) as writer,
    ):
        with background_writer(write) as submit:
            yield add
        if waiting:
            write(waiting)
        writer.add_key_value_metadata({_KEY: about.dump()})


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pa.OSFile(str(path)) as file:
            yield pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
    except (pa.ArrowInvalid, OSError, KeyError, TypeError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        raise FileError(DAMAGED) from None


def _field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def about_part(path: Path) -> TextPartMetadata:
    with _opened(path) as file:
        found = json.loads(file.metadata.metadata[_KEY.encode()])
        require_version(found.pop("version"), VERSION)
        require_known(found, _field_names(TextPartMetadata))
        stored = found["layout"]
        require_known(stored, _LAYOUT_KEYS)
        require_known(stored["dialect"], _field_names(Dialect))
        require_known(chain.from_iterable(stored["columns"]), _field_names(Column))
        columns = tuple(Column(**column) for column in stored["columns"])
        return TextPartMetadata(
            Layout(stored["format"], columns, Dialect(**stored["dialect"])),
            found["preamble"].encode(errors="surrogateescape"),
            found["hot_preamble"].encode(errors="surrogateescape"),
            tuple(found["columns"]),
            found["drop"],
            tuple(found["last"]) if found["last"] else None,
        )


def block_of(records: pa.BinaryArray, layout: Layout) -> RecordBlock:
    """A part's records as a block. Raises `FileError` unless each of them is one row."""
    block = parse_records(records, layout)
    if len(block) != len(records):
        raise FileError(DAMAGED)
    return block


def chunks_of(path: Path) -> Iterator[RecordChunk]:
    with _opened(path) as file:
        for group in range(file.num_row_groups):
            for batch in file.reader.read_row_group(group, use_threads=False).to_batches():
                yield RecordChunk(to_numpy(batch[ROW_ID]), batch[RECORD])
