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
from retention_agent.formats.base import READ_BACK_MISMATCH
from retention_agent.formats.parquet import column_ops, encoder, footer, thrift
from retention_agent.formats.parquet.assembler import FileAssembler
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.spec import FileMetaData, RowGroup
from retention_agent.formats.parquet.thrift import Struct
from retention_agent.runtime.resources import ResourceBudget, current_budget

GROUP_BYTES, _CHUNK_BYTES, _MIN_GROUP_BYTES = 24_000_000, 64_000, 8_000_000
"""A row group's decoded bytes: the usual target, that for each column of a wide file, and the least."""
GROUP_ROWS = 1 << 20
_GROUPS_HELD, _GROUPS_PER_THREAD = 5, 5
"""Memory, in row groups: for the reader with its writers, and for a thread that encodes and checks one."""
_SMALL_BYTES = 1_000_000


class _Turn(NamedTuple):
    """A row group's place in the queue for its file: it is appended after the one before it is done."""

    after: Event | None
    done: Event

    def wait(self) -> None:
        # The pool starts tasks in order, so the one waited for is already running.
        if self.after:
            self.after.wait()


class WriterPool:
    """The writers of one operation, and the threads that encode and check their row groups."""

    def __init__(self, executor: ThreadPoolExecutor, cleanup: ExitStack, budget: ResourceBudget) -> None:
        self._executor, self._cleanup, self._threads = executor, cleanup, budget.threads
        self._max_group_bytes = budget.memory // (_GROUPS_HELD + _GROUPS_PER_THREAD * budget.threads)
        self._running: deque[Future[None]] = deque()
        self.writers: list[VerifiedWriter] = []

    def open_writer(
        self, path: Path, template: FileTemplate, rows: int, categories: Mapping[str, pa.Array]
    ) -> VerifiedWriter:
        """Open a writer for a file that must get exactly `rows` rows."""
        assembler = FileAssembler(path, template)
        self._cleanup.callback(assembler.close)
        self.writers.append(VerifiedWriter(self, assembler, template, rows, categories))
        return self.writers[-1]

    def group_bytes(self, template: FileTemplate) -> int:
        wanted = max(GROUP_BYTES, _CHUNK_BYTES * len(template.schema.leaves))
        return max(_MIN_GROUP_BYTES, min(wanted, self._max_group_bytes))

    def run(self, task: Callable[[], None], size: int) -> None:
        """Run a task on `size` bytes: at once if it is small, else when a thread is free."""
        if size < _SMALL_BYTES and not self._running:
            task()
            return
        self.wait(self._threads - 1)
        self._running.append(self._executor.submit(task))

    def wait(self, running: int = 0) -> None:
        """Wait until at most this many tasks are running, and raise the error of any that failed."""
        while len(self._running) > running:
            self._running.popleft().result()


@contextmanager
def writer_pool() -> Iterator[WriterPool]:
    """A pool of writers. On leaving, each writer's file is complete and has been checked."""
    budget = current_budget()
    with ExitStack() as cleanup, ThreadPoolExecutor(budget.threads) as executor:
        pool = WriterPool(executor, cleanup, budget)
        yield pool
        for writer in pool.writers:
            writer.end_group(last=True)
        pool.wait()
        for writer in pool.writers:
            pool.run(writer.finish, writer.size)
        pool.wait()


class VerifiedWriter:
    """Writes tables as row groups, and compares each with what reads back from the disk."""

    def __init__(
        self,
        pool: WriterPool,
        assembler: FileAssembler,
        template: FileTemplate,
        rows: int,
        categories: Mapping[str, pa.Array],
    ) -> None:
        self._pool, self._assembler, self._template = pool, assembler, template
        self._expected, self._categories = rows, categories
        self._max_rows = template.settings.group_rows or GROUP_ROWS
        self._max_bytes = pool.group_bytes(template)
        self._buffer: list[pa.Table] = []
        self._buffered_rows = self._buffered_bytes = 0
        self._turn: _Turn | None = None

    @property
    def size(self) -> int:
        return self._assembler.size

    def write(self, table: pa.Table) -> None:
        row_bytes = table.nbytes / max(len(table), 1)
        while table is not None and len(table):
            room = self._max_rows - self._buffered_rows
            head, table = (table, None) if len(table) <= room else (table.slice(0, room), table.slice(room))
            self._buffer.append(head)
            self._buffered_rows += len(head)
            self._buffered_bytes += int(row_bytes * len(head))
            if self._buffered_rows == self._max_rows or self._buffered_bytes >= self._max_bytes:
                self.end_group()

    def end_group(self, last: bool = False) -> None:
        if self._buffer:
            table = pa.concat_tables(self._buffer)
        elif last and self._turn is None:
            # An empty row group still records the codecs.
            schema = encoder.stored_schema(self._template.schema)
            table = pa.Table.from_batches([], schema)
        else:
            return
        size, self._buffer, self._buffered_rows, self._buffered_bytes = self._buffered_bytes, [], 0, 0
        self._pool.run(partial(self._encode_group, table, self._next_turn()), size)

    def copy(self, source: BatchReader, number: int, coded: Collection[str]) -> None:
        """Add one of the source's row groups as it is."""
        self.end_group()
        group = thrift.decode(source.encoded_groups[number], footer.GROUP)[0]
        values = source.read_stored(coded, groups=[number])
        task = partial(self._copy_group, source.file, group, values, coded, self._next_turn())
        self._pool.run(task, group[RowGroup.BYTES])

    def finish(self) -> None:
        if self._assembler.rows != self._expected:
            raise FileError(READ_BACK_MISMATCH)
        self._assembler.finish()

    def _next_turn(self) -> _Turn:
        self._turn = _Turn(self._turn and self._turn.done, Event())
        return self._turn

    def _encode_group(self, table: pa.Table, turn: _Turn) -> None:
        try:
            table = encoder.unify_dictionaries(table, self._categories)
            with pa.BufferReader(encoder.encode(table, self._template)) as encoded:
                (group,) = footer.read_footer(encoded, footer.GROUP)[FileMetaData.GROUPS]
                turn.wait()
                entry = self._assembler.add(encoded, group)
        finally:
            turn.done.set()
        coded = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        with self._read_back(entry, coded) as reader:
            # Column by column, a large group is never in memory twice.
            small = table.get_total_buffer_size() < _SMALL_BYTES
            read_back = (
                reader.read_all(use_threads=False).columns if small else map(reader.read_column, count())
            )
            _compare(table.columns, read_back)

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
            entry = self._assembler.add(file, group)
        finally:
            turn.done.set()
        with self._read_back(entry, coded) as reader:
            batches = None
            for table in values:
                reader.set_batch_size(len(table))
                batches = batches or reader.iter_batches(len(table), [0], use_threads=False)
                _compare(table.columns, pa.Table.from_batches([next(batches)]).columns)

    @contextmanager
    def _read_back(self, group: bytes, coded: Collection[str]) -> Iterator[pq.ParquetReader]:
        """Open a written row group from the disk, by the very entry that the footer gets."""
        schema = self._template.schema
        view = footer.stored_view(schema, [group], encoder.writer_fields(schema)[FileMetaData.CREATED_BY])
        try:
            with pa.OSFile(bytes(self._assembler.path)) as file:
                yield footer.open_as(file, view, schema.leaf_numbers(coded))
        except (OSError, pa.ArrowInvalid, StopIteration) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise FileError(READ_BACK_MISMATCH) from error


def _compare(columns: list[pa.ChunkedArray], read_back: Iterable[pa.ChunkedArray]) -> None:
    if not all(map(column_ops.same_bits, columns, read_back)):
        raise FileError(READ_BACK_MISMATCH)
