"""Putting parts back: one stream of bytes from a hot file and the parts that were taken from it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.arrays import from_bytes, from_numpy, joined_bytes, offsets_of
from retention_agent.formats.base import LocalPart
from retention_agent.formats.row_batches import DUPLICATE_ROW, with_row_ids
from retention_agent.formats.text.parts import (
    RecordChunk,
    TextPartMetadata,
    concat,
    read_chunks,
    read_text_part_metadata,
)
from retention_agent.formats.text.records import RecordReader
from retention_agent.formats.text.scan import CR, LF

Widen = Callable[[TextPartMetadata, pa.BinaryArray], pa.BinaryArray]


def _aligned_chunks(streams: Sequence[Iterator[RecordChunk]]) -> Iterator[dict[int, RecordChunk]]:
    """What each stream has in one range of ids after another, holding one chunk of each at a time."""
    heads: dict[int, RecordChunk] = {}
    while True:
        for index, stream in enumerate(streams):
            if index not in heads and (head := next(filter(None, stream), None)):
                heads[index] = head
        if not heads:
            return
        bound = min(head.ids[-1] for head in heads.values())
        sizes = {index: int(np.searchsorted(head.ids, bound, "right")) for index, head in heads.items()}
        yield {index: heads[index][:size] for index, size in sizes.items() if size}
        heads = {index: heads[index][size:] for index, size in sizes.items() if size < len(heads[index])}


def _merge_rows(streams: Sequence[Iterator[RecordChunk]]) -> Iterator[RecordChunk]:
    """Merge streams of records in order of id."""
    for chunks in _aligned_chunks(streams):
        chunk = concat(list(chunks.values()))
        if len(chunks) > 1:
            order = np.argsort(chunk.ids, kind="stable")
            chunk = RecordChunk(chunk.ids[order], chunk.records.take(from_numpy(order)))
        if (chunk.ids[1:] <= chunk.ids[:-1]).any():
            raise FileError(DUPLICATE_ROW)
        yield chunk


def _restore_cells(
    stream: Iterator[RecordChunk],
    part: Iterator[RecordChunk],
    metadata: TextPartMetadata,
    widen: Widen | None,
) -> Iterator[RecordChunk]:
    """The stream with each record that a cells part holds replaced by that earlier record."""
    last_id, last_size = metadata.last or (-1, 0)
    for chunks in _aligned_chunks([stream, part]):
        current, before = chunks.get(0), chunks.get(1)
        if not current:
            continue
        before = before or current[:0]
        positions = np.searchsorted(before.ids, current.ids)
        changed = np.append(before.ids, -1)[positions] == current.ids
        if widen and metadata.drop and not changed.all():
            # A drop changes every row, so the others were appended since, and come last.
            first = int(np.argmin(changed))
            widened = widen(metadata, current.records[first:])
            current = RecordChunk(current.ids, pa.concat_arrays([current.records[:first], widened]))
        sources = [before.records, current.records]
        indices = np.where(changed, positions, np.arange(len(current)) + len(before))
        for row in np.flatnonzero(changed & (current.ids == last_id)).tolist():
            appended = current.records[row].as_py()[last_size:]
            sources.append(from_bytes([before.records[positions[row]].as_py() + appended]))
            indices[row] = len(before) + len(current)
        yield RecordChunk(current.ids, pa.concat_arrays(sources).take(from_numpy(indices)))


def split_at_missing_line_ends(chunk: RecordChunk) -> Iterator[tuple[memoryview, bool]]:
    """The chunk's bytes, in runs that end wherever a record lacks its line end, and whether each does."""
    data, offsets = joined_bytes(chunk.records), offsets_of(chunk.records)
    ends = offsets[1:] - offsets[0]
    last = np.frombuffer(data, np.uint8)[ends - 1]
    start = 0
    for end in ends[(last != LF) & (last != CR)].tolist():
        yield data[start:end], True
        start = end
    yield data[start:], False


def merge(
    reader: RecordReader,
    ids: BitMap,
    parts: Sequence[LocalPart],
    write: Callable[[memoryview], object],
    widen: Widen | None = None,
) -> int:
    """Write the text with the parts, newest first, put back. Returns the rows, not counting appended ones."""
    preamble = reader.preamble
    blocks = with_row_ids(reader.blocks(len(ids)), ids)
    merged: Iterator[RecordChunk] = (RecordChunk(block_ids, block.records) for block_ids, block in blocks)
    for kind, group in groupby(parts, lambda part: part.kind):
        if kind == "rows":
            merged = _merge_rows([merged, *(read_chunks(part.path) for part in group)])
            continue
        for part in group:
            metadata = read_text_part_metadata(part.path)
            preamble = metadata.preamble + preamble[len(metadata.hot_preamble) :]
            merged = _restore_cells(merged, read_chunks(part.path), metadata, widen)
    write(memoryview(preamble))
    rows, line_is_open = 0, False

    def runs() -> Iterator[tuple[memoryview, bool]]:
        nonlocal rows
        for chunk in merged:
            rows += len(chunk)
            yield from split_at_missing_line_ends(chunk)

    for data, lacks_end in chain(runs(), ((memoryview(data), False) for data in reader.rest())):
        if len(data):
            # A record that was the last may have others after it now, which must not run on from it.
            if line_is_open and data[0] not in (CR, LF):
                write(memoryview(reader.newline))
            write(data)
            line_is_open = lacks_end
    return rows
