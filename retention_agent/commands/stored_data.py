"""A policy's data as it is now: its files, where their rows can be read, and what is missing."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from retention_agent.catalog.partitions import partitions_of
from retention_agent.catalog.row_sources import RowSource
from retention_agent.engine.restore import DETACHED
from retention_agent.engine.restore_selection import RestoreRequest, dismissed_gap, select_rebuilds
from retention_agent.formats.registry import format_name
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.marks import read_marks
from retention_agent.ledger.results import LEDGER, Skip
from retention_agent.policy.model import Policy
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.rules.search import is_table
from retention_agent.stores.base import StoreError
from retention_agent.workspace import Workspace

TIME = pa.timestamp("us", "UTC")
FILES = pa.schema(
    {
        "path": pa.string(),
        "format": pa.string(),
        "state": pa.string(),
        "bytes": pa.int64(),
        "rows": pa.int64(),
        "archived_bytes": pa.int64(),
        "archived_rows": pa.int64(),
        "deleted_rows": pa.int64(),
        "columns_forgotten": pa.list_(pa.string()),
        "modified": TIME,
        "hold_until": TIME,
        "problem": pa.string(),
    }
)


def ledger_gaps(policy: Policy) -> list[Skip]:
    """A gap if the ledger's folder is absent, so that an unmounted disk can't pass for an empty archive."""
    try:
        # A new journal, because a store that has been checked requires its folder from then on.
        Journal(policy).store.check()
    except StoreError:
        cause = "the ledger's folder is not there: the policy has never run, or its disk is not mounted"
        return [Skip(policy.ledger_place.path, cause, failed=True)]
    return []


class StoredData:
    """The ledger reconciled with the source, as `explain` and `query` read it."""

    def __init__(self, workspace: Workspace) -> None:
        self._context = workspace.context
        reconciled = reconcile(workspace.catalog, workspace.ledger.read())
        self.state, self.inventory = reconciled.state, reconciled.inventory
        self.hot = {file.lineage.id: file for file in self.inventory.files}
        self.lineages = self.state.files | {name: file.lineage for name, file in self.hot.items()}
        self._restorable = select_rebuilds(
            workspace.context,
            workspace.pool,
            workspace.ledger.journal,
            self.state,
            self.inventory,
            RestoreRequest(),
        )
        # All paths at once, so that a partition has one type.
        self._partitions = partitions_of(file.path for file in self.lineages.values())

    def row_source(self, file: Lineage, take: Take | None = None) -> RowSource:
        """The rows of `take`, or else those of the hot file."""
        partitions = self._partitions[file.path.rpartition("/")[0]]
        return RowSource(file, take or replace(self.hot[file.id], partitions=partitions), partitions)

    def hot_sources(self) -> list[RowSource]:
        return [self.row_source(file.lineage) for file in self.inventory.files if file.survey]

    def archived_sources(self) -> list[RowSource]:
        return [
            self.row_source(rebuild.file, take)
            for rebuild in self._restorable.rebuilds
            for take in rebuild.takes
            if take.kind != "cells" and is_table(rebuild.file) and take.before.size
        ]

    def hot_gaps(self) -> Iterator[Skip]:
        for file in self.inventory.files:
            if cause := file.unread_reason:
                yield Skip(file.path, cause, failed=True)

    def ledger_gaps(self) -> Iterator[Skip]:
        """Why the ledger may not know all that was taken."""
        source, policy = self._context.source, self._context.policy
        if not self.state.number and any(read_marks(source, policy, [f.path for f in self.inventory.files])):
            yield from ledger_gaps(policy)
        yield from (gap for gap in self._restorable.gaps if gap.path == LEDGER)

    def archive_gaps(self) -> Iterator[Skip]:
        """The archived data that can't be read. What the policy deleted is listed, but not as failed."""
        tables = {file.path for file in self.lineages.values() if is_table(file)} | {LEDGER}
        yield from (gap for gap in (*self._restorable.gaps, *self._restorable.skips) if gap.path in tables)
        for rebuild in self._restorable.detached:
            left_out = Skip(rebuild.file.path, f"its archived data is left out: {DETACHED}", failed=True)
            yield dismissed_gap(rebuild) if rebuild.file.dismissed else left_out

    def file_records(self) -> Iterator[dict[str, object]]:
        for file in sorted(self.lineages.values(), key=lambda file: file.path):
            hot = self.hot.get(file.id)
            if hot:
                state = "thinned" if file.takes else "intact"
            elif not file.takes:
                continue
            elif file.dismissed and file.archived:
                state = "dismissed"
            else:
                state = "detached" if file.content else "archived" if file.archived else "deleted"
            yield {
                "path": file.path,
                "format": file.layout.format if file.layout else format_name(file.path),
                "state": state,
                "bytes": hot.entry.size if hot else 0,
                "rows": (hot.rows if hot.survey else None) if hot else 0,
                "archived_bytes": sum(take.part.content.size for take in file.takes if take.part),
                "archived_rows": sum(len(take.rows) for take in file.archived if take.kind != "cells"),
                "deleted_rows": len(file.deleted),
                "columns_forgotten": list(dict.fromkeys(n for take in file.takes for n in take.columns)),
                "modified": datetime.fromtimestamp(file.mtime_ns / 1e9, UTC),
                "hold_until": file.hold_until,
                "problem": hot and hot.error,
            }
