"""A policy's runs, from its ledger."""

from dataclasses import dataclass, field
from datetime import datetime

from retention_agent.catalog.workspace import Workspace
from retention_agent.errors import UsageError
from retention_agent.ledger.manifest import Manifest
from retention_agent.ledger.results import RunResult, Totals
from retention_agent.report.savings import Saving, monthly_saving


@dataclass(frozen=True)
class PastRun:
    run: str
    time: datetime
    user: str
    operation: str
    status: str
    rows_taken: int = 0
    """Negative for a restore."""
    reclaimed: int = 0
    loss_bound: float | None = None
    hot_bytes: int | None = None
    archived_bytes: int = 0


@dataclass(frozen=True)
class Report:
    policy: str
    source: str
    result: RunResult | None
    """The run that was asked for; by default the latest run or plan that found work."""
    totals: Totals
    history: tuple[PastRun, ...]
    """Oldest first."""
    saving: Saving = field(default_factory=Saving)
    html: str | None = None
    """The file that it was also written to."""

    exit_code = 0


def past_run(end: Manifest) -> PastRun:
    totals, result = end.totals or Totals(), end.result
    status, rows = end.status or "recovered", 0
    if result:
        status, rows = result.status, result.rows.before - result.rows.after
    elif end.restore:
        status, rows = end.restore.status, -sum(file.rows for file in end.restore.files)
    reclaimed = result.bytes.reclaimed if result else 0
    facts = (rows, reclaimed, totals.loss_bound, totals.hot_bytes, totals.archived_bytes)
    return PastRun(end.run, end.time, end.user, end.operation, status, *facts)


def build_report(workspace: Workspace, run: str | None = None) -> Report:
    workspace.read_ledger()
    ends = [manifest for manifest in workspace.journal.manifests() if manifest.phase == "end"]
    results = {end.run: end.result for end in ends if end.result}
    # Plans, and runs that changed nothing, are known to the state folder only.
    unrecorded = [result for result in workspace.folder.recent_results() if result.run not in results]
    if run is None:
        newest = ends[-1].run[:15] if ends else ""
        known = [*results.values(), *(result for result in unrecorded if result.run[:15] >= newest)]
        result = next(
            (r for r in reversed(known) if r.status != "nothing_to_do"), known[-1] if known else None
        )
    else:
        result = results.get(run) or next((result for result in unrecorded if result.run == run), None)
        if result is None and all(end.run != run for end in ends):
            raise UsageError(f"there is no run {run}; `report` without --run lists them")
    totals = (ends[-1].totals if ends else None) or Totals()
    policy, history = workspace.policy, tuple(map(past_run, ends))
    return Report(policy.name, policy.source.path, result, totals, history, monthly_saving(policy, totals))
