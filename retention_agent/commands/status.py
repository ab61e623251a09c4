"""`status` and `report`: a policy's totals, runs and known damage, read without taking its lock."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain

from retention_agent.commands.savings import monthly_saving
from retention_agent.errors import RetentionError, UsageError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.health import quick_check
from retention_agent.ledger.impact import Impact
from retention_agent.ledger.manifest import Manifest
from retention_agent.ledger.results import LEDGER, Problem, Totals
from retention_agent.ledger.state_folder import known_policies, state_root
from retention_agent.planner.validation import load_outline
from retention_agent.policy.mistakes import PolicyError, PolicyKeyError
from retention_agent.policy.model import Policy
from retention_agent.policy.schedule import next_scheduled_time
from retention_agent.report.impact import bound_kind, keeps_fair_sample, targets
from retention_agent.report.status import LastRun, PastRun, PolicyStatus, Report, Statuses, TargetLoss
from retention_agent.workspace import Folder, PolicyLike, Workspace


def all_statuses(state_folder: Folder) -> Statuses:
    statuses, errors = [], []
    for file in known_policies(state_root(state_folder)):
        try:
            statuses.append(policy_status(file, state_folder))
        except RetentionError as error:
            errors.append(f"{file}: {_without_file(error)}")
    return Statuses(tuple(statuses), tuple(errors))


def _without_file(error: RetentionError) -> str:
    """An error's message, without the name of the policy file if it starts with that."""
    if isinstance(error, PolicyError):
        return "\n".join([error.mistakes[0].without_file, *map(str, error.mistakes[1:])])
    return error.mistake.without_file if isinstance(error, PolicyKeyError) else str(error)


def policy_status(policy: PolicyLike, state_folder: Folder) -> PolicyStatus:
    with Workspace(policy if isinstance(policy, Policy) else load_outline(policy), state_folder) as workspace:
        return _read_status(workspace)


def _read_status(workspace: Workspace) -> PolicyStatus:
    policy, folder, journal = workspace.policy, workspace.folder, workspace.ledger.journal
    state = workspace.ledger.read(repairing=True)
    newest_first = map(journal.read, range(state.number, 0, -1))
    ends = (m for m in newest_first if isinstance(m, Manifest) and m.phase == "end")
    end = next(ends, None)
    totals = state.totals()
    problems = quick_check(journal, workspace.context.tiers, state, folder.known_problems())
    if state.number < (seen := int(folder.note("ledger") or 0)):
        problems.append(Problem("missing", LEDGER, f"its files {state.number + 1} to {seen} are missing"))
    last = LastRun(end.run, end.time, _past_run(end).status) if end else None
    # A run that changed nothing is known to the state folder only.
    hot_bytes, saved = totals.hot_bytes, folder.last_result()
    if saved and (end is None or (saved.run != end.run and folder.last_result_time() > end.time)):
        last, hot_bytes = LastRun(saved.run, folder.last_result_time(), saved.status), saved.bytes.after
    losses = _target_losses(policy, totals.loss_bound, chain([end] if end else [], ends))
    nearest = max(losses, key=lambda one: (one.loss_bound or 0) / max(one.max_loss, 1e-9), default=None)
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
        loss_bound=nearest.loss_bound if nearest else totals.loss_bound,
        max_loss=nearest.max_loss if nearest else None,
        loss_kind=nearest.kind if nearest else None,
        targets=losses,
        last_run=last,
        next_run=next_scheduled_time(policy, datetime.now(UTC)),
        unfinished_run=state.unfinished.run if state.unfinished else None,
        lost_rows=totals.lost_rows,
        problems=tuple(problems),
        saving=monthly_saving(policy, totals),
    )


def _impact_behind(bound: float | None, ends: Iterable[Manifest]) -> Impact | None:
    """The figures of the first of these runs that recorded this bound. Later runs carry it forward."""
    impacts = (end.result.impact for end in ends if end.result and end.result.impact)
    return None if bound is None else next((one for one in impacts if one.loss_bound == bound), None)


def _target_losses(
    policy: Policy, bound: float | None, newest_first: Iterable[Manifest]
) -> tuple[TargetLoss, ...]:
    """The loss of each of the policy's targets. A bound that names no target is taken for the first's."""
    if not policy.target:
        return ()
    impact, first = _impact_behind(bound, newest_first), policy.target[0].column
    measured: dict[str, tuple[float | None, str | None]] = (
        {(one.target or first).lower(): (one.loss_bound, bound_kind(one)) for one in targets(impact)}
        if impact
        else {first.lower(): (bound, None)}
    )
    return tuple(
        TargetLoss(
            target.column,
            policy.max_loss_of(target),
            *measured.get(target.column.lower(), (None, None)),
        )
        for target in policy.target
    )


def _history(ends: list[Manifest]) -> Iterator[PastRun]:
    for position, past in enumerate(map(_past_run, ends)):
        impact = _impact_behind(past.loss_bound, (ends[i] for i in range(position, -1, -1)))
        yield replace(past, loss_kind=bound_kind(impact) if impact else None)


def _past_run(end: Manifest) -> PastRun:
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
    """The history, and the result of `run` or else of the latest run or plan that found work."""
    ledger.read()
    ends = [manifest for manifest in ledger.journal.manifests() if manifest.phase == "end"]
    results = {end.run: end.result for end in ends if end.result}
    # Plans, and runs that changed nothing, are known to the state folder only.
    unrecorded = [result for result in ledger.folder.recent_results() if result.run not in results]
    if run is None:
        newest = ends[-1].run[:15] if ends else ""  # A run's id starts with its time, to the second.
        known = [*results.values(), *(result for result in unrecorded if result.run[:15] >= newest)]
        result = next(
            (r for r in reversed(known) if r.status != "nothing_to_do"), known[-1] if known else None
        )
    else:
        result = results.get(run) or next((result for result in unrecorded if result.run == run), None)
        if result is None and all(end.run != run for end in ends):
            raise UsageError(f"there is no run {run}; `report` without --run lists them")
    totals = (ends[-1].totals if ends else None) or Totals()
    policy, history = ledger.policy, tuple(_history(ends))
    # What an interrupted run took is not in any result.
    fair = all(past.status != "recovered" for past in history) and all(
        keeps_fair_sample(one) for one in (*results.values(), result) if one and one.files_changed
    )
    saving = monthly_saving(policy, totals)
    return Report(policy.name, policy.source.path, result, totals, history, saving, fair_sample=fair)
