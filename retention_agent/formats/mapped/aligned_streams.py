"""Reading a hot file and many parts side by side, in order of row id and in bounded memory."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import SEEK_END
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from retention_agent.formats.arrays import Mask, from_numpy
from retention_agent.formats.base import BATCH_BYTES, ROW_ID
from retention_agent.formats.idmap import IdMap, Ids
from retention_agent.formats.mapped.remap import Read, remap, rows_per_batch
from retention_agent.formats.row_batches import Batch, Cursor, split_ids
from retention_agent.runtime.resources import current_budget

_BYTES_PER_OPEN_PART = 8 * BATCH_BYTES
_SPILLED_SHARE = 16
"""One batch from each spilled stream, taken together, is at most this fraction of the memory."""


@dataclass(frozen=True)
class RowStream:
    """The rows of a part under its own ids, and the mapping of those to the hot file's."""

    read: Read
    ids: IdMap


class _PartCursor(Cursor):
    def __init__(self, batches: Iterator[Batch], spilled: bool) -> None:
        super().__init__(batches)
        self._spilled = spilled
        self.fill()

    @property
    def is_open(self) -> bool:
        """Whether it holds a part open."""
        return not (self._spilled or self.spent)


def aligned_batches(
    hot: Iterator[Batch], streams: Sequence[RowStream], folder: Path
) -> Iterator[dict[int, Batch]]:
    """For one range of ids after another, each stream's rows by its index, and the hot file's under -1.

    A stream is opened when its first id is reached. If too many are open by then, or it needs sorting,
    it is copied to a temporary file in `folder`, and read from there in small batches.
    """
    memory = current_budget().memory
    unopened = deque(sorted((s.ids.target.min(), n) for n, s in enumerate(streams) if s.ids.target))
    cursors = {-1: _PartCursor(hot, spilled=False)}
    with TemporaryFile(dir=folder) as spill:
        while True:
            cursors = {number: cursor for number, cursor in cursors.items() if len(cursor.ids)}
            last = min((int(cursor.ids[-1]) for cursor in cursors.values()), default=None)
            while unopened and (last is None or unopened[0][0] <= last):
                stream = streams[number := unopened.popleft()[1]]
                batches = remap(stream.read, stream.ids)
                too_many_open = sum(c.is_open for c in cursors.values()) > memory // _BYTES_PER_OPEN_PART
                if spilled := too_many_open or bool(stream.ids.order):
                    size = min(BATCH_BYTES, memory // _SPILLED_SHARE // len(streams))
                    batches = _spill(batches, spill, size)
                if len((cursor := _PartCursor(batches, spilled)).ids):
                    cursors[number] = cursor
                    last = int(cursor.ids[-1] if last is None else min(last, cursor.ids[-1]))
            if last is None:
                return
            yield {n: cursors[n].take(last) for n in sorted(cursors) if cursors[n].ids[0] <= last}
            for cursor in cursors.values():
                cursor.fill()


def _spill(batches: Iterator[Batch], file: IO[bytes], size: int) -> Iterator[Batch]:
    """The same rows in batches of about `size` bytes, all written to `file` before the first is given."""
    positions = []
    for ids, table in batches:
        table = table.append_column(ROW_ID, from_numpy(ids))
        for batch in table.to_batches(rows_per_batch(table, size)):
            positions.append(file.seek(0, SEEK_END))
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
    for place in positions:
        file.seek(place)
        batch = pa.ipc.open_stream(file).read_next_batch()
        if len(batch):
            yield split_ids(batch)


def locate(ids: Ids, wanted: Ids) -> tuple[Mask, Ids]:
    """Which of `wanted` are among the ascending, non-empty `ids`, and the positions of those."""
    positions = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
    found = ids[positions] == wanted
    return found, positions[found]


def orphan_masks(rows: Sequence[Ids], cells: Sequence[Ids]) -> Iterator[Mask]:
    """For each stream of cells, which of its ids neither the rows nor an earlier stream have."""
    seen = np.concatenate([np.empty(0, np.int64), *rows])
    for ids in cells:
        new = ~np.isin(ids, seen)
        seen = np.concatenate([seen, ids[new]])
        yield new
