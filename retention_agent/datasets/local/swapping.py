"""Replaces and deletes a user's file while other programs may open it at any instant.

A lease proves that nobody has the file open for writing, and holds newcomers up in `open`. The
original is moved aside, never overwritten, so it can go back if a writer or a rename came between.
"""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from retention_agent.datasets.local.staging_dir import Aside, Look, Note
from retention_agent.datasets.precautions import checksum_key, require_quiet
from retention_agent.errors import FileError
from retention_agent.stores.base import ChangedError, Entry, OutcomeUnknownError
from retention_agent.stores.layout import CHANGED
from retention_agent.stores.local import syscalls
from retention_agent.stores.local.listing import entry_of, problem_of
from retention_agent.stores.local.syscalls import Name
from retention_agent.stores.problems import FileProblemError

WRITING = "open for writing"
LIVELY_NS = 10**9
GRACE_S = 0.05


@contextmanager
def unchanged(visible: Name, entry: Entry) -> Iterator[int]:
    """Open a file that must still be as it was seen."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(visible.open())
        except FileNotFoundError:
            raise ChangedError("deleted or renamed by its owner since it was read") from None
        _require_same(file, entry)
        yield file


def replace(aside: Aside, visible: Name, entry: Entry) -> Entry:
    with unchanged(visible, entry) as old, aside.content.open() as new:
        syscalls.take_lease(new)
        leased = _shut_out_writers(aside, old, entry)
        before = Look.of(old)
        _remove_checksum(visible)
        if not syscalls.renameat2(aside.content, visible, syscalls.EXCHANGE):
            require_quiet(entry.mtime_ns, "this filesystem can't exchange two files in one step")
            with _outcome_unknown(entry.key, unless=(errno.EPERM, errno.EOPNOTSUPP)):
                aside.exchange_by_link(aside.content, visible)
        with _outcome_unknown(entry.key):
            swapped = entry_of(entry.key, os.fstat(new))
            if stays := _undisturbed(aside, old, before, leased):
                # Without a lease, time is the only witness: the sweep looks at the original again.
                if leased:
                    aside.drop_displaced()
            elif (shown := visible.status()) and os.path.samestat(shown, os.fstat(new)):
                aside.exchange(aside.content, visible)
                _sync_and_wait(aside, lively=True)
    if stays:
        return swapped
    with _outcome_unknown(entry.key):
        if aside.settle():
            return swapped
    raise ChangedError(CHANGED)


def put_back(aside: Aside, visible: Name, key: str) -> Entry:
    with aside.content.open() as new:
        syscalls.take_lease(new)
        if visible.status() is None:
            _remove_checksum(visible)
        syscalls.rename_unless_taken(aside.content, visible)
        with _outcome_unknown(key):
            os.fsync(visible.folder)
            aside.remove()
            return entry_of(key, os.fstat(new))


def delete(aside: Aside, visible: Name, entry: Entry) -> None:
    with ExitStack() as stack:
        with ExitStack() as untouched:
            untouched.callback(aside.remove)
            old = stack.enter_context(unchanged(visible, entry))
            before = Look.of(old)
            aside.write_note(Note(visible.name, before, None), first=True)
            leased = _shut_out_writers(aside, old, entry)
            _remove_checksum(visible)
            visible.rename(aside.content)
            untouched.pop_all()
        with _outcome_unknown(entry.key):
            if _undisturbed(aside, old, before, leased):
                if leased:
                    aside.drop_displaced()
                return
            with suppress(FileExistsError):
                syscalls.rename_unless_taken(aside.content, visible)
                os.fsync(visible.folder)
    with _outcome_unknown(entry.key):
        # If a second writer made the file anew, the first one's lines join it and the rest goes.
        aside.settle()
        gone = aside.content.status() is not None
        aside.remove()
    if not gone:
        raise ChangedError(CHANGED)


def _require_same(file: int, entry: Entry) -> None:
    status = os.fstat(file)
    if entry_of(entry.key, status) != entry:
        raise ChangedError(CHANGED)
    if problem := problem_of(status.st_mode, status.st_nlink):
        raise FileProblemError(problem)


def _shut_out_writers(aside: Aside, file: int, entry: Entry) -> bool:
    leased = aside.lease(file)
    if leased is False:
        raise ChangedError(WRITING)
    if leased is None:
        require_quiet(entry.mtime_ns, "the agent can take no lease on it to rule out a writer")
    _require_same(file, entry)
    return bool(leased)


def _undisturbed(aside: Aside, old: int, before: Look, leased: bool) -> bool:
    """Whether the file that was displaced is the one that was checked, and no writer wants it."""
    if leased and syscalls.writer_waits(old):
        return False
    _sync_and_wait(aside, lively=abs(time.time_ns() - before.mtime_ns) < LIVELY_NS)
    return before.fits(aside.content.status()) and not (leased and syscalls.writer_waits(old))


def _sync_and_wait(aside: Aside, *, lively: bool) -> None:
    os.fsync(aside.home.folder)
    if lively:
        # A writer that looked the name up just before the rename may not have met the lease yet.
        time.sleep(GRACE_S)


def _remove_checksum(visible: Name) -> None:
    try:
        visible.beside(checksum_key(visible.name)).unlink()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
            raise
    else:
        os.fsync(visible.folder)


@contextmanager
def _outcome_unknown(key: str, unless: tuple[int, ...] = ()) -> Iterator[None]:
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
