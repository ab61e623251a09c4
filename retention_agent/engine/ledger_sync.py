"""Keeping the ledger in step with owners' changes: reconciliations, row digests and shared parts."""

import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from retention_agent.catalog.row_digests import digests_are_due
from retention_agent.engine.part_writer import PartWriter, work_folder
from retention_agent.engine.transaction import Transaction, in_batches
from retention_agent.errors import FileError, RefusedError
from retention_agent.ledger.content import content_of
from retention_agent.ledger.lineage import Digests, Lineage, Part, Take
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.marks import FileMark, has_own_mark
from retention_agent.ledger.reserve_file import dump_reserve
from retention_agent.reconcile.reconciliation import Reconciliation
from retention_agent.stores.base import ChangedError


def _store_digests(writer: PartWriter, file: Lineage) -> Digests | None:
    """Store a hot file's row digests. Raises `ChangedError` unless it begins with the lineage's content."""
    context, entry = writer.context, writer.context.source.stat(file.path)
    if entry is None or file.content is None:
        raise ChangedError("it is gone")
    with context.fetch(entry) as path, ExitStack() as stack:
        if entry.size > file.content.size:
            path = shutil.copyfile(path, stack.enter_context(work_folder(context)) / "prefix")
            os.truncate(path, file.content.size)
        if content_of(path) != file.content:
            raise ChangedError("it has changed")
        return writer.digests(file, path, file.layout)


def record_reconciliation(transaction: Transaction, found: Reconciliation) -> None:
    """Commit a reconciliation: all of it, or none if one of its files has changed again."""
    with suppress(FileError):
        transaction.context.tiers.require_thawed(list(found.cold))
    files = [found.state.files[change.file.id] for change in found.changes if change.file.content]
    digests, task = {}, partial(_store_digests, transaction.writer)
    for file, answer in transaction.pool.map("Recording rewritten files", task, files):
        if isinstance(answer, FileError):
            cause = f"{file.path} was rewritten by its owner, and now {answer}"
            raise RefusedError(f"{cause}; run the command again")
        digests[file.id] = answer
    changes = [Change(c.file, takes=c.takes, digests=digests.get(c.file.id)) for c in found.changes]
    if found.reserve is None:
        transaction.commit(changes)
    else:
        transaction.commit(changes, reserve=transaction.put_reserve(dump_reserve([found.reserve])))


def renew_marks(transaction: Transaction, changes: Iterable[Change]) -> None:
    """Mark rewritten files again, as saving loses the mark. Call it after the swaps: it changes tokens."""
    writer, files = transaction.writer, transaction.state.files
    source, policy = writer.context.source, writer.context.policy
    for file in (files[change.file.id] for change in changes if change.file.id in files):
        with suppress(FileError):
            if file.content and file.takes and not has_own_mark(source, policy, writer.seed, file.path):
                source.set_mark(file.path, FileMark.of(policy, writer.seed, file).text)


def renew_digests(transaction: Transaction, lineages: Iterable[str], paths: Mapping[str, str]) -> None:
    """Store the row digests that these lineages lack. `paths` has, by lineage, where renamed files are."""
    policy, known = transaction.context.policy, transaction.state.files
    due = [known[name] for name in lineages if name in known and digests_are_due(policy, known[name])]
    due = [replace(file, path=paths.get(file.id, file.path)) for file in due]
    answers = transaction.pool.map("Taking row digests", partial(_store_digests, transaction.writer), due)
    changes = (
        Change(file.without_takes(), digests=answer)
        for file, answer in answers
        if isinstance(answer, Digests)
    )
    for batch in in_batches(changes):
        transaction.commit(batch)


def _trim_part(writer: PartWriter, thaw: bool, task: tuple[Lineage, Take]) -> Part:
    file, take = task
    if thaw and take.part:
        writer.context.tiers.require_thawed([take.part])
    return writer.trimmed(file, take)


def trim_parts(
    transaction: Transaction, *, thaw: bool = False, also: Collection[str] = ()
) -> dict[str, FileError]:
    """Rewrite the parts that are shared, or whose take is in `also`, with only their take's own rows.

    Returns the failures by path.
    """
    state, failures = transaction.state, {}
    tasks = [(file, take) for file, take, _ in state.archived() if take.shared or take.id in also]
    answers = transaction.pool.map("Trimming parts", partial(_trim_part, transaction.writer, thaw), tasks)
    for batch in in_batches(answers):
        changes = []
        for (file, take), part in batch:
            if isinstance(part, FileError):
                failures[file.path] = part
            else:
                changes.append(Change(file.without_takes(), scrubbed={take.id: part}))
        transaction.commit(changes)
    return failures
