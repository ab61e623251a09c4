"""Writing the complete originals to another folder. Neither the source nor the ledger changes."""

import filecmp
import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from retention_agent.catalog.inventory import Inventory, take_inventory
from retention_agent.catalog.workspace import Job, Workspace
from retention_agent.engine.rebuilding import Rebuild, write_rebuilt
from retention_agent.engine.restore import Request, conclude, find_work, summary
from retention_agent.errors import FileError, UsageError
from retention_agent.ledger.journal import new_run_id
from retention_agent.ledger.results import RestoreResult, Skip
from retention_agent.ledger.state import State
from retention_agent.policy.checks import contains
from retention_agent.policy.model import Place
from retention_agent.pool import Pool
from retention_agent.stores.base import StoreError, scan_schema

EARLIER = "_earlier"
"""Holds `LINEAGE/PATH` for a file whose name a later file has."""


def _write(job: Job, folder: Path, task: tuple[Rebuild, str]) -> int:
    rebuild, name = task
    target = folder / name
    if ".." in name.split("/") or name.startswith("/"):
        raise FileError("its name would lead out of the folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as work:
        draft = Path(work, "draft")
        write_rebuilt(job, rebuild, draft)
        if os.path.lexists(target):
            # An earlier try may have written it, while other files were still thawing.
            if not filecmp.cmp(draft, target, shallow=False):
                raise FileError(f"{target} exists and is never overwritten")
            return target.stat().st_size
        # The source's permissions don't carry over to another folder, so the copy is private.
        draft.chmod(0o600)
        os.utime(draft, ns=(rebuild.file.mtime_ns,) * 2)
        with draft.open("rb") as stream:
            os.fsync(stream.fileno())
        draft.rename(target)
    return target.stat().st_size


def _inventory(workspace: Workspace, state: State) -> Inventory:
    """The archive can be read out even when the source is gone."""
    try:
        workspace.source.check()
    except StoreError:
        return Inventory([], [], {}, empty=True, passed_over=scan_schema().empty_table())
    return take_inventory(workspace, state)


def restore_to(workspace: Workspace, state: State, request: Request, folder: Path) -> RestoreResult:
    policy, folder = workspace.policy, Path(os.path.abspath(folder))
    if contains(policy.source, Place(path=str(folder))):
        raise UsageError(f"{folder} is inside the source; choose another folder, or restore in place")
    inventory = _inventory(workspace, state)
    work = find_work(workspace, state, inventory, request)
    plain = {
        file.path for file in inventory.files if file.selected and not (file.problem and not file.record)
    }
    untouched = [] if request.run else [rebuild for rebuild in work.untouched if rebuild.file.path in plain]
    partial_only = "is detached, so only its archived rows were written"
    work.gaps += [Skip(rebuild.file.path, partial_only) for rebuild in work.detached]
    tasks, names = [], set()
    newest_first = sorted(work.rebuilds, key=lambda r: (r.entry is not None, r.takes[-1].time), reverse=True)
    for rebuild in (*untouched, *newest_first, *reversed(work.detached)):
        path = rebuild.file.path
        tasks.append((rebuild, f"{EARLIER}/{rebuild.file.id}/{path}" if path in names else path))
        names.add(path)
    result = RestoreResult(
        policy.name, new_run_id(), "planned" if request.dry_run else "restored", to=str(folder)
    )
    if request.dry_run:
        return conclude(result, work, [replace(summary(rebuild), path=name) for rebuild, name in tasks])
    files = []
    # The folder is on this machine, so a cluster's workers can't write to it.
    pool = Pool(policy.limits.model_copy(update={"scheduler": None}), workspace.progress)
    try:
        for (rebuild, name), size in pool.map("Restoring", partial(_write, workspace.job, folder), tasks):
            if isinstance(size, FileError):
                work.fail(rebuild.file.path, size)
            else:
                files.append(replace(summary(rebuild, size), path=name))
    finally:
        pool.close()
    return conclude(result, work, files)
