"""The result of a query with its types: as a stream for `read`, or as a Parquet file."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from retention_agent.catalog.sql import quote_name
from retention_agent.commands.query import open_query, query_result
from retention_agent.commands.query_views import VIEWS
from retention_agent.errors import RetentionError, UsageError
from retention_agent.ledger.places import archive_places, canonical, lies_in
from retention_agent.ledger.results import Skip
from retention_agent.policy.model import Policy
from retention_agent.report.results import QueryResult
from retention_agent.workspace import Folder, PolicyLike, Workspace, open_workspace

_BATCH_CELLS, _BATCH_ROWS = 500_000, 16_384
_GROUP_BYTES = 32_000_000
_GAPS_NAMED = 5


def _typed_batches(relation: duckdb.DuckDBPyRelation) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The relation in Arrow's types. Intervals become durations, which Parquet and Polars have."""
    relation = relation.select("*")
    intervals = {n for n, kind in zip(relation.columns, relation.types, strict=True) if kind.id == "interval"}
    relation = relation.select(
        ", ".join(
            f"epoch_us({quote_name(name)}) AS {quote_name(name)}" if name in intervals else quote_name(name)
            for name in relation.columns
        )
    )
    reader = relation.to_arrow_reader(min(_BATCH_ROWS, max(1, _BATCH_CELLS // len(relation.columns))))
    schema = pa.schema([f.with_type(pa.duration("us")) if f.name in intervals else f for f in reader.schema])
    return schema, (batch.cast(schema) if intervals else batch for batch in reader)


def write_parquet(workspace: Workspace, sql: str, file: Path | str, thaw: bool) -> QueryResult:
    """Write the query's result to `file`, which appears or is replaced only once it is whole."""
    target = _checked_target(workspace.policy, file)
    max_bytes, rows = min(_GROUP_BYTES, workspace.policy.limits.memory // 10), 0
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as work:
        draft = Path(work, "draft")
        with open_query(workspace, sql, thaw) as (relation, views):
            schema, batches = _typed_batches(relation)
            try:
                writer = pq.ParquetWriter(draft, schema, compression="zstd")
            except pa.ArrowNotImplementedError as error:
                raise UsageError(f"Parquet has no type for one of the columns; cast it: {error}") from None
            with writer:
                for table in _row_groups(batches, max_bytes):
                    writer.write_table(table)
                    rows += len(table)
        with draft.open("rb") as stream:
            os.fsync(stream.fileno())
        draft.replace(target)
    return query_result(workspace, views, tuple(schema.names), parquet=str(target), rows_written=rows)


def _checked_target(policy: Policy, file: Path | str) -> Path:
    """The file's real path. Raises `UsageError` unless it is a place for a new file, outside the data."""
    target = Path(os.path.realpath(file))
    if str(file).startswith("s3:/"):
        raise UsageError("`--parquet` writes to a local file; upload it afterwards")
    places = [("source", policy.source), *(("archive", place) for place in archive_places(policy))]
    for name, place in places:
        if not place.is_s3 and lies_in(str(target), canonical(place.path)):
            raise UsageError(f"{target} is inside the {name}; choose a file outside {place.path}")
    if not target.parent.is_dir():
        raise UsageError(f"{target.parent}: no such folder")
    if target.exists() and not target.is_file():
        raise UsageError(f"{target} is not a regular file; give `--parquet` the name of a file")
    return target


def _row_groups(batches: Iterator[pa.RecordBatch], max_bytes: int) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= max_bytes:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def read_view(
    policy: PolicyLike, view: str, columns: Sequence[str] | None, where: str | None, state: Folder, thaw: bool
) -> pa.RecordBatchReader:
    """A reader of a view, which holds the workspace until it is exhausted, closed or dropped."""
    if view not in VIEWS:
        raise UsageError(f"there is no view {view!r}; the views are {', '.join(VIEWS)}")
    if columns is not None and not len(columns):
        raise UsageError("`columns` is empty; name some, or pass None for all")
    names = "*" if columns is None else ", ".join(map(quote_name, columns))
    sql = f"SELECT {names} FROM {view}" + (f" WHERE (\n{where}\n)" if where else "")
    stream = _stream(policy, sql, state, thaw)
    # Taking the schema starts the generator, so that dropping it cleans up.
    reader = pa.RecordBatchReader.from_batches(next(stream), stream)
    # Only a reader that came through the C interface drops its source when it is closed.
    return pa.RecordBatchReader.from_stream(reader)


def _stream(policy: PolicyLike, sql: str, state: Folder, thaw: bool) -> Iterator[pa.Schema | pa.RecordBatch]:
    """The result's schema, and then its batches."""
    with open_workspace(policy, state) as workspace, open_query(workspace, sql, thaw) as (relation, views):
        # A reader that is still open when the program ends is never dropped.
        weakref.finalize(workspace, shutil.rmtree, workspace.context.local_scratch, ignore_errors=True)
        _require_complete(list(views.gaps))
        if removed := list(views.gaps):
            warnings.warn(f"some data is gone for good: {_describe(removed)}", stacklevel=4)
        schema, batches = _typed_batches(relation)
        yield schema
        for batch in batches:
            _require_complete(list(views.gaps))
            yield batch
        _require_complete(list(views.gaps))


def _require_complete(gaps: list[Skip]) -> None:
    if failed := [gap for gap in gaps if gap.failed]:
        raise RetentionError(f"not all the data can be read: {_describe(failed)}. `query` gives the rest")


def _describe(gaps: list[Skip]) -> str:
    more = f"; and {len(gaps) - _GAPS_NAMED:,} more" if len(gaps) > _GAPS_NAMED else ""
    return "; ".join(f"{gap.path}: {gap.reason}" for gap in gaps[:_GAPS_NAMED]) + more
