"""Where a policy stands, read from the last manifests without taking the lock."""

from datetime import UTC, datetime

from retention_agent.commands.history import past_run
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.health import quick_check
from retention_agent.ledger.manifest import Manifest
from retention_agent.ledger.results import LEDGER, Problem
from retention_agent.ledger.tiers import Tiers
from retention_agent.policy.schedule import next_scheduled_time
from retention_agent.report.savings import monthly_saving
from retention_agent.report.status import LastRun, PolicyStatus


def policy_status(ledger: Ledger, tiers: Tiers) -> PolicyStatus:
    policy, journal, state = ledger.policy, ledger.journal, ledger.read(repairing=True)
    newest_first = map(journal.read, range(state.number, 0, -1))
    end = next((m for m in newest_first if isinstance(m, Manifest) and m.phase == "end"), None)
    totals, problems = (
        state.totals(),
        quick_check(journal, tiers, state, ledger.folder.known_problems()),
    )
    if state.number < (seen := int(ledger.folder.recall("ledger") or 0)):
        problems.append(Problem("missing", LEDGER, f"the manifests {state.number + 1} to {seen} are missing"))
    last = LastRun(end.run, end.time, past_run(end).status) if end else None
    hot_bytes, idle = totals.hot_bytes, ledger.folder.last_result()
    if idle and (end is None or (idle.run != end.run and ledger.folder.last_result_time() > end.time)):
        last, hot_bytes = (
            LastRun(idle.run, ledger.folder.last_result_time(), idle.status),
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
        next_run=next_scheduled_time(policy, datetime.now(UTC)),
        unfinished_run=state.unfinished.run if state.unfinished else None,
        lost_rows=totals.lost_rows,
        problems=tuple(problems),
        saving=monthly_saving(policy, totals),
    )
