"""Choosing what a restore puts back, and naming what it can't."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import Inventory
from retention_agent.engine.rebuild import Rebuild, takes_to_restore
from retention_agent.errors import FileError, UsageError
from retention_agent.ledger.health import ledger_problems
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.results import Restored, RestoreResult, Skip, skips_to_list
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import DamagedError, Tiers
from retention_agent.policy.globs import glob_matcher, relative_pattern
from retention_agent.rules.search import LineageMatches, is_table, search_lineages
from retention_agent.rules.where import parse_where, validate_where
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import ColdError, MissingError


@dataclass(frozen=True)
class RestoreRequest:
    run: str | None = None
    files: tuple[str, ...] = ()
    hold_until: datetime | None = None
    replace_hold: bool = False
    """The user gave the hold, so it also replaces the hold on files restored earlier."""
    dry_run: bool = False
    where: str | None = None


@dataclass
class RestoreWork:
    rebuilds: list[Rebuild] = field(default_factory=list)
    detached: list[Rebuild] = field(default_factory=list)
    """Files that are gone from the source, dismissed or not."""
    untouched: list[Rebuild] = field(default_factory=list)
    """Files with nothing to put back."""
    gaps: list[Skip] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    thawing: bool = False

    def fail(self, path: str, error: FileError) -> None:
        self.thawing |= isinstance(error, ColdError)
        self.skips.append(Skip(path, str(error), failed=True))
        self.gaps += self.skips[-1:] if isinstance(error, DamagedError | MissingError) else []

    def note_unread(self, done: Rebuild) -> None:
        """Record a failure for each part that a restored file had to do without."""
        for cause in done.unread:
            self.fail(done.file.path, DamagedError(f"{cause}; all else of the file is back"))

    def by_claim_on_path(self) -> list[Rebuild]:
        """The rebuilds in the order in which they get their paths: hot files first, then the newest."""
        return sorted(self.rebuilds, key=lambda r: (r.entry is not None, r.takes[-1].time), reverse=True)


def path_filter(
    context: TaskContext, patterns: Sequence[str], paths: Collection[str]
) -> Callable[[str], bool]:
    """A test of whether a path matches the `--file` patterns. Without patterns every path does.

    A pattern is relative to the source, unless it only makes sense as a path to a place in it.
    A file's own name is not a pattern, whatever characters it has.
    """

    def in_source(pattern: str) -> str:
        if pattern in paths or any(map(glob_matcher((pattern,)), paths)):
            return pattern
        return relative_pattern(
            context.source.url, pattern if context.policy.source.is_s3 else os.path.abspath(pattern)
        )

    relative = list(map(in_source, patterns))
    named = {pattern.removeprefix("./") for pattern in relative}.intersection(paths)
    matches = glob_matcher(tuple(pattern for pattern in relative if pattern.removeprefix("./") not in named))
    return lambda path: not patterns or path in named or matches(path)


def select_rebuilds(
    context: TaskContext,
    pool: Pool,
    journal: Journal,
    state: LedgerState,
    inventory: Inventory,
    request: RestoreRequest,
) -> RestoreWork:
    """Sort the requested files into those to rebuild, the detached and the untouched, and list the gaps."""
    runs = (take.run for file in state.files.values() for take in file.takes)
    if request.run and request.run not in runs and all(m.run != request.run for m in journal.newest_first()):
        raise UsageError(f"the ledger has no run {request.run}; `report` lists the runs")
    work = RestoreWork(gaps=list(_ledger_gaps(journal, context.tiers, state)))
    work.skips += [gap for gap in work.gaps if gap.failed]
    present = {file.lineage.id for file in inventory.files}
    rebuilds = [Rebuild(file.lineage, (), file.entry, file.layout) for file in inventory.files]
    rebuilds += [Rebuild(file, ()) for file in state.files.values() if file.id not in present]
    chosen = path_filter(context, request.files, {rebuild.file.path for rebuild in rebuilds})
    rebuilds = [
        replace(r, takes=takes_to_restore(r.file, request.run)) for r in rebuilds if chosen(r.file.path)
    ]
    for rebuild in (
        _narrow_to_condition(context, pool, inventory, rebuilds, request, work) if request.where else rebuilds
    ):
        file = rebuild.file
        work.gaps += _gaps_without_part(file, request.run)
        if takes := tuple(t for t in file.archived if t.overwritten and request.run in (None, t.run)):
            overwritten = replace(file, takes=takes, content=None, dismissed=True)
            work.detached += [] if request.where else [Rebuild(overwritten, takes)]
        if not rebuild.takes:
            work.untouched += [rebuild] if rebuild.entry else []
        elif file.id in inventory.unreadable:
            work.fail(file.path, FileError(inventory.unreadable[file.id]))
        else:
            in_place = rebuild.entry or (not file.dismissed and (rebuild.whole or file.orphaned))
            (work.rebuilds if in_place else work.detached).append(rebuild)
    return work


def _narrow_to_condition(
    context: TaskContext,
    pool: Pool,
    inventory: Inventory,
    rebuilds: list[Rebuild],
    request: RestoreRequest,
    work: RestoreWork,
) -> Iterator[Rebuild]:
    """The rebuilds narrowed to the rows that meet `--where`.

    A hot row counts if it has archived cells, or stands for archived rows.
    """
    sql = parse_where(request.where or "", inventory)
    hot = {file.lineage.id: file for file in inventory.files}
    rebuilds = [rebuild for rebuild in rebuilds if rebuild.takes and is_table(rebuild.file)]
    wanted = (
        LineageMatches(
            r.file, hot.get(r.file.id) if r.file.taken_cells or any(t.pool for t in r.takes) else None
        )
        for r in rebuilds
    )
    searched = search_lineages(context, pool, sql, wanted, thaw=not request.dry_run)
    validate_where(sql, searched)
    for rebuild, matches in zip(rebuilds, searched, strict=True):
        for error in matches.errors[:1]:
            work.fail(rebuild.file.path, error)
        rebuild = replace(rebuild, only=matches.hot | matches.archived if rebuild.entry else matches.rows)
        if any(take.rows.intersect(matches.rows) for take in rebuild.takes) and rebuild.restored_takes:
            yield rebuild


def _ledger_gaps(journal: Journal, tiers: Tiers, state: LedgerState) -> Iterator[Skip]:
    """The ledger's problems. An unreadable manifest is no failure while the snapshot has its effect."""
    for problem in ledger_problems(journal, tiers, state):
        unlisted = problem.kind == "unlisted"
        yield Skip(problem.path, f"{problem.cause}; run `repair`" + " to take it in" * unlisted, unlisted)


def _gaps_without_part(file: Lineage, run: str | None) -> Iterator[Skip]:
    for take in file.takes:
        if take.part is None and run in (None, take.run):
            fate = "lost with a damaged or missing part" if take.lost else "deleted or expired"
            yield Skip(file.path, f"{take.description_with_run}: {fate}")


def dismissed_gap(rebuild: Rebuild) -> Skip:
    """The gap that a dismissed lineage leaves in the source."""
    what = " and ".join(
        f"{take.description}{f' in {len(take.rows):,} rows' * bool(take.columns)}"
        for take in rebuild.takes[:3]
    )
    cause = "those rows were changed, deleted or dismissed since; `restore --to DIR` writes them"
    return Skip(rebuild.file.path, f"{what}: {cause}")


def restored_summary(rebuild: Rebuild, size: int | None = None) -> Restored:
    parts = sum(take.part.content.size for take in rebuild.restored_takes.values() if take.part)
    rows = rebuild.rows if rebuild.only is None else rebuild.rows & rebuild.only
    return Restored(rebuild.file.path, len(rows), rebuild.columns, parts if size is None else size)


def final_result(result: RestoreResult, work: RestoreWork, files: list[Restored]) -> RestoreResult:
    """The result with its files, gaps, skips and final status."""
    result = replace(result, files=tuple(files), gaps=tuple(work.gaps), skipped=skips_to_list(work.skips))
    if work.thawing:
        return replace(result, status="thawing")
    if files:
        return result
    unmatched = "no archived data matches; see `--run`, `--file` and `--where`"
    reason = "no file could be restored" if work.skips else unmatched
    return replace(result, status="nothing_to_do", reason=result.reason or reason)
