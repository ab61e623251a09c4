"""Joins the source's files, as they are now, with the ledger's lineages."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.catalog.file_record import FileRecord
from retention_agent.catalog.indexing import Index, cached_records, listing_entries, listing_problems
from retention_agent.catalog.lineage_matching import candidate_lineages, match_lineages
from retention_agent.catalog.partitions import partitions_of
from retention_agent.errors import FileError
from retention_agent.formats.base import FileInfo, Layout, hash_json_keys
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.state import LedgerState
from retention_agent.stores.base import Entry
from retention_agent.stores.problems import UNLISTED_PROBLEMS, FileProblem, FileProblemError


@dataclass(frozen=True)
class SourceFile:
    entry: Entry
    lineage: Lineage
    """Brought up to date with renames and appended rows; made afresh for a file that is new."""
    matched: Lineage | None = None
    """The lineage as the ledger has it."""
    record: FileRecord | None = None
    selected: bool = True
    tabular: bool = True
    problem: FileProblem | FileError | None = None
    """Why the file must be left alone altogether: a code, or the error that it was met with."""
    partitions: dict[str, pa.Scalar] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return self.entry.key

    @property
    def survey(self) -> FileInfo | None:
        return self.record.survey if self.record else None

    @property
    def rows(self) -> int:
        return self.survey.rows if self.survey else 0

    @property
    def layout(self) -> Layout | None:
        """For a file that can no longer be surveyed, the layout that it last had."""
        return self.survey.layout if self.survey else self.lineage.layout

    @property
    def error(self) -> str | None:
        """The message that says why the file can't be read or must be left alone."""
        cause = (self.record and self.record.error) or self.problem
        return str(cause) if cause else None

    @property
    def unread_reason(self) -> str | None:
        """The error of a table that could not be surveyed, or of a folder that may hold tables."""
        may_have_rows = (self.tabular and self.entry.size) or self.problem in UNLISTED_PROBLEMS
        return self.error if may_have_rows and not self.survey else None


@dataclass(frozen=True)
class Inventory:
    files: list[SourceFile]
    """By path: those that the policy selects, and those that the ledger knows."""
    detached: list[Lineage]
    """Lineages whose file its owner has rewritten or deleted."""
    unreadable: dict[str, str]
    """By lineage id, why the file in its place could not be checked."""
    empty: bool
    passed_over: pa.Table
    """The listing of the selected files that `files` leaves out."""


PlainFileFilter = Callable[[pa.Table], pa.ChunkedArray | pa.Array | bool]
"""Which of a listing's plain files a caller needs. They are no tables, and the ledger knows none of them."""


def no_plain_files(plain: pa.Table) -> bool:
    return False


def _split_listing(index: Index, state: LedgerState, wanted: PlainFileFilter) -> tuple[pa.Table, pa.Table]:
    """Split the listing into the files to make objects of, and the other selected files.

    A source may have millions of plain files, which as objects would cost a run most of its time.
    """
    listing = index.listing
    ledger_paths = [file.path for file in (*state.files.values(), *candidate_lineages(state))]
    named = pc.is_in(listing["key"], pa.array([*index.opened, *index.unopened, *ledger_paths], pa.string()))
    notable = pc.or_(pc.is_valid(listing["record"]), pc.is_valid(listing["problem"]))
    notable = pc.or_(pc.or_(notable, listing["tabular"]), named)
    plain = listing.filter(pc.and_not(listing["selected"], notable))
    needed = pc.and_(plain["selected"], wanted(plain))
    return pa.concat_tables([listing.filter(notable), plain.filter(needed)]), plain.filter(pc.invert(needed))


def build_inventory(index: Index, state: LedgerState, wanted: PlainFileFilter, on_s3: bool) -> Inventory:
    listing, passed_over = _split_listing(index, state, wanted)
    listing = listing.sort_by("key")
    others = listing.filter(pc.invert(pc.is_in(listing["key"], pa.array(list(index.cached), pa.string()))))
    records = index.cached | cached_records(others) | index.opened
    chosen = listing.filter(listing["selected"]) if state.files else listing.slice(0, 0)
    times = dict(zip(chosen["key"].to_pylist(), chosen["mtime_ns"].to_pylist(), strict=True))
    matches = match_lineages(candidate_lineages(state), records, times)
    matches = {path: file for path, file in matches.items() if _row_counts_agree(records[path], file)}
    holds = {file.path: file.hold_until for file in state.files.values()}
    partitions = partitions_of([*records, *(file.path for file in state.files.values())])
    flags = (listing[name].to_pylist() for name in ("selected", "tabular"))
    files, blocked = [], {}
    for entry, listed, selected, tabular in zip(
        listing_entries(listing), listing_problems(listing), *flags, strict=True
    ):
        matched, record = matches.get(entry.key), records.get(entry.key)
        error = index.unopened.get(entry.key)
        problem = listed or (error.problem if isinstance(error, FileProblemError) else error)
        if problem and not record:
            blocked[entry.key] = str(problem)
        if selected or matched:
            lineage = _current_lineage(entry, record, matched, state, on_s3)
            if not matched and holds.get(entry.key):
                # A restored file stays on hold even after its owner has rewritten it.
                lineage = replace(lineage, hold_until=holds[entry.key])
            folder = entry.key.rpartition("/")[0]
            if folder not in partitions and "=" in entry.key:
                partitions |= partitions_of([entry.key])
            values = partitions.get(folder, {})
            files.append(SourceFile(entry, lineage, matched, record, selected, tabular, problem, values))
    present = {file.id for file in matches.values()}
    absent = [file for file in state.files.values() if file.content and file.id not in present]
    return Inventory(
        files,
        detached=[file for file in absent if file.path not in blocked],
        unreadable={file.id: blocked[file.path] for file in absent if file.path in blocked},
        empty=not len(index.listing),
        passed_over=passed_over,
    )


def _row_counts_agree(record: FileRecord, file: Lineage) -> bool:
    """Whether the file has the rows that its lineage counts. If not, manifests have been lost."""
    if record.survey is None or file.layout is None:
        return True
    surplus = record.survey.rows - len(file.ids)
    return surplus == 0 or (surplus > 0 and record.content != file.content)


def _current_lineage(
    entry: Entry, record: FileRecord | None, matched: Lineage | None, state: LedgerState, s3: bool
) -> Lineage:
    survey = record.survey if record else None
    content = record.content if record else None
    if matched is None:
        name = short_digest(entry.key, content or entry.token, state.number)
        return Lineage(
            name, entry.key, content, entry.mtime_ns, survey.rows if survey else 0, stored_layout(survey)
        )
    # A listing gives the time of the agent's own overwrite of an object, not its owner's.
    mtime_ns = matched.mtime_ns if s3 and content == matched.content else entry.mtime_ns
    appended = survey.rows - len(matched.ids) if survey else 0
    same = (entry.key, content, mtime_ns) == (matched.path, matched.content, matched.mtime_ns)
    if same and not appended and not matched.dismissed:
        return matched
    current = replace(matched, path=entry.key, content=content, mtime_ns=mtime_ns, dismissed=False)
    layout = stored_layout(survey) or matched.layout
    return replace(current, rows=matched.rows + appended, layout=layout, missing_since=None)


def stored_layout(source: FileInfo | Layout | None) -> Layout | None:
    """The layout as the ledger stores it: JSON keys hashed, and no columns for Parquet, which has its own."""
    layout = source.layout if isinstance(source, FileInfo) else source
    if layout and layout.format == "parquet":
        return Layout("parquet", ())
    return layout and hash_json_keys(layout)
