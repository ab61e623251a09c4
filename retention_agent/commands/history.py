"""A policy's runs, from its ledger."""

from retention_agent.errors import UsageError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.manifest import Manifest
from retention_agent.ledger.results import Totals
from retention_agent.report.history import PastRun, Report
from retention_agent.report.savings import monthly_saving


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


def build_report(ledger: Ledger, run: str | None = None) -> Report:
    ledger.read()
    ends = [manifest for manifest in ledger.journal.manifests() if manifest.phase == "end"]
    results = {end.run: end.result for end in ends if end.result}
    # Plans, and runs that changed nothing, are known to the state folder only.
    unrecorded = [result for result in ledger.folder.recent_results() if result.run not in results]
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
    policy, history = ledger.policy, tuple(map(past_run, ends))
    return Report(policy.name, policy.source.path, result, totals, history, monthly_saving(policy, totals))
