"""Writing stored values to a file, and reading every one of them back."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from threading import Event
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.errors import FileError
from retention_agent.formats.base import MISMATCH
from retention_agent.formats.parquet import arrays, encoder, footer, thrift
from retention_agent.formats.parquet.assembly import Assembly
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.spec import FileMetaData, RowGroup
from retention_agent.formats.parquet.thrift import Struct
from retention_agent.runtime.resources import ResourceBudget, current_budget

GROUP_BYTES, _CHUNK_BYTES, _LEAST_GROUP_BYTES = 24_000_000, 64_000, 8_000_000
"""Decoded. A row group ends at the first, or for many columns at the second for each, if memory allows."""
GROUP_ROWS = 1 << 20
_GROUPS_HELD, _GROUPS_A_THREAD = 5, 5
"""In row groups' worth of memory: the reader with its sinks, and what encoding and checking one takes."""
_SMALL_BYTES = 1_000_000


class _Turn(NamedTuple):
    """A row group's place in the queue for its file."""

    after: Event | None
    done: Event

    def wait(self) -> None:
        # The pool starts tasks in order, so the one waited for is already running.
        if self.after:
            self.after.wait()


class Workshop:
    """The sinks of one operation, and the threads that encode and check their row groups."""

    def __init__(self, pool: ThreadPoolExecutor, cleanup: ExitStack, share: ResourceBudget) -> None:
        self._pool, self._cleanup, self._threads = pool, cleanup, share.threads
        self._room = share.memory // (_GROUPS_HELD + _GROUPS_A_THREAD * share.threads)
        self._running: deque[Future[None]] = deque()
        self.sinks: list[VerifiedWriter] = []

    def sink(
        self, path: Path, form: FileTemplate, rows: int, categories: Mapping[str, pa.Array]
    ) -> VerifiedWriter:
        """A file that must get exactly `rows` rows."""
        assembly = Assembly(path, form)
        self._cleanup.callback(assembly.close)
        self.sinks.append(VerifiedWriter(self, assembly, form, rows, categories))
        return self.sinks[-1]

    def group_bytes(self, form: FileTemplate) -> int:
        wanted = max(GROUP_BYTES, _CHUNK_BYTES * len(form.schema.leaves))
        return max(_LEAST_GROUP_BYTES, min(wanted, self._room))

    def run(self, task: Callable[[], None], size: int) -> None:
        if size < _SMALL_BYTES and not self._running:
            task()
            return
        self.wait(self._threads - 1)
        self._running.append(self._pool.submit(task))

    def wait(self, running: int = 0) -> None:
        while len(self._running) > running:
            self._running.popleft().result()


@contextmanager
def workshop() -> Iterator[Workshop]:
    """On leaving, every sink's file is complete and has been checked."""
    share = current_budget()
    with ExitStack() as cleanup, ThreadPoolExecutor(share.threads) as pool:
        shop = Workshop(pool, cleanup, share)
        yield shop
        for sink in shop.sinks:
            sink.end_group(last=True)
        shop.wait()
        for sink in shop.sinks:
            shop.run(sink.finish, sink.size)
        shop.wait()


class VerifiedWriter:
    def __init__(
        self,
        shop: Workshop,
        assembly: Assembly,
        form: FileTemplate,
        rows: int,
        categories: Mapping[str, pa.Array],
    ) -> None:
        self._shop, self._assembly, self._form = shop, assembly, form
        self._expected, self._categories = rows, categories
        self._most_rows = form.settings.group_rows or GROUP_ROWS
        self._most_bytes = shop.group_bytes(form)
        self._held: list[pa.Table] = []
        self._held_rows = self._held_bytes = 0
        self._turn: _Turn | None = None

    @property
    def size(self) -> int:
        return self._assembly.size

    def write(self, table: pa.Table) -> None:
        row_bytes = table.nbytes / max(len(table), 1)
        while table is not None and len(table):
            room = self._most_rows - self._held_rows
            head, table = (table, None) if len(table) <= room else (table.slice(0, room), table.slice(room))
            self._held.append(head)
            self._held_rows += len(head)
            self._held_bytes += int(row_bytes * len(head))
            if self._held_rows == self._most_rows or self._held_bytes >= self._most_bytes:
                self.end_group()

    def end_group(self, last: bool = False) -> None:
        if self._held:
            table = pa.concat_tables(self._held)
        elif last and self._turn is None:
            # An empty row group still records the codecs.
            schema = encoder.stored_schema(self._form.schema)
            table = pa.Table.from_batches([], schema)
        else:
            return
        size, self._held, self._held_rows, self._held_bytes = self._held_bytes, [], 0, 0
        self._shop.run(partial(self._encode_group, table, self._next_turn()), size)

    def copy(self, source: BatchReader, number: int, coded: Collection[str]) -> None:
        """Add one of the source's row groups as it is."""
        self.end_group()
        group = thrift.decode(source.encoded_groups[number], footer.GROUP)[0]
        values = source.stored(coded, groups=[number])
        task = partial(self._copy_group, source.file, group, values, coded, self._next_turn())
        self._shop.run(task, group[RowGroup.BYTES])

    def finish(self) -> None:
        if self._assembly.rows != self._expected:
            raise FileError(MISMATCH)
        self._assembly.finish()

    def _next_turn(self) -> _Turn:
        self._turn = _Turn(self._turn and self._turn.done, Event())
        return self._turn

    def _encode_group(self, table: pa.Table, turn: _Turn) -> None:
        try:
            table = encoder.prepare(table, self._categories)
            with pa.BufferReader(encoder.encode(table, self._form)) as encoded:
                (group,) = footer.read_footer(encoded, footer.GROUP)[FileMetaData.GROUPS]
                turn.wait()
                placed = self._assembly.add(encoded, group)
        finally:
            turn.done.set()
        coded = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        with self._read_back(placed, coded) as reader:
            # Column by column, a large group is never in memory twice.
            small = table.get_total_buffer_size() < _SMALL_BYTES
            back = reader.read_all(use_threads=False).columns if small else map(reader.read_column, count())
            _compare(table.columns, back)

    def _copy_group(
        self,
        file: pa.NativeFile,
        group: Struct,
        values: Iterator[pa.Table],
        coded: Collection[str],
        turn: _Turn,
    ) -> None:
        try:
            turn.wait()
            placed = self._assembly.add(file, group)
        finally:
            turn.done.set()
        with self._read_back(placed, coded) as reader:
            batches = None
            for table in values:
                reader.set_batch_size(len(table))
                batches = batches or reader.iter_batches(len(table), [0], use_threads=False)
                _compare(table.columns, pa.Table.from_batches([next(batches)]).columns)

    @contextmanager
    def _read_back(self, group: bytes, coded: Collection[str]) -> Iterator[pq.ParquetReader]:
        """A row group from the disk, found by the very entry that the footer gets."""
        schema = self._form.schema
        view = footer.stored_view(schema, [group], encoder.writer_fields(schema)[FileMetaData.CREATED_BY])
        try:
            with pa.OSFile(bytes(self._assembly.path)) as file:
                yield footer.open_as(file, view, schema.leaf_numbers(coded))
        except (OSError, pa.ArrowInvalid, StopIteration) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise FileError(MISMATCH) from error


def _compare(columns: list[pa.ChunkedArray], back: Iterable[pa.ChunkedArray]) -> None:
    if not all(map(arrays.same_bits, columns, back)):
        raise FileError(MISMATCH)
