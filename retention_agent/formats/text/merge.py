"""Putting parts back: one stream of bytes from a hot file and the pieces that were cut from it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.arrays import from_bytes, from_numpy, joined, offsets_of
from retention_agent.formats.base import LocalPart
from retention_agent.formats.row_batches import DUPLICATE_ROW, numbered
from retention_agent.formats.text.parts import RecordChunk, TextPartMetadata, about_part, chunks_of, concat
from retention_agent.formats.text.records import RecordReader
from retention_agent.formats.text.scan import CR, LF

Widen = Callable[[TextPartMetadata, pa.BinaryArray], pa.BinaryArray]


def _abreast(streams: Sequence[Iterator[RecordChunk]]) -> Iterator[dict[int, RecordChunk]]:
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


def _with_rows(streams: Sequence[Iterator[RecordChunk]]) -> Iterator[RecordChunk]:
    for found in _abreast(streams):
        chunk = concat(list(found.values()))
        if len(found) > 1:
            order = np.argsort(chunk.ids, kind="stable")
            chunk = RecordChunk(chunk.ids[order], chunk.records.take(from_numpy(order)))
        if (chunk.ids[1:] <= chunk.ids[:-1]).any():
            raise FileError(DUPLICATE_ROW)
        yield chunk


def _with_cells(
    stream: Iterator[RecordChunk], part: Iterator[RecordChunk], about: TextPartMetadata, widen: Widen | None
) -> Iterator[RecordChunk]:
    last_id, last_size = about.last or (-1, 0)
    for found in _abreast([stream, part]):
        now, before = found.get(0), found.get(1)
        if not now:
            continue
        before = before or now[:0]
        places = np.searchsorted(before.ids, now.ids)
        changed = np.append(before.ids, -1)[places] == now.ids
        if widen and about.drop and not changed.all():
            # A drop changes every row, so the others were appended since, and come last.
            first = int(np.argmin(changed))
            widened = widen(about, now.records[first:])
            now = RecordChunk(now.ids, pa.concat_arrays([now.records[:first], widened]))
        sources = [before.records, now.records]
        picks = np.where(changed, places, np.arange(len(now)) + len(before))
        for row in np.flatnonzero(changed & (now.ids == last_id)).tolist():
            appended = now.records[row].as_py()[last_size:]
            sources.append(from_bytes([before.records[places[row]].as_py() + appended]))
            picks[row] = len(before) + len(now)
        yield RecordChunk(now.ids, pa.concat_arrays(sources).take(from_numpy(picks)))


def split_at_missing_line_ends(chunk: RecordChunk) -> Iterator[tuple[memoryview, bool]]:
    """The chunk's bytes, in runs that end wherever a record lacks its line end, and whether each does."""
    data, offsets = joined(chunk.records), offsets_of(chunk.records)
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
    pieces: Sequence[LocalPart],
    write: Callable[[memoryview], object],
    widen: Widen | None = None,
) -> int:
    """Write the text with the pieces, newest first, put back. Returns how many rows that makes of `ids`."""
    preamble = reader.preamble
    blocks = numbered(reader.blocks(len(ids)), ids)
    merged: Iterator[RecordChunk] = (RecordChunk(block_ids, block.records) for block_ids, block in blocks)
    for kind, group in groupby(pieces, lambda piece: piece.kind):
        if kind == "rows":
            merged = _with_rows([merged, *(chunks_of(piece.path) for piece in group)])
            continue
        for piece in group:
            about = about_part(piece.path)
            preamble = about.preamble + preamble[len(about.hot_preamble) :]
            merged = _with_cells(merged, chunks_of(piece.path), about, widen)
    write(memoryview(preamble))
    rows, unended = 0, False

    def runs() -> Iterator[tuple[memoryview, bool]]:
        nonlocal rows
        for chunk in merged:
            rows += len(chunk)
            yield from split_at_missing_line_ends(chunk)

    for data, lacks_end in chain(runs(), ((memoryview(data), False) for data in reader.rest())):
        if len(data):
            # A record that was the last may have others after it now, which must not run on from it.
            if unended and data[0] not in (CR, LF):
                write(memoryview(reader.newline))
            write(data)
            unended = lacks_end
    return rows
