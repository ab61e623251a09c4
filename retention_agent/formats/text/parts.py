"""Parts of text files: zstd Parquet with row ids and raw records, described in its own metadata."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Ints, Mask, from_numpy, to_numpy
from retention_agent.formats.base import ROW_ID, Column, Dialect, Layout
from retention_agent.formats.doubt import Doubt
from retention_agent.formats.text.records import RecordBlock, parse_records
from retention_agent.formats.versions import NEWER_VERSION, require_known_keys, require_version
from retention_agent.runtime.prefetch import background_writer

VERSION = 2
"""Version 1 stored a column's doubt as a sentence."""
RECORD = "record"
DAMAGED = "an archive file is damaged; run `verify`"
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
    """The file's layout and preamble before the take, and what is needed to undo a take of columns."""

    layout: Layout
    preamble: bytes
    hot_preamble: bytes
    """The preamble after the take."""
    columns: tuple[str, ...] = ()
    """The columns that a cells part took."""
    drop: bool = False
    last: tuple[int, int] | None = None
    """The id and new length of the hot file's last record, if it was changed: the owner may write onto it."""

    def dump(self) -> str:
        def plain(value: Any) -> Any:
            if isinstance(value, Doubt):
                return value.encode()
            return value.decode(errors="surrogateescape") if isinstance(value, bytes) else vars(value)

        layout = {key: getattr(self.layout, key) for key in _LAYOUT_KEYS}
        return json.dumps({"version": VERSION} | vars(self) | {"layout": layout}, default=plain)


@contextmanager
def create_part(path: Path, metadata: TextPartMetadata) -> Iterator[Callable[[RecordChunk], None]]:
    """Yields a function that adds records to a new part. `metadata` is stored as it is on leaving."""
    pending: list[RecordChunk] = []

    def write(chunks: list[RecordChunk]) -> None:
        chunk = concat(chunks)
        batch = pa.RecordBatch.from_arrays([from_numpy(chunk.ids), chunk.records], schema=_SCHEMA)
        writer.write_batch(batch)

    def add(chunk: RecordChunk) -> None:
        if len(chunk):
            pending.append(chunk)
        if sum(buffered.records.nbytes for buffered in pending) >= _GROUP_BYTES:
            submit(pending.copy())
            pending.clear()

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
        if pending:
            write(pending)
        writer.add_key_value_metadata({_KEY: metadata.dump()})


@contextmanager
def _open_part(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pa.OSFile(str(path)) as file:
            yield pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
    except (pa.ArrowInvalid, OSError, KeyError, TypeError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        raise FileError(DAMAGED) from None


def _field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def _decode_column(stored: dict[str, Any]) -> Column:
    require_known_keys(stored, _field_names(Column))
    try:
        doubt = Doubt.decode(stored["doubt"]) if stored.get("doubt") else None
    except ValueError:
        raise FileError(NEWER_VERSION) from None
    return replace(Column(**stored), doubt=doubt)


def read_text_part_metadata(path: Path) -> TextPartMetadata:
    """The metadata of a part. Refuses a part of a later version."""
    with _open_part(path) as file:
        found = json.loads(file.metadata.metadata[_KEY.encode()])
        require_version(found.pop("version"), VERSION)
        require_known_keys(found, _field_names(TextPartMetadata))
        stored = found["layout"]
        require_known_keys(stored, _LAYOUT_KEYS)
        require_known_keys(stored["dialect"], _field_names(Dialect))
        columns = tuple(map(_decode_column, stored["columns"]))
        return TextPartMetadata(
            Layout(stored["format"], columns, Dialect(**stored["dialect"])),
            found["preamble"].encode(errors="surrogateescape"),
            found["hot_preamble"].encode(errors="surrogateescape"),
            tuple(found["columns"]),
            found["drop"],
            tuple(found["last"]) if found["last"] else None,
        )


def parse_part_records(records: pa.BinaryArray, layout: Layout) -> RecordBlock:
    """A part's records as a block. Raises `FileError` unless each of them is one row."""
    block = parse_records(records, layout)
    if len(block) != len(records):
        raise FileError(DAMAGED)
    return block


def read_chunks(path: Path) -> Iterator[RecordChunk]:
    with _open_part(path) as file:
        for group in range(file.num_row_groups):
            for batch in file.reader.read_row_group(group, use_threads=False).to_batches():
                yield RecordChunk(to_numpy(batch[ROW_ID]), batch[RECORD])
