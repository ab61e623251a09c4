"""Writing the complete originals to another folder. Neither the source nor the ledger changes."""

import filecmp
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyroaring import BitMap

from retention_agent.catalog.archived_rows import narrow_take
from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import Inventory
from retention_agent.datasets.base import Dataset, listing_schema
from retention_agent.engine.rebuild import Rebuild, write_rebuilt
from retention_agent.engine.restore_selection import (
    RestoreRequest,
    final_result,
    restored_summary,
    select_rebuilds,
)
from retention_agent.errors import FileError, UsageError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.footer_marks import set_footer_mark
from retention_agent.ledger.journal import new_run_id
from retention_agent.ledger.lineage import Take, rows_removed_by
from retention_agent.ledger.results import RestoreResult, Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.checks import place_contains
from retention_agent.policy.model import Place
from retention_agent.reconcile.reconciliation import Reconciliation, reconcile
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import ColdError, StoreError

EARLIER = "_earlier"
"""The folder that holds `LINEAGE/PATH` for a file whose path a later file has."""


def _export_file(
    context: TaskContext, seed: str, folder: Path, task: tuple[Rebuild, str]
) -> tuple[Rebuild, int]:
    """Rebuild one file under the folder. Returns what could be put back, and the file's size."""
    rebuild, name = task
    target = folder / name
    if ".." in name.split("/") or name.startswith("/"):
        raise FileError("its name would lead out of the folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as work:
        draft = Path(work, "draft")
        rebuild, layout = write_rebuilt(context, rebuild, draft, export=True)
        set_footer_mark(draft, layout, None, context.policy, seed)
        if os.path.lexists(target):
            # An earlier try may have written it, while other files were still thawing.
            if not filecmp.cmp(draft, target, shallow=False):
                raise FileError(f"{target} exists and is never overwritten")
            return rebuild, target.stat().st_size
        # The source's permissions don't carry over to another folder, so the copy is private.
        draft.chmod(0o600)
        os.utime(draft, ns=(rebuild.file.mtime_ns,) * 2)
        with draft.open("rb") as stream:
            os.fsync(stream.fileno())
        draft.rename(target)
    return rebuild, target.stat().st_size


def _reconciled(source: Dataset, catalog: Catalog, state: LedgerState) -> Reconciliation:
    """Reconcile, or assume an empty source if it is gone: the archive can be read out even then."""
    try:
        source.check()
    except StoreError:
        nothing = listing_schema().empty_table()
        return Reconciliation(state, Inventory([], [], {}, empty=True, passed_over=nothing))
    return reconcile(catalog, state)


def _archive_only_rebuilds(rebuild: Rebuild) -> Iterator[Rebuild]:
    """Rebuilds without a hot file: for each original, its archived rows, and the cells of its other rows."""
    file = rebuild.file
    by_origin: dict[tuple[str, str | None], list[Take]] = defaultdict(list)
    for take in rebuild.takes:
        by_origin[(take.origin.path, take.origin.format) if take.origin else (file.path, None)].append(take)
    for (path, _), takes in by_origin.items():
        rows, absent = rows_removed_by(takes), file.absent if rebuild.whole else BitMap()
        of_archived_rows = [
            narrow_take(file, t, rows) if t.kind == "cells" and t.origin else t for t in takes
        ]
        of_other_rows = [
            narrow_take(file, t, t.rows - rows - file.deleted) for t in takes if t.kind == "cells"
        ]
        for group in (of_archived_rows if rows else [], of_other_rows):
            if some := tuple(take for take in group if take.rows or take.kind == "file"):
                yield Rebuild(replace(file, path=path, takes=some, absent=absent), some, only=rebuild.only)


def _with_free_name(used: set[str], rebuild: Rebuild) -> tuple[Rebuild, str]:
    """Choose the file's path under the folder, and add it to `used`."""
    file = rebuild.file
    earlier = (f"{EARLIER}/{name}/{file.path}" for name in (file.id, *(take.id for take in file.takes)))
    options = (file.path, *earlier)
    used.add(name := next((option for option in options if option not in used), options[-1]))
    return rebuild, name


def restore_to(
    context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, request: RestoreRequest, folder: Path
) -> RestoreResult:
    """Write the complete files under `folder`, overwriting nothing. It needs no lock."""
    state = ledger.read(any_source=True)
    policy, folder = context.policy, Path(os.path.abspath(folder))
    if place_contains(policy.source, Place(path=str(folder))):
        raise UsageError(f"{folder} is inside the source; choose another folder, or restore in place")
    found = _reconciled(context.source, catalog, state)
    work = select_rebuilds(context, pool, ledger.journal, found.state, found.inventory, request)
    readable = {f.path for f in found.inventory.files if f.selected and not (f.problem and not f.record)}
    untouched = (
        [] if request.run else [rebuild for rebuild in work.untouched if rebuild.file.path in readable]
    )
    for rebuild in work.detached:
        work.gaps.append(Skip(rebuild.file.path, "is detached, so only its archived rows were written"))
    rebuilds = [*untouched, *work.by_claim_on_path(), *reversed(work.detached)]
    with_name = partial(_with_free_name, set())
    tasks = [
        with_name(one) for r in rebuilds for one in ([r] if r.entry or r.whole else _archive_only_rebuilds(r))
    ]
    result = RestoreResult(policy.name, new_run_id(), "restored", to=str(folder))
    if request.dry_run:
        planned = [replace(restored_summary(rebuild), path=name) for rebuild, name in tasks]
        return final_result(replace(result, status="planned"), work, planned)
    files, export = [], partial(_export_file, context, state.seed, folder)
    while tasks:
        # The folder is on this machine, so a cluster's workers can't write to it.
        answers, tasks = pool.map("Restoring", export, tasks, local=True), []
        for (rebuild, name), answer in answers:
            if not isinstance(answer, FileError):
                work.note_unread(answer[0])
                files.append(replace(restored_summary(*answer), path=name))
                continue
            work.fail(rebuild.file.path, answer)
            if (
                (rebuild.entry or rebuild.whole)
                and rebuild.merges_by_value
                and not isinstance(answer, ColdError)
            ):
                # Values that can't be merged into the rewritten file are written beside it.
                whole = tuple(take for take in rebuild.takes if take.kind == "file")
                parts = tuple(take for take in rebuild.takes if take.kind != "file")
                tasks += [(replace(rebuild, file=replace(rebuild.file, takes=whole), takes=whole), name)]
                tasks += map(with_name, _archive_only_rebuilds(replace(rebuild, takes=parts)))
    return final_result(result, work, files)
