"""Searching every place that the agent can reach for the rows that meet a condition."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import part_layout
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import RowIds, with_partitions
from retention_agent.catalog.inventory import Inventory
from retention_agent.catalog.partitions import partitions_of
from retention_agent.catalog.paths import is_selected
from retention_agent.datasets.base import OldVersions, Version
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError
from retention_agent.formats.registry import format_name, get_format
from retention_agent.ledger.health import unlisted_parts
from retention_agent.ledger.results import RowCounts, Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import kind_in_name
from retention_agent.policy.globs import is_protected
from retention_agent.rules.evaluation import PROTECT, Conditions, scan_batches
from retention_agent.rules.search import LineageMatches, is_table, search_lineages, search_reserve
from retention_agent.rules.where import WHERE
from retention_agent.stores.base import ColdError


@dataclass
class Occurrences:
    files: list[LineageMatches] = field(default_factory=list)
    reserve: dict[str, BitMap] = field(default_factory=dict)
    versions: dict[Version, tuple[int, bool]] = field(default_factory=dict)
    """The old versions of source objects that have matches: how many, and whether any is protected."""
    leftovers: dict[str, int] = field(default_factory=dict)
    """By key, the matches in files of the tiers that no take needs."""
    unsearched: list[Skip] = field(default_factory=list)
    thawing: bool = False

    @property
    def counts(self) -> RowCounts:
        """The number of matches in each place. Rows in old versions of source objects count as hot."""
        hot = sum(len(one.hot) for one in self.files) + sum(rows for rows, _ in self.versions.values())
        archive = sum(len(one.archived) + len(one.cells) for one in self.files) + sum(self.leftovers.values())
        return RowCounts(hot, archive, sum(map(len, self.reserve.values())))

    @property
    def protected(self) -> list[Skip]:
        cause = "{:,} matching rows are kept by `protect`; lift that to erase them"
        return [Skip(m.file.path, cause.format(len(m.protected)), True) for m in self.files if m.protected]

    def fail(self, path: str, error: FileError) -> None:
        self.thawing |= isinstance(error, ColdError)
        self.unsearched.append(Skip(path, f"not searched: {error}", failed=True))


def find_occurrences(
    transaction: Transaction,
    state: LedgerState,
    inventory: Inventory,
    reserve: pa.Table,
    conditions: Conditions,
    *,
    thaw: bool,
) -> Occurrences:
    """Search the hot files, the parts, the reserve, old object versions and leftover files of the tiers."""
    context, pool = transaction.context, transaction.pool
    occurrences, policy = Occurrences(), context.policy
    wanted = {
        file.id: LineageMatches(file) for file in state.files.values() if file.archived and is_table(file)
    }
    for file in inventory.files:
        if file.survey:
            wanted[file.lineage.id] = LineageMatches(file.lineage, file)
        elif cause := file.unread_reason:
            occurrences.fail(file.path, FileError(cause))
    occurrences.files = search_lineages(context, pool, conditions, wanted.values(), thaw=thaw)
    for one in occurrences.files:
        one.protected |= one.rows if is_protected(policy, one.file.path) else BitMap()
        for error in one.errors[:1]:
            occurrences.fail(one.file.path, error)
    occurrences.reserve = search_reserve(conditions, reserve, occurrences.files)
    if versions := context.source.old_versions():
        tables = [v for v in versions.all() if format_name(v.key) and is_selected(policy.source, v.key)]
        task = partial(_search_version, context, versions, conditions)
        for version, found in pool.map("Searching old versions", task, tables):
            if isinstance(found, FileError):
                occurrences.fail(f"{version.key} (an old version)", found)
            elif rows := found[WHERE]:
                protected = is_protected(policy, version.key) or rows.intersect(found.get(PROTECT, BitMap()))
                occurrences.versions[version] = (len(rows), protected)
    lost = (take.lost.key for file in state.files.values() for take in file.takes if take.lost)
    keys = {*unlisted_parts(context.tiers, state, anywhere=True), *state.undeleted, *state.ignored, *lost}
    for key, count in pool.map(
        "Searching leftovers", partial(_search_leftover, context, conditions), sorted(keys)
    ):
        if isinstance(count, FileError):
            occurrences.fail(key, count)
        elif count:
            occurrences.leftovers[key] = count
    return occurrences


def _with_row_ids(batches: Iterator[pa.RecordBatch], key: str) -> Iterator[tuple[RowIds, pa.Table]]:
    start, partitions = 0, partitions_of([key])[key.rpartition("/")[0]]
    for batch in filter(len, batches):
        yield np.arange(start, start := start + len(batch)), with_partitions(batch, partitions)


def _search_file(context: TaskContext, conditions: Conditions, key: str, path: Path) -> dict[str, BitMap]:
    file_format = get_format(format_name(key) or "parquet")
    layout = file_format.survey(path, key, context.policy.source.csv).layout
    return scan_batches(conditions, _with_row_ids(file_format.read(path, layout), key), layout, {})


def _search_version(
    context: TaskContext, versions: OldVersions, conditions: Conditions, version: Version
) -> dict[str, BitMap]:
    with versions.fetch(version, context.scratch) as path:
        return (
            _search_file(context, conditions, version.key, path) if path.stat().st_size else {WHERE: BitMap()}
        )


def _search_leftover(context: TaskContext, conditions: Conditions, key: str) -> int:
    """Count the matches in a tier's file that no take needs. Raises for a part without whole rows."""
    tier, kind = context.tiers.tier_with(key), kind_in_name(PurePosixPath(key).name)
    if tier is None or not key.startswith(("parts/", "guard/")) or kind == "bin":
        return 0
    with context.tiers.stores[tier].fetch(key, context.scratch) as path:
        if kind == "file":
            return len(_search_file(context, conditions, key, path)[WHERE]) if format_name(key) else 0
        if key.startswith("guard/"):
            return len(_search_file(context, conditions, key, path)[WHERE])
        if kind != "rows":
            raise FileError(
                "no take needs this file of the tier, but it may hold such rows; remove it by hand"
            )
        batches = get_format(part_layout(path)[0].format).read_part(path)
        return len(scan_batches(conditions, _with_row_ids(batches, key), None, {})[WHERE])
