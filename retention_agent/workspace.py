"""Opens and closes all that one command uses for one policy. Only `api` and `commands` see it whole."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from retention_agent.catalog.context import TaskContext
from retention_agent.datasets.opening import open_source
from retention_agent.ledger.access import Ledger, with_ledger_located
from retention_agent.ledger.journal import new_run_id
from retention_agent.ledger.manifest import Operation
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.state_folder import StateFolder
from retention_agent.ledger.tiers import Tiers
from retention_agent.planner.validation import load_policy
from retention_agent.policy.model import Policy
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.progress import Progress, no_progress

if TYPE_CHECKING:
    from retention_agent.catalog.catalog import Catalog
    from retention_agent.engine.recovery import OnDamage
    from retention_agent.engine.transaction import Transaction

Folder = Path | str | None
PolicyLike = Policy | Path | str


class Workspace:
    """A policy's source, ledger, catalog and workers. `status` needs no catalog, so it loads lazily."""

    def __init__(self, policy: Policy, state: Folder = None, progress: Progress = no_progress) -> None:
        self.policy = policy = with_ledger_located(policy, state)
        self.folder = StateFolder(policy, state)
        source = open_source(policy.source)
        self.ledger = Ledger(policy, source, self.folder)
        self.pool = Pool(policy.limits, progress)
        on_cluster = bool(policy.limits.scheduler)
        self.context = TaskContext(policy, source, Tiers(policy), self.folder.new_scratch(), on_cluster)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not KeyboardInterrupt:
            self.pool.stop_workers()
        shutil.rmtree(self.context.local_scratch, ignore_errors=True)

    @cached_property
    def catalog(self) -> Catalog:
        from retention_agent.catalog.catalog import Catalog

        return Catalog(self.context, self.pool, self.ledger)

    def locked(self, on_damage: OnDamage = "stop") -> AbstractContextManager[LedgerState]:
        """Hold the policy's lock, and give the ledger's state with no run left unfinished."""
        from retention_agent.engine.recovery import locked

        return locked(self.context, self.pool, self.catalog, self.ledger, on_damage)

    def new_transaction(self, state: LedgerState, operation: Operation, run: str) -> Transaction:
        from retention_agent.engine.transaction import Transaction

        return Transaction(self.context, self.pool, self.ledger, state, run, operation)

    @contextmanager
    def transaction(
        self, operation: Operation, on_damage: OnDamage = "stop", dry_run: bool = False
    ) -> Iterator[Transaction]:
        """Hold the policy's lock, and give a transaction that has not begun. A dry run takes no lock."""
        repairing = on_damage == "repair"
        with (
            nullcontext(self.ledger.read(repairing=repairing)) if dry_run else self.locked(on_damage) as state
        ):
            yield self.new_transaction(state, operation, new_run_id())


def open_workspace(policy: PolicyLike, state: Folder = None, progress: Progress = no_progress) -> Workspace:
    return Workspace(policy if isinstance(policy, Policy) else load_policy(policy), state, progress)
