"""What the command line does, as functions.

Each takes a policy or the path of one. `state` is the state folder, and `progress` hears of long work.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from retention_agent.errors import RetentionError
from retention_agent.ledger.plan import Plan
from retention_agent.ledger.state_folder import known_policies, state_root
from retention_agent.planner.validation import load_outline, load_policy
from retention_agent.policy.mistakes import PolicyError, PolicyKeyError
from retention_agent.policy.model import Policy
from retention_agent.policy.units import parse_duration
from retention_agent.runtime.progress import Progress, silent
from retention_agent.workspace import Workspace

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
    from retention_agent.catalog.indexing import summarise

    with open_workspace(policy, state, progress) as workspace:
        found = workspace.catalog.refresh(workspace.ledger.read())
        return summarise(workspace.policy, workspace.folder.catalog, found)


def plan(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> Plan:
    """Decide and save what to forget. `Plan.result` has the figures."""
    from retention_agent.commands.run import plan_and_save

    with open_workspace(policy, state, progress) as workspace:
        return plan_and_save(workspace)


def apply(
    policy: PolicyLike | Plan,
    plan: Plan | str | None = None,
    *,
    state: Folder = None,
    progress: Progress = silent,
) -> RunResult:
    """Carry out a plan, given itself or its id. Default: the latest that was saved."""
    from retention_agent.commands.run import apply_saved_plan

    if isinstance(policy, Plan):
        policy, plan = policy.policy_file, policy
    with open_workspace(policy, state, progress) as workspace:
        return apply_saved_plan(workspace, plan)


def run(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> RunResult:
    """Plan and apply under one lock."""
    from retention_agent.commands.run import plan_and_apply

    with open_workspace(policy, state, progress) as workspace:
        return plan_and_apply(workspace)


def recover(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> None:
    """Finish or undo an interrupted run, as every command that changes data does first."""
    with open_workspace(policy, state, progress) as workspace, workspace.locked("bear"):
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

    if hold == "forever":
        until = datetime(9999, 12, 31, tzinfo=UTC)
    else:
        until = datetime.now(UTC) + (DEFAULT_HOLD if hold is None else parse_duration(hold))
    request = RestoreRequest(
        run, (file,) if isinstance(file, str) else tuple(file), until, hold is not None, dry_run, where
    )
    with open_workspace(policy, state, progress) as workspace:
        workspace.ledger.require_place()
        if to is not None:
            return restore_to(
                workspace.context, workspace.pool, workspace.catalog, workspace.ledger, request, Path(to)
            )
        with nullcontext(workspace.ledger.read()) if dry_run else workspace.locked("bear") as recorded:
            return restore_in_place(workspace.transaction(recorded, "restore"), workspace.catalog, request)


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

    with (
        open_workspace(policy, state, progress) as workspace,
        nullcontext(workspace.ledger.read()) if dry_run else workspace.locked() as recorded,
    ):
        return remove(workspace.transaction(recorded, "erase"), workspace.catalog, where, dry_run)


def repair(
    policy: PolicyLike, *, dry_run: bool = False, state: Folder = None, progress: Progress = silent
) -> RepairResult:
    """Mend the ledger after damage, and say what is lost."""
    from retention_agent.engine.repair import repair as mend

    with open_workspace(policy, state, progress) as workspace:
        workspace.ledger.require_place()
        with (
            nullcontext(workspace.ledger.read(repairing=True))
            if dry_run
            else workspace.locked("repair") as recorded
        ):
            return mend(workspace.transaction(recorded, "repair"), workspace.catalog, dry_run)


def dismiss(
    policy: PolicyLike, *, file: str | Sequence[str], state: Folder = None, progress: Progress = silent
) -> DismissResult:
    """Acknowledge that these detached files are gone."""
    from retention_agent.engine.dismiss import dismiss as acknowledge

    with open_workspace(policy, state, progress) as workspace:
        workspace.ledger.require_place()
        with workspace.locked() as recorded:
            patterns = (file,) if isinstance(file, str) else file
            return acknowledge(workspace.transaction(recorded, "dismiss"), workspace.catalog, patterns)


def adopt(
    policy: PolicyLike, *, discarded: str | None = None, state: Folder = None, progress: Progress = silent
) -> AdoptResult:
    """Tie the ledger to a source or first tier that has moved, or give up the archive of the policy named."""
    from retention_agent.engine import adopt as adoption

    with open_workspace(policy, state, progress) as workspace:
        opened = workspace.context, workspace.pool, workspace.catalog, workspace.ledger
        return adoption.discard(*opened, discarded) if discarded else adoption.adopt(*opened)


def verify(policy: PolicyLike, *, state: Folder = None, progress: Progress = silent) -> VerifyResult:
    """Check that everything archived can be restored."""
    from retention_agent.engine.verify import verify as check

    with open_workspace(policy, state, progress) as workspace:
        workspace.ledger.require_place()
        return check(workspace.context, workspace.pool, workspace.catalog, workspace.ledger)


def report(
    policy: PolicyLike, *, run: str | None = None, html: Folder = None, state: Folder = None
) -> Report:
    """A run's results and the policy's history. `html` names a file to write them to as a page."""
    from retention_agent.commands.history import build_report

    with open_workspace(policy, state) as workspace:
        built = build_report(workspace.ledger, run)
    if html is None:
        return built
    from retention_agent.report.html import write_html

    return write_html(built, Path(html))


def status(policy: PolicyLike, *, state: Folder = None) -> PolicyStatus:
    """Where a policy stands. It answers while a run is writing."""
    from retention_agent.commands.status import policy_status

    with Workspace(policy if isinstance(policy, Policy) else load_outline(policy), state) as workspace:
        return policy_status(workspace.ledger, workspace.context.tiers)


def statuses(*, state: Folder = None) -> Statuses:
    """The status of every policy that has been used with the state folder."""
    from retention_agent.report.status import Statuses

    found, errors = [], []
    for file in known_policies(state_root(state)):
        try:
            found.append(status(file, state=state))
        except RetentionError as error:
            errors.append(f"{file}: {_without_file(error)}")
    return Statuses(tuple(found), tuple(errors))


def _without_file(error: RetentionError) -> str:
    """An error's message, without the name of the policy file if it starts with that."""
    if isinstance(error, PolicyError):
        return "\n".join([error.mistakes[0].without_file, *map(str, error.mistakes[1:])])
    return error.mistake.without_file if isinstance(error, PolicyKeyError) else str(error)


def file_status(path: Path | str, policy: PolicyLike | None = None, *, state: Folder = None) -> FileStatus:
    """Whether a file was thinned, by this policy or by any that the state folder knows."""
    from retention_agent.commands.file_status import key_in_source, status_of_file
    from retention_agent.report.status import FileStatus

    answers = []
    for candidate in [policy] if policy else known_policies(state_root(state)):
        try:
            workspace = open_workspace(candidate, state)
        except RetentionError:
            if policy:
                raise
            continue
        with workspace:
            key = key_in_source(workspace.context, str(path))
            if key is None and policy and workspace.context.source.stat(str(path).lstrip("/")):
                key = str(path).lstrip("/")
            answers += (
                [] if key is None else [status_of_file(workspace.catalog, workspace.ledger, key, str(path))]
            )
    whose = "this policy" if policy else "any policy that this state folder knows; name the policy to be sure"
    unknown = FileStatus(str(path), thinned=None, note=f"it is not in the source of {whose}")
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
