"""Putting forgotten data back in the source."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.inventory import no_plain_files, stored_layout
from retention_agent.engine.delete_parts import undeleted_note
from retention_agent.engine.ledger_sync import record_reconciliation, trim_parts
from retention_agent.engine.part_writer import PartWriter
from retention_agent.engine.rebuild import Rebuild, write_rebuilt
from retention_agent.engine.restore_selection import (
    RestoreRequest,
    RestoreWork,
    dismissed_gap,
    final_result,
    restored_summary,
    select_rebuilds,
)
from retention_agent.engine.staging import flush_while_writing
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
    """Put archived data back into the source. Unless it is a dry run, the caller holds the lock."""
    context, state, journal = transaction.context, transaction.state, transaction.ledger.journal
    found = reconcile(catalog, state, no_plain_files)
    work = select_rebuilds(context, transaction.pool, journal, found.state, found.inventory, request)
    work.skips += [Skip(r.file.path, DETACHED, failed=True) for r in work.detached if not r.file.dismissed]
    work.gaps += [dismissed_gap(rebuild) for rebuild in work.detached if rebuild.file.dismissed]
    work.thawing |= bool(found.cold)
    result = RestoreResult(context.policy.name, transaction.run, "restored", hold_until=request.hold_until)
    if request.dry_run:
        return final_result(
            replace(result, status="planned"), work, list(map(restored_summary, work.rebuilds))
        )
    held = [r.file for r in work.untouched if r.file.hold_until and request.replace_hold and not request.run]
    if not (work.rebuilds or held or found.digest):
        return final_result(result, work, [])
    transaction.begin()
    record_reconciliation(transaction, found)
    # Renames and appended rows are recorded first, so that recovery knows the file as it was.
    moved = [
        r.file
        for r in work.rebuilds
        if r.entry and r.file.without_takes() != state.files[r.file.id].without_takes()
    ]
    changes = [*moved, *(replace(file, hold_until=request.hold_until) for file in held)]
    transaction.commit([Change(file.without_takes()) for file in changes])
    files, grown = _restore_files(transaction, work, request)
    trim_parts(transaction)
    if not work.thawing:
        # A new pack is cold, and the files that wait would have to thaw all over again.
        repack(transaction, state.released)
    transaction.clean_up()
    if held and not files:
        reason = f"nothing is archived; the hold on {len(held)} restored files was changed"
        result = replace(result, reason=reason)
    result = final_result(
        replace(result, notes=(*undeleted_note(state), *_old_partition_notes(work))), work, files
    )
    transaction.end(restore=result, hot_bytes=None if state.hot_bytes is None else state.hot_bytes + grown)
    return result


def _old_partition_notes(work: RestoreWork) -> Iterator[str]:
    if paths := [r.file.path for r in work.rebuilds if r.file.orphaned and r.file.absent]:
        yield (
            f"The rows of {len(paths):,} files, such as {paths[0]}, fit none of today's partitions and are "
            "back under their old names. Partition them again, or readers may refuse the mixed folders."
        )


def _restore_files(
    transaction: Transaction, work: RestoreWork, request: RestoreRequest
) -> tuple[list[Restored], int]:
    """Rebuild and swap the files. Returns those restored, and the bytes by which the source grew."""
    task = partial(_stage_rebuilt, transaction.writer, request.hold_until)
    rebuilds = list(_split_whole_files(transaction, _newest_per_path(work), work))

    def prepared() -> Iterator[tuple[Rebuild, Change]]:
        for rebuild, answer in transaction.pool.map("Restoring", task, rebuilds):
            if isinstance(answer, FileError):
                work.fail(rebuild.file.path, answer)
            else:
                if whole := answer[0].unread_whole_file:
                    transaction.commit([Change.restating(whole)])
                yield answer

    files, grown = [], 0
    for rebuild, _, outcome in transaction.swap(prepared()):
        if isinstance(outcome, FileError):
            work.fail(rebuild.file.path, outcome)
        elif outcome:
            work.note_unread(rebuild)
            files.append(restored_summary(rebuild, outcome.size))
            grown += outcome.size - (rebuild.entry.size if rebuild.entry else 0)
    return files, grown


def _newest_per_path(work: RestoreWork) -> list[Rebuild]:
    """One rebuild for each path. Of several files archived under one path, the older ones fail."""
    by_path: dict[str, Rebuild] = {}
    for rebuild in work.by_claim_on_path():
        if by_path.setdefault(rebuild.file.path, rebuild) is not rebuild:
            work.fail(rebuild.file.path, FileError("a later file has its name; use `restore --to DIR`"))
    return sorted(by_path.values(), key=lambda rebuild: rebuild.file.path)


def _split_whole_files(
    transaction: Transaction, rebuilds: list[Rebuild], work: RestoreWork
) -> Iterator[Rebuild]:
    """Yield the rebuilds. Where only some rows of a whole file go back, first split the others off."""
    for rebuild in rebuilds:
        file = transaction.state.with_takes(rebuild.file.without_takes())
        if (whole := rebuild.whole) and rebuild.only is not None and (others := whole.rows - rebuild.only):
            try:
                rest, taken = transaction.writer.split_whole(file, others, keep=True)
            except FileError as error:
                work.fail(file.path, error)
                continue
            takes = tuple(take for take in file.takes if take.id != whole.id)
            transaction.commit([Change(file.without_takes(), (taken, rest), takes=takes)])
            file = transaction.state.files[file.id]
        chosen = {take.id for take in rebuild.takes}
        yield replace(rebuild, file=file, takes=tuple(take for take in file.takes if take.id in chosen))


def _stage_rebuilt(
    writer: PartWriter, hold_until: datetime | None, rebuild: Rebuild
) -> tuple[Rebuild, Change]:
    """Rebuild one file and stage it. Returns what could be put back, with its change."""
    context, file = writer.context, rebuild.file
    entry = context.source.stat(file.path)
    if entry and not rebuild.entry:
        raise FileError("another file has its name now and is never overwritten; use `restore --to DIR`")
    if rebuild.entry and (entry is None or entry.token != rebuild.entry.token):
        raise ChangedError("changed during the restore; run it again")
    attributes_from = entry or (rebuild.whole.attributes if rebuild.whole else {})
    out = context.source.staging_path(file.path, writer.run, context.scratch)
    try:
        with flush_while_writing(context, rebuild.takes[0].before.size, out):
            rebuild, layout = write_rebuilt(context, rebuild, out)
            after = rebuild.restored()
            mark = writer.mark(after, out, layout)
            content = content_of(out)
        after = replace(after, content=content, layout=stored_layout(layout), hold_until=hold_until)
        digests = writer.digests(after, out, layout)
        staged = context.source.stage(
            file.path, out, writer.run, attributes_from, remote=context.on_cluster, mark=mark
        )
    except BaseException:
        out.unlink(missing_ok=True)
        raise
    # Most restores only remove takes, and need not repeat the others.
    restored = tuple(rebuild.restored_takes)
    if after.takes == tuple(take for take in file.takes if take.id not in restored):
        return rebuild, Change(after.without_takes(), restored=restored, staged=staged, digests=digests)
    return rebuild, Change(after.without_takes(), staged=staged, takes=after.takes, digests=digests)
