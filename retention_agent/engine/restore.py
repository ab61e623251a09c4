"""Putting forgotten data back in the source."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.inventory import no_plain_files, stored_lineage
from retention_agent.engine.batches import swap_all
from retention_agent.engine.delete_parts import undeleted_note
from retention_agent.engine.ledger_sync import record, trim_parts
from retention_agent.engine.part_writer import PartWriter
from retention_agent.engine.rebuild import Rebuild, write_rebuilt
from retention_agent.engine.restore_selection import (
    RestoreRequest,
    RestoreWork,
    conclude,
    find_work,
    set_aside,
    summary,
)
from retention_agent.engine.staging import flushing
from retention_agent.engine.tier_moves import repack
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError
from retention_agent.ledger.content import content_of
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.results import Restored, RestoreResult, Skip
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.stores.base import ChangedError

DETACHED = (
    "its rows are no longer in the source; `restore --to DIR` writes its archived rows elsewhere, "
    "and `dismiss` acknowledges it"
)


def restore_in_place(transaction: Transaction, catalog: Catalog, request: RestoreRequest) -> RestoreResult:
    """Unless it is a dry run, the caller holds the lock."""
    state = transaction.state
    found = reconcile(catalog, state, no_plain_files)
    work = find_work(
        transaction.context,
        transaction.pool,
        transaction.ledger.journal,
        found.state,
        found.inventory,
        request,
    )
    work.skips += [Skip(r.file.path, DETACHED, failed=True) for r in work.detached if not r.file.dismissed]
    work.gaps += [set_aside(rebuild) for rebuild in work.detached if rebuild.file.dismissed]
    work.thawing |= bool(found.cold)
    result = RestoreResult(
        transaction.context.policy.name, transaction.run, "restored", hold_until=request.hold_until
    )
    if request.dry_run:
        return conclude(replace(result, status="planned"), work, list(map(summary, work.rebuilds)))
    held = [r.file for r in work.untouched if r.file.hold_until and request.rehold and not request.run]
    if not (work.rebuilds or held or found.digest):
        return conclude(result, work, [])
    transaction.begin()
    record(transaction, found)
    # Renames and appended rows are recorded first, so that recovery knows the file as it was.
    moved = [r.file for r in work.rebuilds if r.entry and r.file.bare() != state.files[r.file.id].bare()]
    changes = [*moved, *(replace(file, hold_until=request.hold_until) for file in held)]
    transaction.commit([Change(file.bare()) for file in changes])
    files, grown = _put_back(transaction, work, request)
    trim_parts(transaction)
    if not work.thawing:
        # A new pack is cold, and the files that wait would have to thaw all over again.
        repack(transaction, state.released)
    transaction.tidy()
    reason = (
        f"nothing is archived; the hold on {len(held)} restored files was changed"
        if held and not files
        else None
    )
    result = conclude(
        replace(result, reason=reason, notes=(*undeleted_note(state), *_own_files(work))), work, files
    )
    transaction.end(restore=result, hot_bytes=None if state.hot_bytes is None else state.hot_bytes + grown)
    return result


def _own_files(work: RestoreWork) -> Iterator[str]:
    if paths := [
        rebuild.file.path for rebuild in work.rebuilds if rebuild.file.orphaned and rebuild.file.absent
    ]:
        yield (
            f"The rows of {len(paths):,} files, such as {paths[0]}, fit none of today's partitions and are "
            "back under their old names. Partition them again, or readers may refuse the mixed folders."
        )


def _put_back(
    transaction: Transaction, work: RestoreWork, request: RestoreRequest
) -> tuple[list[Restored], int]:
    task = partial(_stage, transaction.writer, request.hold_until)
    rebuilds = list(_divide_whole_files(transaction, _newest_per_path(work), work))

    def prepared() -> Iterator[tuple[Rebuild, Change]]:
        for rebuild, answer in transaction.pool.map("Restoring", task, rebuilds):
            if isinstance(answer, FileError):
                work.fail(rebuild.file.path, answer)
            else:
                if whole := answer[0].left_whole:
                    transaction.commit([Change.restating(whole)])
                yield answer

    files, grown = [], 0
    for rebuild, _, outcome in swap_all(transaction, prepared()):
        if isinstance(outcome, FileError):
            work.fail(rebuild.file.path, outcome)
        elif outcome:
            work.note_unread(rebuild)
            files.append(summary(rebuild, outcome.size))
            grown += outcome.size - (rebuild.entry.size if rebuild.entry else 0)
    return files, grown


def _newest_per_path(work: RestoreWork) -> list[Rebuild]:
    """Of several files archived under one name, the newest gets it back."""
    by_path: dict[str, Rebuild] = {}
    for rebuild in sorted(work.rebuilds, key=lambda r: (r.entry is not None, r.takes[-1].time), reverse=True):
        if by_path.setdefault(rebuild.file.path, rebuild) is not rebuild:
            work.fail(rebuild.file.path, FileError("a later file has its name; use `restore --to DIR`"))
    return sorted(by_path.values(), key=lambda rebuild: rebuild.file.path)


def _divide_whole_files(
    transaction: Transaction, rebuilds: list[Rebuild], work: RestoreWork
) -> Iterator[Rebuild]:
    """Where only some rows of a whole file go back, the others first become a part of their own."""
    for rebuild in rebuilds:
        file = transaction.state.with_takes(rebuild.file.bare())
        if (whole := rebuild.whole) and rebuild.only is not None and (others := whole.rows - rebuild.only):
            try:
                rest, taken = transaction.writer.split_whole(file, others, keep=True)
            except FileError as error:
                work.fail(file.path, error)
                continue
            takes = tuple(take for take in file.takes if take.id != whole.id)
            transaction.commit([Change(file.bare(), (taken, rest), takes=takes)])
            file = transaction.state.files[file.id]
        chosen = {take.id for take in rebuild.takes}
        yield replace(rebuild, file=file, takes=tuple(take for take in file.takes if take.id in chosen))


def _stage(writer: PartWriter, hold_until: datetime | None, rebuild: Rebuild) -> tuple[Rebuild, Change]:
    """Gives what could be put back, with its change."""
    context, file = writer.context, rebuild.file
    entry = context.source.stat(file.path)
    if entry and not rebuild.entry:
        raise FileError("another file has its name now and is never overwritten; use `restore --to DIR`")
    if rebuild.entry and (entry is None or entry.token != rebuild.entry.token):
        raise ChangedError("changed during the restore; run it again")
    like = entry or (rebuild.whole.attributes if rebuild.whole else {})
    out = context.source.staging_path(file.path, writer.run, context.scratch)
    try:
        with flushing(context, rebuild.takes[0].before.size, out):
            rebuild, layout = write_rebuilt(context, rebuild, out)
            content = content_of(out)
        after = replace(
            rebuild.restored(), content=content, layout=stored_lineage(layout), hold_until=hold_until
        )
        digests, mark = writer.digests(after, out, layout), writer.mark if after.takes else None
        staged = context.source.stage(file.path, out, writer.run, like, remote=context.on_cluster, mark=mark)
    except BaseException:
        out.unlink(missing_ok=True)
        raise
    # Most restores only remove takes, and need not repeat the others.
    restored = tuple(rebuild.returning)
    if after.takes == tuple(take for take in file.takes if take.id not in restored):
        return rebuild, Change(after.bare(), restored=restored, staged=staged, digests=digests)
    return rebuild, Change(after.bare(), staged=staged, takes=after.takes, digests=digests)
