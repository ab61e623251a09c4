"""After a kill: which of the prepared swaps happened."""

import time

from retention_agent.catalog.inventory import take_inventory
from retention_agent.catalog.workspace import Workspace
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.state import State
from retention_agent.stores.base import StoreError

IN_FLIGHT_SECONDS = 5.0
"""A server can still be carrying out a request that the dead process sent."""


def swaps_that_happened(workspace: Workspace, state: State, run: str) -> tuple[str, ...]:
    source = workspace.source
    if workspace.policy.source.is_s3:
        time.sleep(IN_FLIGHT_SECONDS)
    answers = {change.file.id: change.staged and source.settle(change.staged) for change in state.pending}
    source.sweep(run)
    unsure = [change for change in state.pending if answers[change.file.id] is None]
    if unsure:
        inventory = take_inventory(workspace, state)
        if inventory.empty and any(change.staged and change.staged.replaces for change in unsure):
            raise StoreError(
                f"the source {source.url} is empty, so run {run} can't be recovered. Is it mounted?"
            )
        found = {file.matched.id: file.matched for file in inventory.files if file.matched}
        blocked = {file.path: file.problem for file in inventory.files if file.problem and not file.record}
        for change in unsure:
            if change.file.id in found:
                answers[change.file.id] = found[change.file.id] == state.after(change)
            elif change.file.path in blocked:
                raise StoreError(
                    f"run {run} can't be recovered: {change.file.path}: {blocked[change.file.path]}"
                )
            else:
                answers[change.file.id] = _keeps_the_copy(change)
    return tuple(lineage for lineage, swapped in answers.items() if swapped)


def _keeps_the_copy(change: Change) -> bool:
    """The file is gone or its owner has rewritten it: a taking counts as done, and a restore as not."""
    return bool(change.added)
