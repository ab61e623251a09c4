"""Checks that stop a plan altogether: a source that has gone empty, or a policy that does not fit it."""

from retention_agent.catalog.inventory import Inventory
from retention_agent.datasets.base import Dataset
from retention_agent.formats.base import name_digest
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.draft import Draft
from retention_agent.planner.validation import named_columns, unknown_columns
from retention_agent.policy.mistakes import PolicyError
from retention_agent.policy.model import Policy
from retention_agent.stores.base import StoreError


def check_source(policy: Policy, source: Dataset, state: LedgerState, inventory: Inventory) -> None:
    missing = [file for file in inventory.detached if not file.dismissed]
    if inventory.empty and missing and state.hot_bytes != 0:
        raise StoreError(
            f"the source {policy.source.path} is empty, but the ledger knows {len(missing)} "
            "files in it. Is its disk mounted? Nothing was changed, and nothing expires until it is back"
        )
    if policy.deletes and policy.source.old_versions == "keep" and source.old_versions():
        raise policy.error(
            "source.old_versions",
            "the bucket keeps old versions, in which deleted rows would stay; set `old_versions: purge`",
        )


def check_columns(
    policy: Policy, journal: Journal, state: LedgerState, drafts: list[Draft], names: list[str]
) -> None:
    """Raises for a column that the policy names and no file has, unless it archived its last file."""
    if not any(draft.file.rows for draft in drafts):
        return
    taken_whole = any(file.content is None for file in state.files.values())
    taken = {name for file in state.files.values() for take in file.takes for name in take.columns}
    # The ledger knows the keys of JSON Lines by their digests only.
    hints = {column.name for file in state.files.values() if file.layout for column in file.layout.hints}
    taken |= {name for _, name in named_columns(policy) if name_digest(name) in hints}
    mistakes = unknown_columns(policy, [*names, *sorted(taken - set(names))])
    if mistakes and not (taken_whole and _accepted_before(policy, journal)):
        raise PolicyError(mistakes)


def _accepted_before(policy: Policy, journal: Journal) -> bool:
    begun = (manifest for manifest in journal.newest_first() if manifest.phase == "begin")
    return next((m.policy for m in begun if m.operation == "apply"), None) == policy.text
