"""Putting forgotten data back in the source."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from retention_agent.catalog.inventory import Inventory, no_plain_files, stored, take_inventory
from retention_agent.catalog.workspace import Job, Workspace
from retention_agent.engine.batches import swap_all
from retention_agent.engine.moving import move_parts
from retention_agent.engine.rebuilding import Rebuild, takes_to_restore, write_rebuilt
from retention_agent.engine.staging import flushing
from retention_agent.engine.transaction import Transaction, begin
from retention_agent.errors import FileError, UsageError
from retention_agent.ledger.content import content_of
from retention_agent.ledger.journal import new_run_id
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.moves import due_moves
from retention_agent.ledger.results import Restored, RestoreResult, Skip, listed
from retention_agent.ledger.state import State
from retention_agent.policy.globs import below, matcher
from retention_agent.stores.base import ChangedError, ColdError

DETACHED = "it has been rewritten or deleted since; `restore --to DIR` writes its archived rows elsewhere"


@dataclass(frozen=True)
class Request:
    run: str | None = None
    files: tuple[str, ...] = ()
    hold_until: datetime | None = None
    rehold: bool = False
    """The hold was asked for, so it also replaces that on files restored earlier."""
    dry_run: bool = False


@dataclass
class Work:
    rebuilds: list[Rebuild] = field(default_factory=list)
    detached: list[Rebuild] = field(default_factory=list)
    untouched: list[Rebuild] = field(default_factory=list)
    """Files with nothing to put back."""
    gaps: list[Skip] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    thawing: bool = False

    def fail(self, path: str, error: FileError) -> None:
        self.thawing |= isinstance(error, ColdError)
        self.skips.append(Skip(path, str(error), failed=True))


def in_source(workspace: Workspace, pattern: str, paths: Collection[str]) -> str:
    """A pattern is relative to the source, unless it only makes sense as a path to a place in it."""
    if pattern in paths or any(map(matcher((pattern,)), paths)):
        return pattern
    full = pattern if workspace.policy.source.is_s3 else os.path.abspath(pattern)
    return below(workspace.source.url, full)


def find_work(workspace: Workspace, state: State, inventory: Inventory, request: Request) -> Work:
    if request.run and not any(m.run == request.run for m in workspace.journal.newest_first()):
        raise UsageError(f"the ledger has no run {request.run}; `report` lists the runs")
    work = Work()
    present = {file.lineage.id for file in inventory.files}
    found = [Rebuild(file.lineage, (), file.entry, file.layout) for file in inventory.files]
    found += [Rebuild(file, ()) for file in state.files.values() if file.id not in present]
    # A file's own name is not a pattern, whatever characters it has.
    paths = {rebuild.file.path for rebuild in found}
    patterns = [in_source(workspace, pattern, paths) for pattern in request.files]
    named = paths & {pattern.removeprefix("./") for pattern in patterns}
    matches = matcher(tuple(pattern for pattern in patterns if pattern.removeprefix("./") not in named))
    for rebuild in found:
        file = rebuild.file
        if request.files and file.path not in named and not matches(file.path):
            continue
        work.gaps += _gaps(file, request.run)
        rebuild = replace(rebuild, takes=takes_to_restore(file, request.run))
        if not rebuild.takes:
            work.untouched += [rebuild] if rebuild.entry else []
        elif file.id in inventory.unreadable:
            work.fail(file.path, FileError(inventory.unreadable[file.id]))
        else:
            (work.rebuilds if rebuild.entry or rebuild.whole else work.detached).append(rebuild)
    return work


def _gaps(file: Lineage, run: str | None) -> Iterator[Skip]:
    for take in file.takes:
        if take.part is None and run in (None, take.run):
            what = {"file": "the whole file", "rows": f"{len(take.rows):,} rows"}.get(take.kind)
            yield Skip(
                file.path,
                f"{what or 'the values of ' + ', '.join(take.columns)} of run {take.run}: deleted or expired",
            )


def summary(rebuild: Rebuild, size: int | None = None) -> Restored:
    parts = sum(take.part.content.size for take in rebuild.takes if take.part)
    return Restored(rebuild.file.path, len(rebuild.rows), rebuild.columns, parts if size is None else size)


def conclude(result: RestoreResult, work: Work, files: list[Restored]) -> RestoreResult:
    result = replace(result, files=tuple(files), gaps=tuple(work.gaps), skipped=listed(work.skips))
    if work.thawing:
        return replace(result, status="thawing")
    if files:
        return result
    reason = (
        "no archived data matches; see `--run` and `--file`"
        if not work.skips
        else "no file could be restored"
    )
    return replace(result, status="nothing_to_do", reason=result.reason or reason)


def _stage(job: Job, run: str, hold_until: datetime | None, rebuild: Rebuild) -> Change:
    file, source = rebuild.file, job.source
    entry = source.stat(file.path)
    if rebuild.whole and entry:
        raise FileError("another file has its name now and is never overwritten; use `restore --to DIR`")
    if not rebuild.whole and (entry is None or rebuild.entry is None or entry.token != rebuild.entry.token):
        raise ChangedError("changed during the restore; run it again")
    out = source.staging_path(file.path, run, job.scratch)
    try:
        with flushing(job, rebuild.takes[0].before.size, out):
            layout = write_rebuilt(job, rebuild, out)
            content = content_of(out)
        like = entry or (rebuild.whole.attributes if rebuild.whole else {})
        mark = job.mark(file.path) if len(rebuild.takes) < len(file.takes) else None
        staged = source.stage(file.path, out, run, like, remote=job.local_scratch is None, mark=mark)
    except BaseException:
        out.unlink(missing_ok=True)
        raise
    restored = replace(rebuild.restored(), content=content, layout=stored(layout), hold_until=hold_until)
    return Change(restored, restored=tuple(take.id for take in rebuild.takes), staged=staged)


def restore_in_place(workspace: Workspace, state: State, request: Request) -> RestoreResult:
    """Unless it is a dry run, the caller holds the lock."""
    work = find_work(workspace, state, take_inventory(workspace, state, no_plain_files), request)
    work.skips += [Skip(rebuild.file.path, DETACHED, failed=True) for rebuild in work.detached]
    result = RestoreResult(workspace.policy.name, new_run_id(), "restored", hold_until=request.hold_until)
    if request.dry_run:
        return conclude(replace(result, status="planned"), work, list(map(summary, work.rebuilds)))
    held = [r.file for r in work.untouched if r.file.hold_until and request.rehold and not request.run]
    if not work.rebuilds and not held:
        return conclude(result, work, [])
    transaction = begin(workspace, state, result.run, "restore")
    # Renames and appended rows are recorded first, so that recovery knows the file as it was.
    moved = [r.file for r in work.rebuilds if r.entry and r.file != state.files[r.file.id]]
    changes = [*moved, *(replace(file, hold_until=request.hold_until) for file in held)]
    if changes:
        transaction.write("commit", changes=tuple(Change(file.bare()) for file in changes))
    files, grown = _put_back(transaction, work, request)
    if not work.thawing:
        # A new pack is cold, and the files that wait would have to thaw all over again.
        _repack(transaction)
    transaction.tidy()
    reason = (
        f"nothing is archived; the hold on {len(held)} restored files was changed"
        if held and not files
        else None
    )
    result = conclude(replace(result, reason=reason), work, files)
    transaction.end(restore=result, hot_bytes=None if state.hot_bytes is None else state.hot_bytes + grown)
    return result


def _put_back(transaction: Transaction, work: Work, request: Request) -> tuple[list[Restored], int]:
    workspace = transaction.workspace
    task = partial(_stage, workspace.job, transaction.run, request.hold_until)

    def prepared() -> Iterator[tuple[Rebuild, Change]]:
        # Of several files archived under one name, the newest gets it back.
        for rebuild, change in workspace.pool.map("Restoring", task, _newest_per_path(work)):
            if isinstance(change, FileError):
                work.fail(rebuild.file.path, change)
            else:
                yield rebuild, change

    files, grown = [], 0
    for rebuild, _, outcome in swap_all(transaction, prepared()):
        if isinstance(outcome, FileError):
            work.fail(rebuild.file.path, outcome)
        elif outcome:
            files.append(summary(rebuild, outcome.size))
            grown += outcome.size - (rebuild.entry.size if rebuild.entry else 0)
    return files, grown


def _newest_per_path(work: Work) -> list[Rebuild]:
    by_path: dict[str, Rebuild] = {}
    for rebuild in sorted(work.rebuilds, key=lambda r: (r.entry is not None, r.takes[-1].time), reverse=True):
        if by_path.setdefault(rebuild.file.path, rebuild) is not rebuild:
            work.fail(rebuild.file.path, FileError("a later file has its name; use `restore --to DIR`"))
    return sorted(by_path.values(), key=lambda rebuild: rebuild.file.path)


def _repack(transaction: Transaction) -> None:
    """Packs that lost a part are written anew while they are still thawed."""
    state = transaction.state
    loose = {
        take.id
        for _, take, part in state.archived()
        if part.offset is not None and part.key in state.released
    }
    due = due_moves(transaction.workspace.policy, state, state.unfinished.time) if state.unfinished else {}
    move_parts(transaction, {take: tier for take, tier in due.items() if take in loose}, [])
