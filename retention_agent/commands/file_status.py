"""Whether one file was thinned, and how to undo that."""

import os
import shlex

import pyarrow.compute as pc

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.ledger.access import Ledger
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.report.status import FileStatus, Thinning


def key_in_source(context: TaskContext, path: str) -> str | None:
    """The path relative to the source, if it lies there."""
    root = context.source.url.rstrip("/")
    if not context.policy.source.is_s3:
        root, path = os.path.realpath(root), os.path.realpath(path)
    return path.removeprefix(f"{root}/") if path.startswith(f"{root}/") else None


def status_of_file(catalog: Catalog, ledger: Ledger, key: str, shown: str) -> FileStatus:

    found = reconcile(catalog, ledger.read(), lambda plain: pc.equal(plain["key"], key))
    state, files, policy = found.state, found.inventory.files, ledger.policy
    here = next((file.lineage for file in files if file.path == key), None)
    earlier = [file for file in state.files.values() if file.path == key and file.takes]
    file = earlier[-1] if earlier and not (here and here.takes) else here
    if file is None:
        return FileStatus(shown, thinned=False, note=f"the policy {policy.name} knows no such file")
    takes = tuple(
        Thinning(
            t.run, t.time, tuple(t.steps), t.kind, len(t.rows), t.columns, t.part.tier if t.part else None
        )
        for t in file.takes
    )
    in_place = file is here or (here is None and file.content is None and not file.dismissed)
    command = ["retention-agent", "restore", os.path.abspath(policy.file), "--file", key]
    return FileStatus(
        path=shown,
        thinned=bool(takes) and in_place,
        policy=policy.name,
        policy_file=os.path.abspath(policy.file),
        rows_original=file.rows,
        rows_hot=len(file.ids) if file is here else None,
        takes=takes,
        hold_until=file.hold_until,
        undo=shlex.join(command if in_place else [*command, "--to", "restored"]) if file.archived else None,
        note=None
        if in_place
        else "the file that was thinned has since been rewritten or deleted by its owner",
    )
