"""The views of `query`, as streams that DuckDB pulls batch by batch. Nothing is copied to disk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa

from retention_agent.catalog.column_types import column_types
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.row_sources import RowSource, Wanted
from retention_agent.commands.events import EVENTS, events
from retention_agent.commands.stored_data import FILES, StoredData, ledger_gaps
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.unify import conform_to_schema, unified_schema
from retention_agent.ledger.lineage import Take
from retention_agent.ledger.results import Skip
from retention_agent.stores.base import ColdError, StoreError
from retention_agent.workspace import Workspace

VIEWS = ("hot", "forgotten", "everything", "files", "events")
ORIGINS = {"_file": pa.string(), "_row": pa.int64(), "_run": pa.string(), "_step": pa.string()}
"""Columns that a view of rows has only when the SQL names them."""
_RECORDS_A_BATCH = 1000


@dataclass(frozen=True)
class ViewStream:
    """It starts afresh for each scan, so that a view can be joined with itself."""

    schema: pa.Schema
    tables: Callable[[], Iterator[pa.Table]]

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch for table in self.tables() for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(self.schema, batches).__arrow_c_stream__(requested_schema)


def _records(schema: pa.Schema, records: Callable[[], Iterator[dict[str, object]]]) -> ViewStream:
    def tables() -> Iterator[pa.Table]:
        rest = records()
        while some := list(islice(rest, _RECORDS_A_BATCH)):
            yield pa.Table.from_pylist(some, schema)

    return ViewStream(schema, tables)


@dataclass(frozen=True)
class _Reader:
    context: TaskContext
    wanted: Wanted
    origins: tuple[str, ...]

    def tables(self, shard: RowSource) -> Iterator[pa.Table]:
        take = shard.home if isinstance(shard.home, Take) else None
        for ids, table in shard.read(self.context, self.wanted):
            columns = dict(zip(table.column_names, table.columns, strict=True))
            for name in self.origins:
                if name == "_row":
                    columns.setdefault(name, pa.array(ids))
                elif name == "_step" and take:
                    which = np.argmax([rowset.isin(ids, rows) for rows in take.steps.values()], axis=0)
                    columns.setdefault(name, pa.array(list(take.steps)).take(which))
                else:
                    value = shard.file.path if name == "_file" else take and take.run
                    columns.setdefault(name, pa.repeat(pa.scalar(value, pa.string()), len(ids)))
            yield pa.table(columns) if columns else table

    def peek(self, room: int, shard: RowSource) -> tuple[list[pa.Schema], list[pa.Table] | None]:
        """A shard's schema, and its rows too if they fit the room, which spares reading them twice."""
        tables = []
        for table in self.tables(shard):
            tables.append(table)
            if (room := room - table.get_total_buffer_size()) < 0:
                return [table.schema], None
        return [table.schema for table in tables[:1]], tables


class Views:
    """`gaps` is complete only once the query has ended."""

    def __init__(self, workspace: Workspace, wanted: Wanted, origins: Iterable[str], thaw: bool) -> None:
        self._workspace, self._thaw = workspace, thaw
        self._reader = _Reader(workspace.context, wanted, tuple(origins))
        self.gaps: dict[Skip, None] = {}
        self.failure: StoreError | None = None
        """DuckDB wraps what a stream raises, so the cause is kept here."""

    @cached_property
    def _holdings(self) -> StoredData:
        return StoredData(self._workspace)

    def open(self, name: str) -> ViewStream:
        if name != "hot":
            self._note(ledger_gaps(self._workspace.policy))
        if name == "events":
            if unfinished := self._workspace.ledger.read().unfinished:
                cause = "is under way or was interrupted, so its latest changes may be missing"
                self._note([Skip(f"run {unfinished.run}", cause, failed=True)])
            return _records(EVENTS, partial(events, self._workspace.ledger.journal))
        holdings, shards = self._holdings, []
        if name == "files":
            return _records(FILES, holdings.files)
        if name != "hot":
            shards += holdings.archived_shards()
            self._note(holdings.archive_gaps())
        if name != "forgotten":
            shards += [replace(shard, mended=name != "hot") for shard in holdings.hot_shards()]
            self._note(holdings.hot_gaps())
        return self._rows(name, sorted(shards, key=lambda shard: shard.file.path))

    def _note(self, gaps: Iterable[Skip]) -> None:
        self.gaps |= dict.fromkeys(gaps)

    def _fail(self, shard: RowSource, error: Exception) -> None:
        cause = str(error)
        if isinstance(error, ColdError):
            cause = "its parts are in cold storage; `--thaw` asks for them, which is billed and takes hours"
            try:
                if self._thaw:
                    self._reader.context.tiers.warm([take.part for take in shard.file.takes if take.part])
            except FileError as thawing:
                cause = str(thawing)
        self._note([Skip(shard.file.path, cause, failed=True)])

    def _rows(self, name: str, shards: list[RowSource]) -> ViewStream:
        workspace, reader, schemas, readable = self._workspace, self._reader, [], []
        room = workspace.policy.limits.memory // 20 // max(len(shards), 1)
        for shard, found in workspace.pool.map(f"Opening {name}", partial(reader.peek, room), shards):
            if isinstance(found, FileError):
                self._fail(shard, found)
            else:
                schemas += found[0]
                readable.append((shard, found[1]))
        schema = self._schema(schemas, name)

        def tables() -> Iterator[pa.Table]:
            for done, (shard, held) in enumerate(readable):
                workspace.pool.progress(f"Reading {name}", done, len(readable))
                try:
                    yield from (
                        conform_to_schema(t, schema) for t in (reader.tables(shard) if held is None else held)
                    )
                except (FileError, OSError, pa.ArrowException) as error:
                    self._fail(shard, error)
                except StoreError as error:
                    self.failure = error
                    raise

        return ViewStream(schema, tables)

    def _schema(self, found: list[pa.Schema], view: str) -> pa.Schema:
        """A column that only other views have values of is still there, so that the same SQL fits all."""
        wanted, schema = self._reader.wanted, unified_schema(found)
        files = self._holdings.inventory.files
        known = column_types(
            [replace(file, lineage=file.lineage.bare()) for file in files] if view == "hot" else files
        )
        for file in self._holdings.lineages.values():
            known = dict.fromkeys(file.layout.names if file.layout else (), pa.null()) | known
        known = {name: kind for name, kind in known.items() if wanted is None or name.lower() in wanted}
        known |= {name: ORIGINS[name] for name in self._reader.origins}
        typed = {field.name.lower() for field in schema if field.type != pa.null()}
        rest = pa.schema({name: kind for name, kind in known.items() if name.lower() not in typed})
        # DuckDB takes no table without columns, as for a bare count.
        return unified_schema([schema, rest]) or pa.schema({"_": pa.null()})
