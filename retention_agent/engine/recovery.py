"""After a kill: which of the prepared swaps happened. In doubt, the answer is the one that keeps the copy."""

import time

from retention_agent.catalog.inventory import take_inventory
from retention_agent.catalog.workspace import Workspace
from retention_agent.datasets.base import Dataset
from retention_agent.errors import FileError
from retention_agent.ledger.content import prefixes_of
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.state import LedgerState
from retention_agent.stores.base import MissingError, StoreError

IN_FLIGHT_SECONDS = 5.0
"""A server can still be carrying out a request that the dead process sent."""


def swaps_that_happened(workspace: Workspace, state: LedgerState, run: str) -> tuple[str, ...]:
    source = workspace.source
    if workspace.policy.source.is_s3:
        time.sleep(IN_FLIGHT_SECONDS)
    answers = {change.file.id: source.resolve(change.staged) for change in state.pending if change.staged}
    source.sweep(run)
    answers |= {change.file.id: _was_removed(source, change) for change in state.pending if change.removes}
    if unsure := [change for change in state.pending if answers[change.file.id] is None]:
        answers |= _by_content(workspace, state, unsure)
    return tuple(lineage for lineage, swapped in answers.items() if swapped)


def _was_removed(source: Dataset, change: Change) -> bool:
    """Only the file's own place can tell: one with the same bytes elsewhere may always have been there."""
    path, before = change.file.path, change.added[-1].before
    try:
        return source.stat(path) is None or before not in prefixes_of(source.chunks(path), [before.size])
    except MissingError:
        return True
    except FileError as error:
        raise StoreError(f"an interrupted run can't be recovered: {path}: {error}") from None


def _by_content(workspace: Workspace, state: LedgerState, changes: list[Change]) -> dict[str, bool]:
    inventory = take_inventory(workspace, state)
    if inventory.empty and any(change.staged and change.staged.replaces for change in changes):
        raise StoreError(
            f"the source {workspace.source.url} is empty, so a run can't be recovered. Is it mounted?"
        )
    in_place = {file.path: file for file in inventory.files}
    answers = {}
    for change in changes:
        file = in_place.get(change.file.path)
        if file and file.matched and file.matched.id == change.file.id:
            answers[change.file.id] = file.matched == state.after(change)
        elif file and file.problem and not file.record:
            raise StoreError(f"an interrupted run can't be recovered: {file.path}: {file.problem}")
        else:
            # Its owner has moved or rewritten it. A taking counts as done, and a restore as not.
            answers[change.file.id] = bool(change.added)
    return answers
