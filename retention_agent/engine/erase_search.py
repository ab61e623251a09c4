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
from retention_agent.catalog.hot_rows import Ids, with_partitions
from retention_agent.catalog.inventory import Inventory
from retention_agent.catalog.partitions import partitions_of
from retention_agent.catalog.paths import is_selected
from retention_agent.datasets.base import OldVersions, Version
from retention_agent.errors import FileError
from retention_agent.formats.registry import format_name, get_format
from retention_agent.ledger.health import unlisted_parts
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.globs import protects
from retention_agent.rules.scanning import PROTECT, Conditions, scan_batches
from retention_agent.rules.search import Matches, is_table, search, search_reserve
from retention_agent.rules.where import WHERE
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import ColdError


@dataclass
class Occurrences:
    files: list[Matches] = field(default_factory=list)
    reserve: dict[str, BitMap] = field(default_factory=dict)
    versions: dict[Version, tuple[int, bool]] = field(default_factory=dict)
    """The old versions of source objects that have matches: how many, and whether any is protected."""
    leftovers: dict[str, int] = field(default_factory=dict)
    """By key, the matches in files of the tiers that no take needs."""
    unsearched: list[Skip] = field(default_factory=list)
    thawing: bool = False

    def fail(self, path: str, error: FileError) -> None:
        self.thawing |= isinstance(error, ColdError)
        self.unsearched.append(Skip(path, f"not searched: {error}", failed=True))


def find_occurrences(
    context: TaskContext,
    pool: Pool,
    state: LedgerState,
    inventory: Inventory,
    reserve: pa.Table,
    sql: Conditions,
    *,
    thaw: bool,
) -> Occurrences:
    traces, policy = Occurrences(), context.policy
    wanted = {file.id: Matches(file) for file in state.files.values() if file.archived and is_table(file)}
    for file in inventory.files:
        if file.survey:
            wanted[file.lineage.id] = Matches(file.lineage, file)
        elif cause := file.why_rows_are_unread:
            traces.fail(file.path, FileError(cause))
    traces.files = search(context, pool, sql, wanted.values(), thaw=thaw)
    for one in traces.files:
        one.protected |= one.rows if protects(policy, one.file.path) else BitMap()
        for error in one.errors[:1]:
            traces.fail(one.file.path, error)
    traces.reserve = search_reserve(sql, reserve, traces.files)
    if versions := context.source.old_versions():
        tables = [v for v in versions.all() if format_name(v.key) and is_selected(policy.source, v.key)]
        task = partial(_in_version, context, versions, sql)
        for version, found in pool.map("Searching old versions", task, tables):
            if isinstance(found, FileError):
                traces.fail(f"{version.key} (an old version)", found)
            elif rows := found[WHERE]:
                protected = protects(policy, version.key) or rows.intersect(found.get(PROTECT, BitMap()))
                traces.versions[version] = (len(rows), protected)
    lost = (take.lost for file in state.files.values() for take in file.takes if take.lost)
    keys = {
        *unlisted_parts(context.tiers, state, anywhere=True),
        *state.undeleted,
        *state.ignored,
        *(part.key for part in lost),
    }
    for key, count in pool.map("Searching leftovers", partial(_in_leftover, context, sql), sorted(keys)):
        if isinstance(count, FileError):
            traces.fail(key, count)
        elif count:
            traces.leftovers[key] = count
    return traces


def _numbered(batches: Iterator[pa.RecordBatch], key: str) -> Iterator[tuple[Ids, pa.Table]]:
    start, partitions = 0, partitions_of([key])[key.rpartition("/")[0]]
    for batch in filter(len, batches):
        yield np.arange(start, start := start + len(batch)), with_partitions(batch, partitions)


def _in_file(context: TaskContext, sql: Conditions, key: str, path: Path) -> dict[str, BitMap]:
    form = get_format(format_name(key) or "parquet")
    layout = form.survey(path, key, context.policy.source.csv).layout
    return scan_batches(sql, _numbered(form.read(path, layout), key), layout, {})


def _in_version(
    context: TaskContext, versions: OldVersions, sql: Conditions, version: Version
) -> dict[str, BitMap]:
    with versions.fetch(version, context.scratch) as path:
        return _in_file(context, sql, version.key, path) if path.stat().st_size else {WHERE: BitMap()}


def _in_leftover(context: TaskContext, sql: Conditions, key: str) -> int:
    """Only a file of whole rows can show that it has no match."""
    store = next((store for store in context.tiers.stores.values() if store.stat(key)), None)
    kind = [*PurePosixPath(key).name.split("."), "", ""][2]
    if store is None or not key.startswith(("parts/", "guard/")) or kind == "bin":
        return 0
    with store.fetch(key, context.scratch) as path:
        if kind == "file":
            return len(_in_file(context, sql, key, path)[WHERE]) if format_name(key) else 0
        if key.startswith("guard/"):
            return len(_in_file(context, sql, key, path)[WHERE])
        if kind != "rows":
            raise FileError(
                "no take needs this file of the tier, but it may hold such rows; remove it by hand"
            )
        batches = get_format(part_layout(path)[0].format).read_part(path)
        return len(scan_batches(sql, _numbered(batches, key), None, {})[WHERE])
