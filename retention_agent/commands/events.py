"""The ledger as an auditor reads it: one row for each thing that happened to a file's data."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from retention_agent.commands.stored_data import TIME
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.lineage import Lineage, Part, Take
from retention_agent.ledger.manifest import Manifest
from retention_agent.ledger.state import LedgerState

EVENTS = pa.schema(
    {
        "time": TIME,
        "run": pa.string(),
        "user": pa.string(),
        "action": pa.string(),
        "file": pa.string(),
        "kind": pa.string(),
        "step": pa.string(),
        "rows": pa.int64(),
        "columns": pa.list_(pa.string()),
        "bytes": pa.int64(),
        "tier": pa.string(),
        "storage_class": pa.string(),
        "part": pa.string(),
        "taken_in": pa.string(),
        "policy_text": pa.string(),
    }
)
_KINDS = {"rows": "rows", "cells": "columns", "file": "file"}


def _actions(state: LedgerState, commit: Manifest) -> Iterator[tuple[str, Lineage, Take, Part | None]]:
    """Each action that a manifest records, with its file, take and part. `state` is the one before it."""
    for change in state.swapped(commit):
        earlier, remaining = (
            state.files.get(change.file.id),
            {take.id: take for take in state.after(change).takes},
        )
        for take in earlier.takes if earlier and commit.operation == "restore" else ():
            rows = take.rows - remaining[take.id].rows if take.id in remaining else take.rows
            if rows or take.id not in remaining:
                restored = replace(take, steps={step: ids & rows for step, ids in take.steps.items()})
                yield "restored", change.file, restored, take.part
        for take in change.added:
            yield "archived" if take.part else "deleted", change.file, take, take.part
    for change in commit.changes if (commit.operation, commit.phase) == ("erase", "commit") else ():
        yield from (("deleted", change.file, take, None) for take in change.added if not take.part)
    expired = set(commit.expired)
    for file, take, part in state.archived() if commit.moved or expired else ():
        if take.id in expired:
            yield "expired", file, take, part
        elif take.id in commit.moved:
            yield "moved", file, take, commit.moved[take.id]


def events(journal: Journal) -> Iterator[dict[str, object]]:
    state = LedgerState()
    for manifest in journal.manifests():
        # A later command may record what a killed run did. The event still belongs to that run.
        begin = state.unfinished or manifest
        for action, file, take, part in _actions(state, manifest):
            counts = {step: len(rows) for step, rows in take.steps.items()}
            for step, count in counts.items():
                yield {
                    "time": manifest.time,
                    "run": begin.run,
                    "user": begin.user,
                    "action": action,
                    "file": file.path,
                    "kind": _KINDS[take.kind],
                    "step": step,
                    "rows": None if take.kind == "cells" else count,
                    "columns": take.columns or None,
                    "bytes": round(take.freed * count / sum(counts.values())) if count else take.freed,
                    "tier": part and part.tier,
                    "storage_class": part and part.storage_class,
                    "part": part and part.key,
                    "taken_in": take.run,
                    "policy_text": begin.policy,
                }
        state.apply_manifest(manifest)
