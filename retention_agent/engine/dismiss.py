"""Acknowledging that thinned files are gone for good."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.inventory import no_plain_files
from retention_agent.engine.ledger_sync import record_reconciliation
from retention_agent.engine.restore_selection import path_filter
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import UsageError
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.results import DismissResult, Restored
from retention_agent.reconcile.reconciliation import reconcile


def dismiss(transaction: Transaction, catalog: Catalog, patterns: Sequence[str]) -> DismissResult:
    """Mark the detached files that match as dismissed. The caller holds the lock."""
    state = transaction.state
    found = reconcile(catalog, state, no_plain_files)
    orphans = (file for file in found.state.files.values() if file.orphaned)
    detached = [*found.inventory.detached, *orphans]
    chosen = path_filter(transaction.context, patterns, {file.path for file in detached})
    if not (matching := [file for file in detached if chosen(file.path)]):
        raise UsageError(f"no detached file matches {', '.join(patterns)}; `verify` names them")
    files = [file for file in matching if not file.dismissed]
    status: Literal["dismissed", "nothing_to_do"] = "dismissed" if files else "nothing_to_do"
    if files:
        transaction.begin()
        record_reconciliation(transaction, found)
        transaction.commit([Change(replace(file.without_takes(), dismissed=True)) for file in files])
        transaction.clean_up()
        transaction.end(status="dismissed")
    return DismissResult(
        transaction.context.policy.name, transaction.run, status, tuple(map(_summary, files))
    )


def _summary(file: Lineage) -> Restored:
    rows = sum(len(take.rows) for take in file.archived if take.kind != "cells")
    return Restored(file.path, rows, (), sum(take.part.content.size for take in file.takes if take.part))
