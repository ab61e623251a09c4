"""What was removed from one file, and how to get it back."""

import os
import shlex

import pyarrow.compute as pc

from retention_agent.errors import RetentionError
from retention_agent.ledger.state_folder import known_policies, state_root
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.report.status import FileRemoval, FileStatus
from retention_agent.workspace import Folder, PolicyLike, Workspace, open_workspace


def file_status(path: str, policy: PolicyLike | None, state: Folder) -> FileStatus:
    """The file's status under `policy`, or else under the known policy that removed data most often."""
    statuses = []
    for candidate in [policy] if policy else known_policies(state_root(state)):
        try:
            workspace = open_workspace(candidate, state)
        except RetentionError:
            if policy:
                raise
            continue
        with workspace:
            if (key := _key_in_source(workspace, path, allow_relative=bool(policy))) is not None:
                statuses.append(_read_status(workspace, key, path))
    whose = "this policy" if policy else "any policy that this state folder knows; name the policy to be sure"
    unknown = FileStatus(path, thinned=None, note=f"it is not in the source of {whose}")
    return max(statuses, key=lambda status: len(status.takes), default=unknown)


def _key_in_source(workspace: Workspace, path: str, allow_relative: bool) -> str | None:
    """The path relative to the source, if it lies there. With `allow_relative` it may be that already."""
    source = workspace.context.source
    root, full = source.url.rstrip("/"), path
    if not workspace.policy.source.is_s3:
        root, full = os.path.realpath(root), os.path.realpath(path)
    if full.startswith(f"{root}/"):
        return full.removeprefix(f"{root}/")
    return path.lstrip("/") if allow_relative and source.stat(path.lstrip("/")) else None


def _read_status(workspace: Workspace, key: str, shown: str) -> FileStatus:
    reconciled = reconcile(
        workspace.catalog, workspace.ledger.read(), lambda rows: pc.equal(rows["key"], key)
    )
    state, files, policy = reconciled.state, reconciled.inventory.files, workspace.policy
    current = next((file.lineage for file in files if file.path == key), None)
    earlier = [file for file in state.files.values() if file.path == key and file.takes]
    file = earlier[-1] if earlier and not (current and current.takes) else current
    if file is None:
        return FileStatus(shown, thinned=False, note=f"the policy {policy.name} knows no such file")
    takes = tuple(
        FileRemoval(
            t.run, t.time, tuple(t.steps), t.kind, len(t.rows), t.columns, t.part.tier if t.part else None
        )
        for t in file.takes
    )
    in_place = file is current or (current is None and file.content is None and not file.dismissed)
    command = ["retention-agent", "restore", os.path.abspath(policy.file), "--file", key]
    return FileStatus(
        path=shown,
        thinned=bool(takes) and in_place,
        policy=policy.name,
        policy_file=os.path.abspath(policy.file),
        rows_original=file.rows,
        rows_hot=len(file.ids) if file is current else None,
        takes=takes,
        hold_until=file.hold_until,
        undo=shlex.join(command if in_place else [*command, "--to", "restored"]) if file.archived else None,
        note=None if in_place else "data was removed from an earlier file here, since rewritten or deleted",
    )
