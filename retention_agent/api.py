"""What the command line does, as functions.

Each takes a policy or the path of one. `state` is the state folder, and `progress` hears of long work.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from retention_agent.catalog.state_folder import known_policies, state_root
from retention_agent.catalog.workspace import Workspace
from retention_agent.errors import RetentionError
from retention_agent.ledger.plan import Plan
from retention_agent.planner.validation import load_outline, load_policy
from retention_agent.policy.model import Policy
from retention_agent.policy.units import parse_duration
from retention_agent.runtime.progress import Progress, silent

if TYPE_CHECKING:
    from retention_agent.commands.comparison import Comparison
    from retention_agent.commands.explanation import Explanation
    from retention_agent.commands.init import Starter
    from retention_agent.commands.query import QueryResult
    from retention_agent.ledger.results import (
        AdoptResult,
        DismissResult,
        EraseResult,
        IndexResult,
        RepairResult,
        RestoreResult,
        RunResult,
        VerifyResult,
    )
    from retention_agent.report.history import Report
    from retention_agent.report.status import FileStatus, PolicyStatus, Statuses

Folder = Path | str | None
PolicyLike = Policy | Path | str
DEFAULT_HOLD = timedelta(days=30)


def open_workspace(policy: PolicyLike, state: Folder = None, progress: Progress = silent) -> Workspace:
    return Workspace(policy if isinstance(policy, Policy) else load_policy(policy), state, progress)


def index(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> IndexResult:
    """Bring the catalog up to date."""
    from retention_agent.catalog.indexing import refresh, summarise

    with open_workspace(policy, state, progress) as workspace:
        return summarise(workspace, refresh(workspace, workspace.read_ledger()))


def plan(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> Plan:
    """Decide and save what to forget. `Plan.result` has the figures."""
    from retention_agent.planner.planning import make_plan

    with open_workspace(policy, state, progress) as workspace:
        made, _ = make_plan(workspace, workspace.read_ledger())
        workspace.folder.save_plan(made)
        return made


def apply(
    policy: PolicyLike | Plan,
    plan: Plan | str | None = None,
    *,
    state: Folder = None,
    progress: Progress = silent,
) -> RunResult:
    """Carry out a plan, given itself or its id. Default: the latest that was saved."""
    from retention_agent.engine.apply import apply_plan
    from retention_agent.engine.transaction import locked

    if isinstance(policy, Plan):
        policy, plan = policy.policy_file, policy
    with open_workspace(policy, state, progress) as workspace, locked(workspace) as ledger:
        chosen = workspace.folder.load_plan(plan) if plan is None or isinstance(plan, str) else plan
        return _noted(workspace, apply_plan(workspace, ledger, chosen))


def run(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> RunResult:
    """Plan and apply under one lock."""
    from retention_agent.engine.apply import apply_plan
    from retention_agent.engine.transaction import locked
    from retention_agent.planner.planning import make_plan

    with open_workspace(policy, state, progress) as workspace, locked(workspace) as ledger:
        return _noted(workspace, apply_plan(workspace, ledger, *make_plan(workspace, ledger)))


def _noted(workspace: Workspace, result: RunResult) -> RunResult:
    """A run that changes nothing leaves no manifest, so `status` learns of it from the state folder."""
    workspace.folder.save_result(result)
    return result


def recover(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> None:
    """Finish or undo an interrupted run, as every command that changes data does first."""
    from retention_agent.engine.transaction import locked

    with open_workspace(policy, state, progress) as workspace, locked(workspace, "bear"):
        pass


def restore(
    policy: PolicyLike,
    *,
    run: str | None = None,
    file: str | Sequence[str] = (),
    where: str | None = None,
    to: Folder = None,
    hold: timedelta | str | None = None,
    dry_run: bool = False,
    state: Folder = None,
    progress: Progress = silent,
) -> RestoreResult:
    """Put forgotten data back, or write the complete originals under `to`.

    `hold` is a duration or `forever`, 30 days by default.
    """
    from retention_agent.engine.export import restore_to
    from retention_agent.engine.restore import restore_in_place
    from retention_agent.engine.restore_selection import RestoreRequest
    from retention_agent.engine.transaction import locked

    if hold == "forever":
        until = datetime(9999, 12, 31, tzinfo=UTC)
    else:
        until = datetime.now(UTC) + (DEFAULT_HOLD if hold is None else parse_duration(hold))
    request = RestoreRequest(
        run, (file,) if isinstance(file, str) else tuple(file), until, hold is not None, dry_run, where
    )
    with open_workspace(policy, state, progress) as workspace:
        workspace.require_ledger_place()
        if to is not None:
            return restore_to(workspace, workspace.read_ledger(any_source=True), request, Path(to))
        if dry_run:
            return restore_in_place(workspace, workspace.read_ledger(), request)
        with locked(workspace, "bear") as ledger:
            return restore_in_place(workspace, ledger, request)


def erase(
    policy: PolicyLike,
    where: str,
    *,
    dry_run: bool = False,
    state: Folder = None,
    progress: Progress = silent,
) -> EraseResult:
    """Remove the rows that meet a SQL condition for good, wherever they are. Always look at `remaining`."""
    from retention_agent.engine.erase import erase as remove
    from retention_agent.engine.transaction import locked

    with open_workspace(policy, state, progress) as workspace:
        if dry_run:
            return remove(workspace, workspace.read_ledger(), where, dry_run)
        with locked(workspace) as ledger:
            return remove(workspace, ledger, where, dry_run)


def repair(
    policy: PolicyLike, *, dry_run: bool = False, state: Folder = None, progress: Progress = silent
) -> RepairResult:
    """Mend the ledger after damage, and say what is lost."""
    from retention_agent.engine.repair import repair as mend
    from retention_agent.engine.transaction import locked

    with open_workspace(policy, state, progress) as workspace:
        workspace.require_ledger_place()
        if dry_run:
            return mend(workspace, workspace.read_ledger(repairing=True), dry_run)
        with locked(workspace, "repair") as ledger:
            return mend(workspace, ledger, dry_run)


def dismiss(
    policy: PolicyLike, *, file: str | Sequence[str], state: Folder = None, progress: Progress = silent
) -> DismissResult:
    """Acknowledge that these detached files are gone."""
    from retention_agent.engine.dismiss import dismiss as acknowledge
    from retention_agent.engine.transaction import locked

    with open_workspace(policy, state, progress) as workspace:
        workspace.require_ledger_place()
        with locked(workspace) as ledger:
            return acknowledge(workspace, ledger, (file,) if isinstance(file, str) else file)


def adopt(
    policy: PolicyLike, *, discarded: str | None = None, state: Folder = None, progress: Progress = silent
) -> AdoptResult:
    """Tie the ledger to a source or first tier that has moved, or give up the archive of the policy named."""
    from retention_agent.engine import adopt as adoption

    with open_workspace(policy, state, progress) as workspace:
        return adoption.discard(workspace, discarded) if discarded else adoption.adopt(workspace)


def verify(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> VerifyResult:
    """Check that everything archived can be restored."""
    from retention_agent.engine.verify import verify as check

    with open_workspace(policy, state, progress) as workspace:
        workspace.require_ledger_place()
        return check(workspace, workspace.read_ledger())


def report(
    policy: PolicyLike, *, run: str | None = None, html: Folder = None, state: Folder = None
) -> Report:
    """A run's results and the policy's history. `html` names a file to write them to as a page."""
    from retention_agent.report.history import build_report

    with open_workspace(policy, state) as workspace:
        built = build_report(workspace, run)
    if html is None:
        return built
    from retention_agent.report.html import write_html

    return write_html(built, Path(html))


def status(policy: PolicyLike, *, state: Folder = None) -> PolicyStatus:
    """Where a policy stands. It answers while a run is writing."""
    from retention_agent.report.status import policy_status

    with Workspace(policy if isinstance(policy, Policy) else load_outline(policy), state) as workspace:
        return policy_status(workspace)


def statuses(*, state: Folder = None) -> Statuses:
    """The status of every policy that has been used with the state folder."""
    from retention_agent.report.status import Statuses

    found, errors = [], []
    for file in known_policies(state_root(state)):
        try:
            found.append(status(file, state=state))
        except RetentionError as error:
            errors.append(f"{file}: {str(error).removeprefix(f'{file}:').lstrip()}")
    return Statuses(tuple(found), tuple(errors))


def file_status(path: Path | str, policy: PolicyLike | None = None, *, state: Folder = None) -> FileStatus:
    """Whether a file was thinned, by this policy or by any that the state folder knows."""
    from retention_agent.report import status as standing

    answers = []
    for candidate in [policy] if policy else known_policies(state_root(state)):
        try:
            workspace = open_workspace(candidate, state)
        except RetentionError:
            if policy:
                raise
            continue
        with workspace:
            key = standing.key_in_source(workspace, str(path))
            if key is None and policy and workspace.source.stat(str(path).lstrip("/")):
                key = str(path).lstrip("/")
            answers += [] if key is None else [standing.file_status(workspace, key, str(path))]
    whose = "this policy" if policy else "any policy that this state folder knows; name the policy to be sure"
    unknown = standing.FileStatus(str(path), thinned=None, note=f"it is not in the source of {whose}")
    return max(answers, key=lambda answer: len(answer.takes), default=unknown)


def _place(source: Path | str, s3: dict[str, str | None]) -> dict[str, str]:
    return {"path": str(source)} | {key: value for key, value in s3.items() if value}


def init(
    source: Path | str, target: str | None = None, *, progress: Progress = silent, **s3: str | None
) -> Starter:
    """A commented policy for a dataset. `s3` may have `endpoint_url`, `profile` and `region`."""
    from retention_agent.commands.init import write_starter

    return write_starter(_place(source, s3), target, progress)


def compare(
    source: Path | str,
    target: str,
    *,
    selectors: Sequence[str] = (),
    keep: Sequence[float] = (),
    ignore: Sequence[str] = (),
    sample: int = 50_000,
    progress: Progress = silent,
    **s3: str | None,
) -> Comparison:
    """Try selectors on at most `sample` rows of a dataset, changing nothing. `s3` is as for `init`."""
    from retention_agent.commands.compare import compare as try_out

    return try_out(
        _place(source, s3), {"target": target, "ignore": ignore}, selectors, keep, sample, progress
    )


def explain(
    policy: PolicyLike, *, file: str | Sequence[str] = (), state: Folder = None, progress: Progress = silent
) -> Explanation:
    """Why rows, columns and files were kept or forgotten."""
    from retention_agent.commands.explain import explain as tell

    with open_workspace(policy, state, progress) as workspace:
        return tell(workspace, (file,) if isinstance(file, str) else file)


def query(
    policy: PolicyLike,
    sql: str,
    *,
    most_rows: int | None = None,
    csv: TextIO | None = None,
    thaw: bool = False,
    state: Folder = None,
    progress: Progress = silent,
) -> QueryResult:
    """Read-only SQL over hot and archived data. With `csv`, the rows go there. Always look at `gaps`."""
    from retention_agent.commands.query import run_query

    with open_workspace(policy, state, progress) as workspace:
        return run_query(workspace, sql, most_rows, csv, thaw)
