"""Acknowledging that thinned files are gone for good."""

from collections.abc import Sequence
from dataclasses import replace

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.inventory import no_plain_files
from retention_agent.engine.ledger_sync import record
from retention_agent.engine.restore_selection import path_filter
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import UsageError
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.results import DismissResult, Restored
from retention_agent.reconcile.reconciliation import reconcile


def dismiss(transaction: Transaction, catalog: Catalog, patterns: Sequence[str]) -> DismissResult:
    """The caller holds the lock. A file whose rows are found elsewhere in the source is not detached."""
    state = transaction.state
    found = reconcile(catalog, state, no_plain_files)
    orphans = (file for file in found.state.files.values() if file.orphaned)
    detached = [*found.inventory.detached, *orphans]
    chosen = path_filter(transaction.context, patterns, {file.path for file in detached})
    if not (matching := [file for file in detached if chosen(file.path)]):
        raise UsageError(f"no detached file matches {', '.join(patterns)}; `verify` names them")
    files = [file for file in matching if not file.dismissed]
    rows = (sum(len(take.rows) for take in file.archived if take.kind != "cells") for file in files)
    sizes = (sum(take.part.content.size for take in file.takes if take.part) for file in files)
    listing = tuple(
        Restored(file.path, count, (), size) for file, count, size in zip(files, rows, sizes, strict=True)
    )
    result = DismissResult(
        transaction.context.policy.name, transaction.run, "dismissed" if files else "nothing_to_do", listing
    )
    if files:
        transaction.begin()
        record(transaction, found)
        transaction.commit([Change(replace(file.bare(), dismissed=True)) for file in files])
        transaction.tidy()
        transaction.end(status="dismissed")
    return result
