"""The views of `query`, as streams that DuckDB pulls batch by batch. Nothing is copied to disk."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa

from retention_agent.catalog.column_types import column_types
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.row_sources import ColumnFilter, RowSource
from retention_agent.commands.events import EVENTS, events
from retention_agent.commands.query_weights import WEIGHT, Factors, weight_factors, weights
from retention_agent.commands.stored_data import FILES, StoredData, ledger_gaps
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.unify import conform_to_schema, unified_schema
from retention_agent.ledger.lineage import Take
from retention_agent.ledger.results import Skip
from retention_agent.stores.base import ColdError, StoreError
from retention_agent.workspace import Workspace

VIEWS = ("hot", "forgotten", "everything", "files", "events")
ORIGIN_COLUMNS = {"_file": pa.string(), "_row": pa.int64(), "_run": pa.string(), "_step": pa.string()}
"""Columns that a view of rows has only when the SQL names them."""
_RECORDS_PER_BATCH = 1000
_ViewSource = tuple[RowSource, Factors | None]
"""Rows, and their weights if the view has those."""


@dataclass(frozen=True)
class ViewStream:
    """An Arrow stream that starts afresh for each scan, so that a view can be joined with itself."""

    schema: pa.Schema
    tables: Callable[[], Iterator[pa.Table]]

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch for table in self.tables() for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(self.schema, batches).__arrow_c_stream__(requested_schema)


def _record_stream(schema: pa.Schema, records: Callable[[], Iterator[dict[str, object]]]) -> ViewStream:
    def tables() -> Iterator[pa.Table]:
        remaining = records()
        while batch := list(islice(remaining, _RECORDS_PER_BATCH)):
            yield pa.Table.from_pylist(batch, schema)

    return ViewStream(schema, tables)


@dataclass(frozen=True)
class _Reader:
    context: TaskContext
    wanted: ColumnFilter
    origins: tuple[str, ...]

    def tables(self, view_source: _ViewSource) -> Iterator[pa.Table]:
        source, factors = view_source
        take = source.home if isinstance(source.home, Take) else None
        for ids, table in source.read(self.context, self.wanted):
            columns = dict(zip(table.column_names, table.columns, strict=True))
            for name in self.origins:
                if name == "_row":
                    columns.setdefault(name, pa.array(ids))
                elif name == "_step" and take:
                    which = np.argmax([rowset.isin(ids, rows) for rows in take.steps.values()], axis=0)
                    columns.setdefault(name, pa.array(list(take.steps)).take(which))
                else:
                    value = source.file.path if name == "_file" else take and take.run
                    columns.setdefault(name, pa.repeat(pa.scalar(value, pa.string()), len(ids)))
            if factors is not None:
                columns[WEIGHT] = weights(factors, ids)
            yield pa.table(columns) if columns else table

    def peek(self, max_bytes: int, source: _ViewSource) -> tuple[list[pa.Schema], list[pa.Table] | None]:
        """A source's schema, and its rows too if they fit `max_bytes`, which spares reading them twice."""
        tables = []
        for table in self.tables(source):
            tables.append(table)
            if (max_bytes := max_bytes - table.get_total_buffer_size()) < 0:
                return [table.schema], None
        return [table.schema for table in tables[:1]], tables


class Views:
    """Opens the views and collects their `gaps`, which are complete only once the query has ended."""

    def __init__(
        self, workspace: Workspace, wanted: ColumnFilter, words: Collection[str], thaw: bool
    ) -> None:
        """`words` are all the names in the SQL, in lower case."""
        self._workspace, self._thaw = workspace, thaw
        self._reader = _Reader(
            workspace.context, wanted, tuple(name for name in ORIGIN_COLUMNS if name in words)
        )
        self._names_weight = WEIGHT in words
        self.gaps: dict[Skip, None] = {}
        self.failure: StoreError | None = None
        """The storage error that ended a stream. It is kept here because DuckDB wraps it."""

    @cached_property
    def _stored(self) -> StoredData:
        return StoredData(self._workspace)

    @cached_property
    def adds_weight(self) -> bool:
        """Whether `hot` gets the column `_weight`: the SQL names it, and no file has one of its own."""
        if not self._names_weight:
            return False
        files = self._stored.inventory.files
        names = (
            name for file in files for name in (*(file.layout.names if file.layout else ()), *file.partitions)
        )
        return all(name.lower() != WEIGHT for name in names)

    def open(self, name: str) -> ViewStream:
        if name != "hot":
            self._add_gaps(ledger_gaps(self._workspace.policy))
        if name == "events":
            if unfinished := self._workspace.ledger.read().unfinished:
                cause = "is under way or was interrupted, so its latest changes may be missing"
                self._add_gaps([Skip(f"run {unfinished.run}", cause, failed=True)])
            return _record_stream(EVENTS, partial(events, self._workspace.ledger.journal))
        stored, sources = self._stored, []
        if name == "files":
            return _record_stream(FILES, stored.file_records)
        if name != "hot":
            sources += stored.archived_sources()
            self._add_gaps(stored.archive_gaps())
        if name != "forgotten":
            sources += [replace(source, with_archived_cells=name != "hot") for source in stored.hot_sources()]
            self._add_gaps(stored.hot_gaps())
        factors: dict[str, Factors] = {}
        if name == "hot" and self.adds_weight:
            # Without the ledger, every row would seem to stand only for itself.
            self._add_gaps(stored.ledger_gaps())
            factors = weight_factors(stored.lineages.values())
        sources.sort(key=lambda source: source.file.path)
        return self._row_stream(name, [(source, factors.get(source.file.id)) for source in sources])

    def _add_gaps(self, gaps: Iterable[Skip]) -> None:
        self.gaps |= dict.fromkeys(gaps)

    def _add_read_failure(self, source: RowSource, error: Exception) -> None:
        cause = str(error)
        if isinstance(error, ColdError):
            cause = (
                "its archive files are in Glacier; `--thaw` retrieves them, which is billed and takes hours"
            )
            try:
                if self._thaw:
                    self._reader.context.tiers.require_thawed(
                        [take.part for take in source.file.takes if take.part]
                    )
            except FileError as thawing:
                cause = str(thawing)
        self._add_gaps([Skip(source.file.path, cause, failed=True)])

    def _row_stream(self, name: str, sources: list[_ViewSource]) -> ViewStream:
        workspace, reader, schemas, readable = self._workspace, self._reader, [], []
        max_bytes = workspace.policy.limits.memory // 20 // max(len(sources), 1)
        for source, peeked in workspace.pool.map(f"Opening {name}", partial(reader.peek, max_bytes), sources):
            if isinstance(peeked, FileError):
                self._add_read_failure(source[0], peeked)
            else:
                schemas += peeked[0]
                readable.append((source, peeked[1]))
        schema = self._schema(schemas, name)

        def tables() -> Iterator[pa.Table]:
            for done, (source, cached) in enumerate(readable):
                workspace.pool.progress(f"Reading {name}", done, len(readable))
                try:
                    yield from (
                        conform_to_schema(t, schema)
                        for t in (reader.tables(source) if cached is None else cached)
                    )
                except (FileError, OSError, pa.ArrowException) as error:
                    self._add_read_failure(source[0], error)
                except StoreError as error:
                    self.failure = error
                    raise

        return ViewStream(schema, tables)

    def _schema(self, peeked: list[pa.Schema], view: str) -> pa.Schema:
        """A view's schema, with the columns that only other views have values of, so one SQL fits all."""
        wanted, schema = self._reader.wanted, unified_schema(peeked)
        files = self._stored.inventory.files
        known = column_types(
            [replace(file, lineage=file.lineage.without_takes()) for file in files]
            if view == "hot"
            else files
        )
        for file in self._stored.lineages.values():
            known = dict.fromkeys(file.layout.names if file.layout else (), pa.null()) | known
        known = {name: kind for name, kind in known.items() if wanted is None or name.lower() in wanted}
        known |= {name: ORIGIN_COLUMNS[name] for name in self._reader.origins}
        known |= {WEIGHT: pa.float64()} if view == "hot" and self.adds_weight else {}
        typed = {field.name.lower() for field in schema if field.type != pa.null()}
        remaining = pa.schema({name: kind for name, kind in known.items() if name.lower() not in typed})
        # DuckDB takes no table without columns, as for a bare count.
        return unified_schema([schema, remaining]) or pa.schema({"_": pa.null()})
