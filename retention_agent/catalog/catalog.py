"""What is known of a source's files, kept up to date from one command to the next."""

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow.compute as pc

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.database import CatalogFile
from retention_agent.catalog.file_record import FileRecord, inspect_file
from retention_agent.catalog.indexing import Index, Inspection, index_files
from retention_agent.catalog.inventory import Inventory, PlainFileFilter, build_inventory
from retention_agent.catalog.listing import list_source
from retention_agent.errors import FileError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.state import LedgerState
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import Entry


class Catalog:
    def __init__(self, context: TaskContext, pool: Pool, ledger: Ledger) -> None:
        self.context, self.progress, self.folder = context, pool.progress, ledger.folder
        self._pool, self._ledger = pool, ledger
        self._file = CatalogFile(self.folder.catalog, context.policy, context.local_scratch)

    def refresh(self, state: LedgerState, *, repairing: bool = False) -> Index:
        """List the source, open the files that are new or changed, and store their records.

        Unless `repairing`, raises `UsageError` if the files' marks show that the ledger has gone missing.
        """
        context = self.context
        self.progress("Listing files", 0, 0)
        own = (self.folder.root, context.policy.file.absolute())
        listing, outdated = self._file.join(list_source(context.source, context.policy, own))
        context.cache_downloads_if_small(pc.sum(listing["size"]).as_py() or 0)
        inspected: list[Entry] = []

        def inspect(tasks: list[Inspection]) -> Iterator[tuple[Inspection, FileRecord | FileError]]:
            if not repairing:
                self._ledger.check_no_earlier_ledger(state, [entry.key for entry, _ in tasks])
            inspected.extend(entry for entry, _ in tasks)
            return self._pool.map("Indexing", partial(inspect_file, context, state.number, state.seed), tasks)

        index = index_files(listing, state, inspect)
        if index.opened or outdated or not self._file.path.exists():
            self._file.update({e: index.opened[e.key] for e in inspected if e.key in index.opened}, listing)
        return index

    def inventory(
        self, state: LedgerState, wanted: PlainFileFilter = lambda plain: True, *, repairing: bool = False
    ) -> Inventory:
        """Refresh the catalog, and match the source's files with the ledger's lineages."""
        index = self.refresh(state, repairing=repairing)
        return build_inventory(index, state, wanted, self.context.policy.source.is_s3)

    def update(self, records: Mapping[Entry, FileRecord | None]) -> None:
        """Replace these files' records. None drops one."""
        self._file.update(records)

    def forget(self) -> None:
        """Drop every record, since its statistics may hold the values of deleted rows."""
        self._file.delete()
