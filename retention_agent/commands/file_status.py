"""What was removed from a file or a folder, and how to get it back."""

import os
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from retention_agent.commands.marked_files import folder_status, marked_file_status
from retention_agent.datasets.opening import open_source
from retention_agent.errors import RetentionError
from retention_agent.formats.registry import format_name
from retention_agent.ledger.places import canonical, place_at
from retention_agent.ledger.state_folder import known_policies, state_root
from retention_agent.planner.validation import load_policy
from retention_agent.policy.model import Place, Policy
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.report.status import FileRemoval, FileStatus
from retention_agent.workspace import Folder, PolicyLike, Workspace, open_workspace


def file_status(
    path: str, policy: PolicyLike | None, state: Folder, s3: Mapping[str, str | None]
) -> FileStatus:
    """A folder's status by its marks, or a file's by the ledger that has taken from it, or else by its mark.

    `s3` has the keys of a `Place` that say how to reach a bucket.
    """
    policy = policy if policy is None or isinstance(policy, Policy) else load_policy(policy)
    known = _status_in_ledger(path, policy, state)
    marked = _status_by_marks(path, policy, known, s3)
    if marked and marked.folder:
        return marked
    if known is None:
        whose = "this policy" if policy else "any policy that this state folder knows"
        return marked or FileStatus(
            path, thinned=None, note=f"there is no such file, here or in the source of {whose}"
        )
    mark = marked.mark if marked else None
    # The ledger knows nothing of a copy of a thinned file, or of another policy's work.
    if (
        marked
        and mark
        and not known.takes
        and (mark.policy != known.policy or format_name(path) == "parquet")
    ):
        return marked
    return replace(known, mark=mark if known.thinned else None)


def _status_in_ledger(path: str, policy: Policy | None, state: Folder) -> FileStatus | None:
    """The file's status under `policy`, or else under the known policy that removed data most often."""
    statuses = []
    candidates: Sequence[PolicyLike] = [policy] if policy else known_policies(state_root(state))
    for candidate in candidates:
        try:
            with open_workspace(candidate, state) as workspace:
                if (key := _key_in_source(workspace, path, allow_relative=bool(policy))) is not None:
                    statuses.append(_read_status(workspace, key, path))
        except RetentionError:
            if policy:
                raise
    return max(statuses, key=lambda status: len(status.takes), default=None)


def _status_by_marks(
    path: str, policy: Policy | None, known: FileStatus | None, s3: Mapping[str, str | None]
) -> FileStatus | None:
    """What the marks at a path say; None if nothing is there. It may be relative to a policy's source."""
    full = path
    if policy and not (path.startswith("s3://") or os.path.lexists(path)):
        full = posixpath.join(policy.source.path, path)
    if known and known.policy_file and not policy:
        policy = load_policy(known.policy_file)
    place = (policy and place_at(canonical(full), policy)) or Place(path=canonical(full))
    place = place.model_copy(update={key: value for key, value in s3.items() if value})
    if not (place.is_s3 or os.path.exists(place.path)):
        return None
    source = open_source(place)
    if source.url == place.path:
        return folder_status(source, place.is_s3, path) if source.has_files() or not place.is_s3 else None
    entry = source.stat(posixpath.basename(place.path))
    return marked_file_status(source, entry.key, entry.size, path) if entry else None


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
        kept=len(file.ids) / file.rows if file is current and file.rows else None,
        takes=takes,
        hold_until=file.hold_until,
        undo=shlex.join(command if in_place else [*command, "--to", "restored"]) if file.archived else None,
        note=None if in_place else "data was removed from an earlier file here, since rewritten or deleted",
    )
