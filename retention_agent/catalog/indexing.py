"""Bringing the catalog up to date, opening only files that are new or changed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.catalog.database import record_from
from retention_agent.catalog.file_record import FileRecord, Known
from retention_agent.catalog.lineage_matching import (
    appendable,
    candidates,
    continues,
    emptied,
    known_contents,
)
from retention_agent.errors import FileError
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.results import IndexResult, Skip, listed
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.model import Policy
from retention_agent.stores.base import Entry
from retention_agent.stores.problems import FileProblem

Inspection = tuple[Entry, Known]
Inspect = Callable[[list[Inspection]], Iterable[tuple[Inspection, FileRecord | FileError]]]
"""Opens files, and gives each one's record or failure."""


@dataclass(frozen=True)
class Index:
    listing: pa.Table
    """Every file, with the catalog's columns for those that had not changed."""
    opened: dict[str, FileRecord]
    unopened: dict[str, FileError]
    """Why a file could not be opened."""
    cached: dict[str, FileRecord]
    """The catalog's records of the files that the ledger names."""


def entries(listing: pa.Table) -> list[Entry]:
    columns = (listing[name].to_pylist() for name in ("key", "size", "mtime_ns", "token"))
    return list(map(Entry, *columns))


def problems(listing: pa.Table) -> list[FileProblem | None]:
    return [FileProblem[name] if name else None for name in listing["problem"].to_pylist()]


def cached_records(listing: pa.Table) -> dict[str, FileRecord]:
    known = listing.filter(pc.is_valid(listing["record"]))
    coded = known["layout"].combine_chunks()
    layouts = dict(enumerate(coded.dictionary.to_pylist()))
    columns = (column.to_pylist() for column in (known["key"], known["record"], coded.indices))
    return {key: record_from(record, layouts.get(code)) for key, record, code in zip(*columns, strict=True)}


def index_files(listing: pa.Table, state: LedgerState, inspect: Inspect) -> Index:
    """Open those files of a listing that the catalog has no current record of."""
    index = Index(listing, {}, {}, {})

    def open_all(tasks: list[Inspection]) -> None:
        for (entry, _), record in inspect(tasks):
            if isinstance(record, FileError):
                index.unopened[entry.key] = record.with_traceback(None)
            else:
                index.opened[entry.key] = record

    # First the files where the ledger expects them. That tells which lineages to look for elsewhere.
    at: dict[str, list[Lineage]] = defaultdict(list)
    for file in candidates(state):
        at[file.path].append(file)
    expected = pc.is_in(listing["key"], pa.array(list(at), pa.string()))
    in_place = listing.filter(expected)
    cached = index.cached
    cached |= cached_records(in_place)

    def unsure(key: str) -> bool:
        record = cached.get(key)
        return not record or (
            record.ledger_number != state.number and not any(continues(record, f) for f in at[key])
        )

    checked = [entry for entry in entries(in_place) if unsure(entry.key)]
    open_all([(entry, known_contents(at[entry.key])) for entry in checked])
    records = cached | index.opened
    found = {
        f.id: path
        for path, files in at.items()
        for f in files
        if path in records and continues(records[path], f)
    }
    lost = [file for files in at.values() for file in files if file.id not in found]

    wanted = pc.or_(listing["tabular"], _could_be(lost, listing)) if lost else listing["tabular"]
    unknown = pc.and_(pc.is_null(listing["record"]), pc.is_null(listing["problem"]))
    wanted = pc.and_(pc.and_not(pc.and_(wanted, listing["selected"]), expected), unknown)
    taken = {f.path for files in at.values() for f in files if f.id in found and not emptied(f)}
    strangers = [entry for entry in checked if entry.key not in taken] if any(map(appendable, lost)) else []
    known = known_contents(lost)
    open_all([(entry, known) for entry in (*entries(listing.filter(wanted)), *strangers)])
    return index


def _could_be(lost: list[Lineage], listing: pa.Table) -> pa.ChunkedArray:
    """Files of the same size, and those that rotation may have made: `a.csv.1` of `a.csv`."""
    sizes = pa.array({file.content.size for file in lost if file.content}, pa.int64())
    stems = pc.replace_substring_regex(listing["key"], r"(?i)(\.(csv|tsv|jsonl|ndjson))[^/]+$", r"\1")
    rotated = pc.is_in(stems, pa.array([file.path for file in lost if appendable(file)], pa.string()))
    return pc.or_(pc.is_in(listing["size"], sizes), rotated)


def summarise(policy: Policy, catalog_file: Path, index: Index) -> IndexResult:
    listing = index.listing
    sizes = listing["size"].filter(listing["selected"])
    tables = listing.filter(pc.and_(listing["selected"], listing["tabular"]))
    troubled = tables.filter(pc.or_(pc.is_valid(tables["problem"]), pc.is_valid(tables["error"])))
    columns = zip(troubled["key"].to_pylist(), problems(troubled), troubled["error"].to_pylist(), strict=True)
    errors = {key: problem or error for key, problem, error in columns}
    errors |= index.unopened | {key: record.error for key, record in index.opened.items() if record.error}
    unchanged = tables.filter(pc.invert(pc.is_in(tables["key"], pa.array(list(index.opened), pa.string()))))
    rows = sum(record.survey.rows for record in index.opened.values() if record.survey)
    return IndexResult(
        policy=policy.name,
        files=len(sizes),
        tables=len(tables),
        opened=len(index.opened),
        rows=rows + (pc.sum(unchanged["rows"]).as_py() or 0),
        bytes=pc.sum(sizes).as_py() or 0,
        catalog=str(catalog_file),
        skipped=listed([Skip(key, str(cause), failed=True) for key, cause in errors.items()]),
    )
