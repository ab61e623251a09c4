"""Where a policy stands, read from the last manifests without taking the lock."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from retention_agent.catalog.workspace import Workspace
from retention_agent.ledger.health import quick_check
from retention_agent.ledger.manifest import Manifest
from retention_agent.ledger.results import LEDGER, Problem, TierTotal
from retention_agent.policy.model import Policy
from retention_agent.report.history import past_run
from retention_agent.report.savings import Saving, monthly_saving


@dataclass(frozen=True)
class LastRun:
    run: str
    time: datetime
    status: str


@dataclass(frozen=True)
class PolicyStatus:
    policy: str
    source: str
    hot_bytes: int | None
    """As of the last run."""
    archived_bytes: int
    reclaimed_bytes: int
    archived_rows: int
    deleted_rows: int
    files_thinned: int
    tiers: tuple[TierTotal, ...]
    loss_bound: float | None
    max_loss: float | None
    last_run: LastRun | None
    next_run: datetime | None
    unfinished_run: str | None
    """A run that is under way, or was interrupted."""
    saving: Saving = field(default_factory=Saving)
    lost_rows: int = 0
    """Those whose parts a repair has given up."""
    problems: tuple[Problem, ...] = ()
    """Damage that a quick look or the last `verify` has found."""

    exit_code = 0


@dataclass(frozen=True)
class Thinning:
    run: str
    time: datetime
    steps: tuple[str, ...]
    kind: str
    rows: int
    columns: tuple[str, ...]
    archived_in: str | None
    """None if it was deleted."""


@dataclass(frozen=True)
class FileStatus:
    path: str
    thinned: bool | None
    """None when no known policy covers the file."""
    policy: str | None = None
    policy_file: str | None = None
    rows_original: int | None = None
    rows_hot: int | None = None
    takes: tuple[Thinning, ...] = ()
    hold_until: datetime | None = None
    undo: str | None = None
    """The command that puts the data back."""
    note: str | None = None

    exit_code = 0


@dataclass(frozen=True)
class Statuses:
    policies: tuple[PolicyStatus, ...]
    errors: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return int(bool(self.errors))


def next_run(policy: Policy, after: datetime) -> datetime | None:
    if policy.schedule is None:
        return None
    from cronsim import CronSim

    times = CronSim(policy.schedule, after.astimezone(ZoneInfo(policy.timezone)))
    # In the hour that a clock change repeats, the next time on the clock can be one that has passed.
    return next((time for time in times if time.timestamp() > after.timestamp()), None)


def policy_status(workspace: Workspace) -> PolicyStatus:
    policy, journal, state = workspace.policy, workspace.journal, workspace.read_ledger(repairing=True)
    newest_first = map(journal.read, range(state.number, 0, -1))
    end = next((m for m in newest_first if isinstance(m, Manifest) and m.phase == "end"), None)
    totals, problems = (
        state.totals(),
        quick_check(journal, workspace.tiers, state, workspace.folder.known_problems()),
    )
    if state.number < (seen := int(workspace.folder.recall("ledger") or 0)):
        problems.append(Problem("missing", LEDGER, f"the manifests {state.number + 1} to {seen} are missing"))
    last = LastRun(end.run, end.time, past_run(end).status) if end else None
    hot_bytes, idle = totals.hot_bytes, workspace.folder.last_result()
    if idle and (end is None or (idle.run != end.run and workspace.folder.last_result_time() > end.time)):
        last, hot_bytes = (
            LastRun(idle.run, workspace.folder.last_result_time(), idle.status),
            idle.bytes.after,
        )
    return PolicyStatus(
        policy=policy.name,
        source=policy.source.path,
        hot_bytes=hot_bytes,
        archived_bytes=totals.archived_bytes,
        reclaimed_bytes=totals.reclaimed_bytes,
        archived_rows=totals.archived_rows,
        deleted_rows=totals.deleted_rows,
        files_thinned=totals.files_thinned,
        tiers=totals.tiers,
        loss_bound=totals.loss_bound,
        max_loss=policy.guard.max_loss if policy.target else None,
        last_run=last,
        next_run=next_run(policy, datetime.now(UTC)),
        unfinished_run=state.unfinished.run if state.unfinished else None,
        lost_rows=totals.lost_rows,
        problems=tuple(problems),
        saving=monthly_saving(policy, totals),
    )


def key_in_source(workspace: Workspace, path: str) -> str | None:
    """The path relative to the source, if it lies there."""
    root = workspace.source.url.rstrip("/")
    if not workspace.policy.source.is_s3:
        root, path = os.path.realpath(root), os.path.realpath(path)
    return path.removeprefix(f"{root}/") if path.startswith(f"{root}/") else None


def file_status(workspace: Workspace, key: str, shown: str) -> FileStatus:
    import shlex

    import pyarrow.compute as pc

    from retention_agent.reconcile.reconciliation import reconcile

    found = reconcile(workspace, workspace.read_ledger(), lambda plain: pc.equal(plain["key"], key))
    state, files, policy = found.state, found.inventory.files, workspace.policy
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
