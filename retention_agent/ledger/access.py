"""Opening a policy's ledger, checked against what the state folder and the source's marks remember."""

import os
from collections.abc import Sequence
from pathlib import Path

from retention_agent.datasets.base import Dataset
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.identity import (
    adopt_command,
    check_not_renamed,
    check_source,
    existing_journal,
    find_ledger,
)
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.marks import foreign_marks
from retention_agent.ledger.places import archive_places, lies_in, same_place
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.state_folder import StateFolder
from retention_agent.policy.mistakes import PolicyKeyError
from retention_agent.policy.model import Policy
from retention_agent.stores.base import StoreError


def with_ledger_located(policy: Policy, state: Path | str | None) -> Policy:
    """The policy with `ledger` set to the place that has its ledger, even after an edit of `tiers`."""
    folder, places = StateFolder(policy, state), [place.path for place in archive_places(policy)]
    # Once the ledger was found where the policy says, the later tiers need not be asked again.
    if len(places) == 1 or folder.note("searched") == short_digest(places):
        return policy
    place = find_ledger(policy)
    if place and place.path != policy.ledger_place.path:
        return policy.model_copy(update={"ledger": place})
    if place:
        folder.set_note(searched=short_digest(places))
    return policy


class Ledger:
    """Reads the journal, and refuses one that is absent, outdated or another source's."""

    def __init__(self, policy: Policy, source: Dataset, folder: StateFolder) -> None:
        self.policy, self.folder, self._source = policy, folder, source
        self.journal = Journal(policy)

    def check_place(self, *, create: bool) -> None:
        """Check the ledger's folder. Only a first run may create it: later, it means a missing disk."""
        has_run = int(self.folder.note("ledger") or 0) > 0
        if has_run or create:
            self.journal.store.check(create=not has_run)
        if has_run and not self.journal.store.folders():
            raise StoreError(
                f"{self.journal.store.url} is empty, but this policy has run. Is its disk mounted? "
                f"If the archive was removed on purpose, run {adopt_command(self.policy, self.policy.name)}"
            )

    def require_place(self) -> None:
        """Raise `StoreError` if the ledger's folder is missing, lest it pass for an empty archive."""
        self.journal.store.check()

    def read(self, *, repairing: bool = False, any_source: bool = False) -> LedgerState:
        """The ledger's state. Raises `UsageError` if it is another source's, or this one's is elsewhere.

        `any_source` is for reading the archive out, or adopting it, when the source is gone or has moved.
        """
        self.check_place(create=False)
        state = self.journal.load()
        if state.number < int(self.folder.note("ledger") or 0) and not repairing:
            raise StoreError(
                f"the ledger at {self.journal.store.url} is older than when it was last seen. "
                "Is its disk mounted? If manifests were lost, `repair` takes the parts in again"
            )
        if not state.number:
            check_not_renamed(self.policy)
        if not state.number and not repairing:
            self._check_no_ledger_elsewhere()
        if not any_source:
            check_source(self.policy, self.journal, state)
        if not (repairing or any_source):
            source, place = self.policy.source.path, self.policy.ledger_place.path
            self.folder.set_note(ledger=state.number, source=source, place=place)
        return state

    def check_no_earlier_ledger(self, state: LedgerState, keys: Sequence[str]) -> None:
        """Without a ledger, raise `UsageError` if these files' marks show that the policy has had one."""
        source, place = self.policy.source.path, self.policy.ledger_place
        for mark in () if state.number else foreign_marks(self._source, self.policy, state, keys).values():
            nested = lies_in(source, mark.source) != lies_in(mark.source, source)
            if mark.policy != self.policy.name or nested:
                continue
            if place.is_s3 or os.path.exists(place.path) or not same_place(mark.ledger, place.path):
                raise self._missing_ledger_error(mark.ledger)
            # Its disk is absent. A command that only reads names that gap, and no later one makes the folder.
            self.folder.set_note(ledger=1)
            return

    def _check_no_ledger_elsewhere(self) -> None:
        for place in self.folder.used_ledgers().values():
            journal = existing_journal(self.policy, place) if place else None
            # Once all was restored, nothing ties the source to its old ledger.
            if journal is None or (old := journal.load()).unfinished or old.totals().files_thinned:
                raise self._missing_ledger_error(place)

    def _missing_ledger_error(self, place: str | None) -> PolicyKeyError:
        policy = self.policy
        advice = f"Put {place or 'its place'} back among `tiers`, or move its folder `{policy.name}` here."
        if place and same_place(place, policy.ledger_place.path):
            advice = "Is its disk mounted? If manifests were lost, `repair` takes the parts in again."
        return policy.error(
            "tiers",
            f"{policy.ledger_place.path} has no ledger, but `{policy.name}` has run "
            f"on this source before. {advice} If that archive is gone for good, run "
            f"{adopt_command(policy, policy.name)}",
        )
