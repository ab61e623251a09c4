"""The catalog's record of one file's content, and the inspection that makes it."""

from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.partitions import to_epoch_seconds
from retention_agent.errors import FileError
from retention_agent.formats.base import FileInfo, Layout
from retention_agent.formats.registry import format_name, get_format
from retention_agent.ledger.content import Content, file_chunks, prefix_checksums
from retention_agent.ledger.marks import has_own_mark
from retention_agent.policy.model import Source
from retention_agent.stores.base import Entry

KnownContents = dict[Content, Layout | None]
"""Contents that the ledger names, each with its layout."""


@dataclass(frozen=True)
class FileRecord:
    content: Content
    survey: FileInfo | None = None
    """None for a file that is not tabular or can't be read."""
    error: str | None = None
    newest: float | None = None
    """The greatest value of `source.time`."""
    starts: tuple[Content, ...] = ()
    """Known contents that the file begins with."""
    ledger_number: int = 0
    """The number of the last manifest when `starts` was checked."""
    settled: str | None = None
    """The digest of a policy that has nothing more to take from this content."""
    marked: bool = False
    """Whether it has grown from a known content, and still carries this ledger's mark."""


def inspect_file(
    context: TaskContext, ledger_number: int, seed: str, task: tuple[Entry, KnownContents]
) -> FileRecord:
    """Read a file and make its record. `ledger_number` and `seed` are those of the ledger's state."""
    entry, known = task
    with context.fetch(entry) as path:
        *heads, content = prefix_checksums(file_chunks(path), (content.size for content in known))
        starts = tuple(head for head in heads if head in known)
        layout = next(filter(None, (known[head] for head in reversed(starts))), None)
        record = survey_file(path, entry.key, context.policy.source, content, layout)
    marked = any(head != content for head in starts) and has_own_mark(
        context.source, context.policy, seed, entry.key
    )
    return replace(record, starts=starts, ledger_number=ledger_number, marked=marked)


def survey_file(path: Path, key: str, source: Source, content: Content, known: Layout | None) -> FileRecord:
    """Survey a local file and make its record. A `FileError` becomes the record's `error`."""
    name = known.format if known else format_name(key)
    if name is None:
        return FileRecord(content)
    try:
        survey = get_format(name).survey(path, key, source.csv, known)
        return FileRecord(content, survey, newest=_newest(path, survey, source.time))
    except FileError as error:
        return FileRecord(content, error=str(error))


def _newest(path: Path, survey: FileInfo, time: str | None) -> float | None:
    column = next((c for c in survey.layout.columns if time and c.name.lower() == time.lower()), None)
    if column is None:
        return None
    if column.name in survey.times:
        return survey.times[column.name][1]
    if column.doubt:
        raise FileError(f"`source.time` can't be read: {column.doubt.message}")
    if column.kind not in ("date", "timestamp", "integer", "text"):
        return None
    greatest = []
    for batch in get_format(survey.layout.format).read(path, survey.layout, [column.name]):
        values = batch.column(0).drop_null()
        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.timestamp("s", values.type.tz), safe=False)
        candidates = values.unique().to_pylist() if column.kind == "text" else [pc.max(values).as_py()]
        greatest += [to_epoch_seconds(value) for value in candidates if value is not None]
    return None if None in greatest else max(filter(None, greatest), default=None)
