"""Bringing the catalog up to date, opening only files that are new or changed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.catalog.database import decode_record
from retention_agent.catalog.file_record import FileRecord, KnownContents
from retention_agent.catalog.lineage_matching import (
    candidate_lineages,
    continues,
    is_appendable,
    is_emptied,
    known_contents,
)
from retention_agent.errors import FileError
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.results import IndexResult, Skip, skips_to_list
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.model import Policy
from retention_agent.stores.base import Entry
from retention_agent.stores.problems import FileProblem

Inspection = tuple[Entry, KnownContents]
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


def listing_entries(listing: pa.Table) -> list[Entry]:
    columns = (listing[name].to_pylist() for name in ("key", "size", "mtime_ns", "token"))
    return list(map(Entry, *columns))


def listing_problems(listing: pa.Table) -> list[FileProblem | None]:
    return [FileProblem[name] if name else None for name in listing["problem"].to_pylist()]


def cached_records(listing: pa.Table) -> dict[str, FileRecord]:
    known = listing.filter(pc.is_valid(listing["record"]))
    coded = known["layout"].combine_chunks()
    layouts = dict(enumerate(coded.dictionary.to_pylist()))
    columns = (column.to_pylist() for column in (known["key"], known["record"], coded.indices))
    return {key: decode_record(record, layouts.get(code)) for key, record, code in zip(*columns, strict=True)}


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
    lineages_at: dict[str, list[Lineage]] = defaultdict(list)
    for file in candidate_lineages(state):
        lineages_at[file.path].append(file)
    expected = pc.is_in(listing["key"], pa.array(list(lineages_at), pa.string()))
    in_place = listing.filter(expected)
    cached = index.cached
    cached |= cached_records(in_place)

    def needs_opening(key: str) -> bool:
        record = cached.get(key)
        return not record or (
            record.ledger_number != state.number and not any(continues(record, f) for f in lineages_at[key])
        )

    checked = [entry for entry in listing_entries(in_place) if needs_opening(entry.key)]
    open_all([(entry, known_contents(lineages_at[entry.key])) for entry in checked])
    records = cached | index.opened
    expected_files = [file for files in lineages_at.values() for file in files]
    found = {f.id for f in expected_files if f.path in records and continues(records[f.path], f)}
    lost = [file for file in expected_files if file.id not in found]

    wanted = pc.or_(listing["tabular"], _rename_candidates(lost, listing)) if lost else listing["tabular"]
    unknown = pc.and_(pc.is_null(listing["record"]), pc.is_null(listing["problem"]))
    wanted = pc.and_(pc.and_not(pc.and_(wanted, listing["selected"]), expected), unknown)
    taken = {f.path for f in expected_files if f.id in found and not is_emptied(f)}
    any_appendable = any(map(is_appendable, lost))
    unmatched = [entry for entry in checked if any_appendable and entry.key not in taken]
    known = known_contents(lost)
    open_all([(entry, known) for entry in (*listing_entries(listing.filter(wanted)), *unmatched)])
    return index


def _rename_candidates(lost: list[Lineage], listing: pa.Table) -> pa.ChunkedArray:
    """Files of the same size, and those that rotation may have made: `a.csv.1` of `a.csv`."""
    sizes = pa.array({file.content.size for file in lost if file.content}, pa.int64())
    stems = pc.replace_substring_regex(listing["key"], r"(?i)(\.(csv|tsv|jsonl|ndjson))[^/]+$", r"\1")
    rotated = pc.is_in(stems, pa.array([file.path for file in lost if is_appendable(file)], pa.string()))
    return pc.or_(pc.is_in(listing["size"], sizes), rotated)


def summarise_index(policy: Policy, catalog_file: Path, index: Index) -> IndexResult:
    listing = index.listing
    sizes = listing["size"].filter(listing["selected"])
    tables = listing.filter(pc.and_(listing["selected"], listing["tabular"]))
    failed = tables.filter(pc.or_(pc.is_valid(tables["problem"]), pc.is_valid(tables["error"])))
    columns = zip(
        failed["key"].to_pylist(), listing_problems(failed), failed["error"].to_pylist(), strict=True
    )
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
        skipped=skips_to_list([Skip(key, str(cause), failed=True) for key, cause in errors.items()]),
    )
