"""Replaces and deletes a user's file while other programs may open it at any instant.

A lease proves that nobody has the file open for writing, and holds newcomers up in `open`. The
original is moved aside, never overwritten, so it can go back if a writer or a rename came between.
"""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from retention_agent.datasets.base import checksum_key, require_idle
from retention_agent.datasets.local.staging_dir import FileState, StagingDir, SwapRecord
from retention_agent.errors import FileError
from retention_agent.stores.base import ChangedError, Entry, OutcomeUnknownError, on_failure
from retention_agent.stores.layout import CHANGED_BY_OWNER
from retention_agent.stores.local import syscalls
from retention_agent.stores.local.listing import entry_of, problem_of
from retention_agent.stores.local.syscalls import PathAt
from retention_agent.stores.problems import FileProblemError

OPEN_FOR_WRITING = "open for writing"
RECENT_WRITE_NS = 10**9
GRACE_S = 0.05


@contextmanager
def open_unchanged(visible: PathAt, entry: Entry) -> Iterator[int]:
    """Open a file, or raise `ChangedError` if it no longer matches the entry."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(visible.open())
        except FileNotFoundError:
            raise ChangedError("deleted or renamed by its owner since it was read") from None
        _require_same(file, entry)
        yield file


def replace(staging: StagingDir, visible: PathAt, entry: Entry) -> Entry:
    """Exchange the visible file with the staged content, and undo that if a writer came between."""
    with open_unchanged(visible, entry) as old, staging.content.open() as new:
        syscalls.take_lease(new)
        leased = _exclude_writers(staging, old, entry)
        before = FileState.of(old)
        _remove_checksum(visible)
        if not syscalls.renameat2(staging.content, visible, syscalls.EXCHANGE):
            require_idle(entry.mtime_ns, "this filesystem can't exchange two files in one step")
            with _outcome_unknown(entry.key, unless=(errno.EPERM, errno.EOPNOTSUPP)):
                staging.exchange_by_link(staging.content, visible)
        with _outcome_unknown(entry.key):
            swapped = entry_of(entry.key, os.fstat(new))
            if committed := _displaced_cleanly(staging, old, before, leased):
                # Without a lease a writer can't be ruled out, so the sweep checks the original again.
                if leased:
                    staging.drop_displaced()
            elif (visible_status := visible.status()) and os.path.samestat(visible_status, os.fstat(new)):
                staging.exchange(staging.content, visible)
                _sync_and_wait(staging, recently_written=True)
    if committed:
        return swapped
    with _outcome_unknown(entry.key):
        if staging.recover():
            return swapped
    raise ChangedError(CHANGED_BY_OWNER)


def create(staging: StagingDir, visible: PathAt, key: str) -> Entry:
    """Give the staged content a name that must be free."""
    with staging.content.open() as new:
        syscalls.take_lease(new)
        if visible.status() is None:
            _remove_checksum(visible)
        syscalls.rename_no_replace(staging.content, visible)
        with _outcome_unknown(key):
            os.fsync(visible.folder)
            staging.remove()
            return entry_of(key, os.fstat(new))


def delete(staging: StagingDir, visible: PathAt, entry: Entry) -> None:
    """Move the visible file into the staging folder, and undo that if a writer came between."""
    with ExitStack() as stack:
        with on_failure(staging.remove):
            old = stack.enter_context(open_unchanged(visible, entry))
            before = FileState.of(old)
            staging.write_record(SwapRecord(visible.name, before, None), first=True)
            leased = _exclude_writers(staging, old, entry)
            _remove_checksum(visible)
            visible.rename(staging.content)
        with _outcome_unknown(entry.key):
            if _displaced_cleanly(staging, old, before, leased):
                if leased:
                    staging.drop_displaced()
                return
            with suppress(FileExistsError):
                syscalls.rename_no_replace(staging.content, visible)
                os.fsync(visible.folder)
    with _outcome_unknown(entry.key):
        # If a second writer made the file anew, the first one's lines join it and the rest goes.
        staging.recover()
        gone = staging.content.status() is not None
        staging.remove()
    if not gone:
        raise ChangedError(CHANGED_BY_OWNER)


def _require_same(file: int, entry: Entry) -> None:
    status = os.fstat(file)
    if entry_of(entry.key, status) != entry:
        raise ChangedError(CHANGED_BY_OWNER)
    if problem := problem_of(status.st_mode, status.st_nlink):
        raise FileProblemError(problem)


def _exclude_writers(staging: StagingDir, file: int, entry: Entry) -> bool:
    """Take a lease, or where there are none require an idle file. Returns whether a lease is held."""
    leased = staging.lease(file)
    if leased is False:
        raise ChangedError(OPEN_FOR_WRITING)
    if leased is None:
        require_idle(entry.mtime_ns, "the agent can take no lease on it to rule out a writer")
    _require_same(file, entry)
    return bool(leased)


def _displaced_cleanly(staging: StagingDir, old: int, before: FileState, leased: bool) -> bool:
    """Whether the file that was displaced is the one that was checked, and no writer wants it."""
    if leased and syscalls.writer_is_waiting(old):
        return False
    _sync_and_wait(staging, recently_written=abs(time.time_ns() - before.mtime_ns) < RECENT_WRITE_NS)
    return before.matches(staging.content.status()) and not (leased and syscalls.writer_is_waiting(old))


def _sync_and_wait(staging: StagingDir, *, recently_written: bool) -> None:
    os.fsync(staging.path.folder)
    if recently_written:
        # A writer that looked the name up just before the rename may not have met the lease yet.
        time.sleep(GRACE_S)


def _remove_checksum(visible: PathAt) -> None:
    try:
        visible.sibling(checksum_key(visible.name)).unlink()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
            raise
    else:
        os.fsync(visible.folder)


@contextmanager
def _outcome_unknown(key: str, unless: tuple[int, ...] = ()) -> Iterator[None]:
    """Raise an `OSError` as `OutcomeUnknownError`. A code in `unless` means that nothing happened."""
    try:
        yield
    except OSError as error:
        if error.errno in unless:
            raise FileError(
                "its filesystem can neither exchange nor link files, so no swap is safe"
            ) from error
        raise OutcomeUnknownError(
            f"{key}: {error.strerror} while it was being swapped; check the disk, then run again"
        ) from error
