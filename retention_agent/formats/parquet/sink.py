"""Writing stored values to a file, and reading every one of them back."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.base import BATCH_BYTES
from retention_agent.formats.parquet import arrays, encoder, footer
from retention_agent.formats.parquet.assembly import MISMATCH, Assembly
from retention_agent.formats.parquet.form import Form
from retention_agent.formats.parquet.spec import File
from retention_agent.formats.parquet.thrift import Struct

GROUP_BYTES = 4 * BATCH_BYTES
"""The most decoded data in one row group. Memory holds one for each sink and each thread."""

_GROUP_ROWS = 1 << 20
_THREADS = 2
_SMALL_BYTES = 1_000_000


class Workshop:
    """The sinks of one operation, and the threads that encode and check their row groups."""

    def __init__(self, pool: ThreadPoolExecutor, cleanup: ExitStack) -> None:
        self._pool, self._cleanup = pool, cleanup
        self._running: deque[Future[None]] = deque()
        self.sinks: list[Sink] = []

    def sink(self, path: Path, form: Form, rows: int, categories: Mapping[str, pa.Array]) -> Sink:
        """A file that must get exactly `rows` rows."""
        assembly = Assembly(path, form)
        self._cleanup.callback(assembly.close)
        self.sinks.append(Sink(self, assembly, form, rows, categories))
        return self.sinks[-1]

    def run(self, task: Callable[[], None], size: int) -> None:
        if size < _SMALL_BYTES and not self._running:
            task()
            return
        self.wait(_THREADS)
        self._running.append(self._pool.submit(task))

    def wait(self, running: int = 0) -> None:
        while len(self._running) > running:
            self._running.popleft().result()


@contextmanager
def workshop() -> Iterator[Workshop]:
    """On leaving, every sink's file is complete and has been checked."""
    with ExitStack() as cleanup, ThreadPoolExecutor(_THREADS) as pool:
        shop = Workshop(pool, cleanup)
        yield shop
        for sink in shop.sinks:
            sink.end_group(last=True)
        shop.wait()
        for sink in shop.sinks:
            sink.finish()


class Sink:
    def __init__(
        self, shop: Workshop, assembly: Assembly, form: Form, rows: int, categories: Mapping[str, pa.Array]
    ) -> None:
        self._shop, self._assembly, self._form = shop, assembly, form
        self._expected, self._categories = rows, categories
        self._most_rows = form.settings.group_rows or _GROUP_ROWS
        self._held: list[pa.Table] = []
        self._held_rows = self._held_bytes = 0
        self._previous: Event | None = None
        self._writer: Struct = {}

    def write(self, table: pa.Table) -> None:
        row_bytes = table.get_total_buffer_size() / max(len(table), 1)
        while len(table):
            room = self._most_rows - self._held_rows
            head, table = table.slice(0, room), table.slice(min(room, len(table)))
            self._held.append(head)
            self._held_rows += len(head)
            self._held_bytes += int(row_bytes * len(head))
            if self._held_rows == self._most_rows or self._held_bytes >= GROUP_BYTES - BATCH_BYTES // 2:
                self.end_group()

    def end_group(self, last: bool = False) -> None:
        if self._held:
            table = pa.concat_tables(self._held)
        elif last and self._previous is None:
            # An empty row group still records the codecs.
            schema = encoder.stored_schema(self._form.schema)
            table = pa.Table.from_batches([], schema)
        else:
            return
        previous, placed, size = self._previous, Event(), self._held_bytes
        self._previous, self._held, self._held_rows, self._held_bytes = placed, [], 0, 0
        self._shop.run(lambda: self._write_group(table, previous, placed), size)

    def finish(self) -> None:
        if self._assembly.rows != self._expected:
            raise FileError(MISMATCH)
        self._assembly.finish(self._writer)

    def _write_group(self, table: pa.Table, previous: Event | None, placed: Event) -> None:
        try:
            table = encoder.prepare(table, self._categories)
            with pa.BufferReader(encoder.encode(table, self._form)) as encoded:
                written = footer.read_footer(encoded, footer.GROUP)
                # The pool starts tasks in order, so the one waited for is already running.
                if previous:
                    previous.wait()
                group = self._assembly.add(encoded, written[File.GROUPS][0])
                self._writer = written
        finally:
            placed.set()
        self._check(table, group)

    def _check(self, table: pa.Table, group: bytes) -> None:
        """Decode a row group from the file, by the very entry that the footer gets, and compare."""
        schema = self._form.schema
        coded = schema.leaf_numbers(
            [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        )
        try:
            with pa.OSFile(bytes(self._assembly.path)) as file:
                reader = footer.open_as(file, footer.stored_view(schema, [group]), coded)
                same = all(
                    arrays.same_bits(values, reader.read_column(n)) for n, values in enumerate(table.columns)
                )
        except (OSError, pa.ArrowInvalid) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise FileError(MISMATCH) from error
        if not same:
            raise FileError(MISMATCH)
