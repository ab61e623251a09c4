"""What the command line does, as functions.

Each takes a policy or its path. `state` is the state folder, and `progress` is called during long work.
Each imports its implementation when it is called, so that quick commands start quickly.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from retention_agent.ledger.plan import Plan
from retention_agent.policy.units import parse_duration
from retention_agent.runtime.progress import Progress, no_progress
from retention_agent.workspace import Folder, PolicyLike, open_workspace

if TYPE_CHECKING:
    import pyarrow as pa

    from retention_agent.ledger import results
    from retention_agent.report.results import Comparison, Explanation, QueryResult, Starter
    from retention_agent.report.status import FileStatus, PolicyStatus, Report, Statuses

DEFAULT_HOLD = timedelta(days=30)


def _patterns(file: str | Sequence[str]) -> tuple[str, ...]:
    return (file,) if isinstance(file, str) else tuple(file)


def index(
    policy: PolicyLike, *, state: Folder = None, progress: Progress = no_progress
) -> results.IndexResult:
    """Update the index of the source's files."""
    from retention_agent.catalog.indexing import summarise_index

    with open_workspace(policy, state, progress) as workspace:
        found = workspace.catalog.refresh(workspace.ledger.read())
        return summarise_index(workspace.policy, workspace.folder.catalog, found)


def plan(policy: PolicyLike, *, state: Folder = None, progress: Progress = no_progress) -> Plan:
    """Work out and save what to archive or delete. `Plan.result` has the figures."""
    from retention_agent.commands.run import plan_and_save

    with open_workspace(policy, state, progress) as workspace:
        return plan_and_save(workspace)


def apply(
    policy: PolicyLike | Plan,
    plan: Plan | str | None = None,
    *,
    state: Folder = None,
    progress: Progress = no_progress,
) -> results.RunResult:
    """Carry out a plan, given itself or its id. Default: the latest that was saved."""
    from retention_agent.commands.run import apply_saved_plan

    if isinstance(policy, Plan):
        policy, plan = policy.policy_file, policy
    with open_workspace(policy, state, progress) as workspace:
        return apply_saved_plan(workspace, plan)


def run(policy: PolicyLike, *, state: Folder = None, progress: Progress = no_progress) -> results.RunResult:
    """Plan and apply under one lock."""
    from retention_agent.commands.run import plan_and_apply

    with open_workspace(policy, state, progress) as workspace:
        return plan_and_apply(workspace)


def recover(policy: PolicyLike, *, state: Folder = None, progress: Progress = no_progress) -> None:
    """Finish or undo an interrupted run, as every command that changes data does first."""
    with open_workspace(policy, state, progress) as workspace, workspace.locked("tolerate"):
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
    progress: Progress = no_progress,
) -> results.RestoreResult:
    """Put archived data back, or write the complete originals under `to`.

    `hold` is a duration or `forever`, 30 days by default.
    """
    from retention_agent.engine.export import restore_to
    from retention_agent.engine.restore import restore_in_place
    from retention_agent.engine.restore_selection import RestoreRequest

    if hold == "forever":
        until = datetime(9999, 12, 31, tzinfo=UTC)
    else:
        until = datetime.now(UTC) + (DEFAULT_HOLD if hold is None else parse_duration(hold))
    request = RestoreRequest(run, _patterns(file), until, hold is not None, dry_run, where)
    with open_workspace(policy, state, progress) as workspace:
        workspace.ledger.require_place()
        if to is not None:
            return restore_to(
                workspace.context, workspace.pool, workspace.catalog, workspace.ledger, request, Path(to)
            )
        with workspace.transaction("restore", "tolerate", dry_run) as transaction:
            return restore_in_place(transaction, workspace.catalog, request)


def erase(
    policy: PolicyLike,
    where: str,
    *,
    dry_run: bool = False,
    state: Folder = None,
    progress: Progress = no_progress,
) -> results.EraseResult:
    """Remove the rows that meet a SQL condition for good, wherever they are. Always look at `remaining`."""
    from retention_agent.engine.erase import erase

    with (
        open_workspace(policy, state, progress) as workspace,
        workspace.transaction("erase", dry_run=dry_run) as transaction,
    ):
        return erase(transaction, workspace.catalog, where, dry_run)


def repair(
    policy: PolicyLike, *, dry_run: bool = False, state: Folder = None, progress: Progress = no_progress
) -> results.RepairResult:
    """Repair the ledger after damage, and say what is lost."""
    from retention_agent.engine.repair import repair

    with open_workspace(policy, state, progress) as workspace:
        workspace.ledger.require_place()
        with workspace.transaction("repair", "repair", dry_run) as transaction:
            return repair(transaction, workspace.catalog, dry_run)


def dismiss(
    policy: PolicyLike, *, file: str | Sequence[str], state: Folder = None, progress: Progress = no_progress
) -> results.DismissResult:
    """Confirm that these files, which have archived data, were deleted on purpose."""
    from retention_agent.engine.dismiss import dismiss

    with open_workspace(policy, state, progress) as workspace:
        workspace.ledger.require_place()
        with workspace.transaction("dismiss") as transaction:
            return dismiss(transaction, workspace.catalog, _patterns(file))


def adopt(
    policy: PolicyLike,
    *,
    discarded: str | None = None,
    state: Folder = None,
    progress: Progress = no_progress,
) -> results.AdoptResult:
    """Update the ledger after the source or the archive has moved, or give up the archive of `discarded`."""
    from retention_agent.engine import adopt as adoption

    with open_workspace(policy, state, progress) as workspace:
        opened = workspace.context, workspace.pool, workspace.catalog, workspace.ledger
        return adoption.discard_archive(*opened, discarded) if discarded else adoption.adopt(*opened)


def verify(
    policy: PolicyLike, *, state: Folder = None, progress: Progress = no_progress
) -> results.VerifyResult:
    """Check that everything archived can be restored."""
    from retention_agent.engine.verify import verify

    with open_workspace(policy, state, progress) as workspace:
        workspace.ledger.require_place()
        return verify(workspace.context, workspace.pool, workspace.catalog, workspace.ledger)


def report(
    policy: PolicyLike, *, run: str | None = None, html: Folder = None, state: Folder = None
) -> Report:
    """A run's results and the policy's history. `html` names a file to write them to as a page."""
    from retention_agent.commands.status import build_report

    with open_workspace(policy, state) as workspace:
        built = build_report(workspace.ledger, run)
    if html is None:
        return built
    from retention_agent.report.html import write_html

    return write_html(built, Path(html))


def status(policy: PolicyLike, *, state: Folder = None) -> PolicyStatus:
    """A policy's totals, last run and known damage. It answers while a run is writing."""
    from retention_agent.commands.status import policy_status

    return policy_status(policy, state)


def statuses(*, state: Folder = None) -> Statuses:
    """The status of every policy that has been used with the state folder."""
    from retention_agent.commands.status import all_statuses

    return all_statuses(state)


def file_status(
    path: Path | str, policy: PolicyLike | None = None, *, state: Folder = None, **s3: str | None
) -> FileStatus:
    """What was removed from a file or a folder, by its marks and the known ledgers. `s3` is as for `init`."""
    from retention_agent.commands.file_status import file_status

    return file_status(str(path), policy, state, s3)


def init(
    source: Path | str,
    target: str | Sequence[str] | None = None,
    *,
    progress: Progress = no_progress,
    **s3: str | None,
) -> Starter:
    """A commented policy for a dataset. `s3` may have `endpoint_url`, `profile` and `region`."""
    from retention_agent.commands.init import write_starter

    return write_starter({"path": source, **s3}, target, progress)


def compare(
    source: Path | str,
    target: str | Sequence[str],
    *,
    selectors: Sequence[str] = (),
    keep: Sequence[float] = (),
    ignore: Sequence[str] = (),
    sample: int = 50_000,
    progress: Progress = no_progress,
    **s3: str | None,
) -> Comparison:
    """Try selectors on at most `sample` rows of a dataset, changing nothing. `s3` is as for `init`."""
    from retention_agent.commands.compare import compare

    return compare({"path": source, **s3}, target, ignore, selectors, keep, sample, progress)


def explain(
    policy: PolicyLike,
    *,
    file: str | Sequence[str] = (),
    state: Folder = None,
    progress: Progress = no_progress,
) -> Explanation:
    """Why rows, columns and files were kept, archived or deleted."""
    from retention_agent.commands.explain import explain

    with open_workspace(policy, state, progress) as workspace:
        return explain(workspace, _patterns(file))


def query(
    policy: PolicyLike,
    sql: str,
    *,
    most_rows: int | None = None,
    csv: TextIO | None = None,
    parquet: Path | str | None = None,
    thaw: bool = False,
    state: Folder = None,
    progress: Progress = no_progress,
) -> QueryResult:
    """Read-only SQL over the source and the archive. Always check `gaps`.

    With `csv` or `parquet`, the rows go there and not into the result.
    """
    from retention_agent.commands.query import run_query

    with open_workspace(policy, state, progress) as workspace:
        if parquet is None:
            return run_query(workspace, sql, most_rows, csv, thaw)
        from retention_agent.commands.query_export import write_parquet

        return write_parquet(workspace, sql, parquet, thaw)


def read(
    policy: PolicyLike,
    view: str = "everything",
    columns: str | Sequence[str] | None = None,
    where: str | None = None,
    *,
    thaw: bool = False,
    state: Folder = None,
) -> pa.RecordBatchReader:
    """Stream a view of `query`, narrowed to `columns` and to the rows that meet the SQL condition `where`.

    It raises if data can't be read, and warns of data that was deleted on purpose.
    """
    from retention_agent.commands.query_export import read_view

    return read_view(policy, view, [columns] if isinstance(columns, str) else columns, where, state, thaw)
