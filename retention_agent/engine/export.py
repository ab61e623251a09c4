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

from retention_agent.catalog.archived_rows import subset
from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import Inventory
from retention_agent.datasets.base import Dataset, listing_schema
from retention_agent.engine.rebuild import Rebuild, write_rebuilt
from retention_agent.engine.restore_selection import RestoreRequest, conclude, find_work, summary
from retention_agent.errors import FileError, UsageError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.journal import new_run_id
from retention_agent.ledger.lineage import Take
from retention_agent.ledger.results import RestoreResult, Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.checks import contains
from retention_agent.policy.model import Place
from retention_agent.reconcile.reconciliation import Reconciliation, reconcile
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import ColdError, StoreError

EARLIER = "_earlier"
"""Holds `LINEAGE/PATH` for a file whose name a later file has."""


def _write(context: TaskContext, folder: Path, task: tuple[Rebuild, str]) -> tuple[Rebuild, int]:
    rebuild, name = task
    target = folder / name
    if ".." in name.split("/") or name.startswith("/"):
        raise FileError("its name would lead out of the folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as work:
        draft = Path(work, "draft")
        rebuild, _ = write_rebuilt(context, rebuild, draft, elsewhere=True)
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
    """The archive can be read out even when the source is gone."""
    try:
        source.check()
    except StoreError:
        return Reconciliation(
            state, Inventory([], [], {}, empty=True, passed_over=listing_schema().empty_table())
        )
    return reconcile(catalog, state)


def _archive_alone(rebuild: Rebuild) -> Iterator[Rebuild]:
    """For each file that the parts were cut from: its archived rows, and the cells of its other rows."""
    file = rebuild.file
    by_origin: dict[tuple[str, str | None], list[Take]] = defaultdict(list)
    for take in rebuild.takes:
        by_origin[(take.origin.path, take.origin.format) if take.origin else (file.path, None)].append(take)
    for (path, _), takes in by_origin.items():
        rows = BitMap().union(*(take.rows for take in takes if take.kind != "cells"))
        cells = [take for take in takes if take.kind == "cells"]
        inside = (
            [subset(file, t, rows) if t.kind == "cells" and t.origin else t for t in takes] if rows else []
        )
        for some in (inside, [subset(file, take, take.rows - rows - file.deleted) for take in cells]):
            if some := [take for take in some if take.rows or take.kind == "file"]:
                alone = replace(
                    file, path=path, takes=tuple(some), absent=file.absent if rebuild.whole else BitMap()
                )
                yield Rebuild(alone, alone.takes, only=rebuild.only)


class _Names:
    """Gives each file a path under the folder. The first to ask for a path gets it."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __call__(self, rebuild: Rebuild) -> tuple[Rebuild, str]:
        file = rebuild.file
        options = (
            file.path,
            *(f"{EARLIER}/{name}/{file.path}" for name in (file.id, *(t.id for t in file.takes))),
        )
        name = next((name for name in options if name not in self._taken), options[-1])
        self._taken.add(name)
        return rebuild, name


def restore_to(
    context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, request: RestoreRequest, folder: Path
) -> RestoreResult:
    state = ledger.read(any_source=True)
    policy, folder = context.policy, Path(os.path.abspath(folder))
    if contains(policy.source, Place(path=str(folder))):
        raise UsageError(f"{folder} is inside the source; choose another folder, or restore in place")
    found = _reconciled(context.source, catalog, state)
    work = find_work(context, pool, ledger.journal, found.state, found.inventory, request)
    plain = {
        file.path
        for file in found.inventory.files
        if file.selected and not (file.problem and not file.record)
    }
    untouched = [] if request.run else [rebuild for rebuild in work.untouched if rebuild.file.path in plain]
    work.gaps += [
        Skip(r.file.path, "is detached, so only its archived rows were written") for r in work.detached
    ]
    newest_first = sorted(work.rebuilds, key=lambda r: (r.entry is not None, r.takes[-1].time), reverse=True)
    rebuilds = [*untouched, *newest_first, *reversed(work.detached)]
    named = _Names()
    tasks = [named(one) for r in rebuilds for one in ([r] if r.entry or r.whole else _archive_alone(r))]
    result = RestoreResult(
        policy.name, new_run_id(), "planned" if request.dry_run else "restored", to=str(folder)
    )
    if request.dry_run:
        return conclude(result, work, [replace(summary(rebuild), path=name) for rebuild, name in tasks])
    files = []
    while tasks:
        # The folder is on this machine, so a cluster's workers can't write to it.
        answers, tasks = pool.map("Restoring", partial(_write, context, folder), tasks, local=True), []
        for (rebuild, name), answer in answers:
            if not isinstance(answer, FileError):
                work.note_unread(answer[0])
                files.append(replace(summary(*answer), path=name))
                continue
            work.fail(rebuild.file.path, answer)
            if (rebuild.entry or rebuild.whole) and rebuild.converts and not isinstance(answer, ColdError):
                # Values that can't be merged into the rewritten file are written beside it.
                whole = tuple(take for take in rebuild.takes if take.kind == "file")
                parts = tuple(take for take in rebuild.takes if take.kind != "file")
                tasks += [(replace(rebuild, file=replace(rebuild.file, takes=whole), takes=whole), name)]
                tasks += map(named, _archive_alone(replace(rebuild, takes=parts)))
    return conclude(result, work, files)
