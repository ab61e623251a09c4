"""Running the selectors and the guard on a sample, and carrying their decision to every row."""

from functools import partial

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.guard.decide import decide
from retention_agent.guard.interface import Decision, RowScorer
from retention_agent.guard.state import GuardState
from retention_agent.ledger.reserve_file import read_guard_file
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.apply_rules import offer_columns
from retention_agent.planner.draft import Draft
from retention_agent.planner.sample.build import build_sample
from retention_agent.planner.sample.read import read_sample
from retention_agent.planner.scoring import Unsampled, Verdict, score_file, verdict_of
from retention_agent.policy.labels import ERASE, StepLabel
from retention_agent.policy.model import Policy
from retention_agent.rules.steps import RULES
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.process_tuning import release_memory


def judge_rows(
    context: TaskContext, pool: Pool, state: LedgerState, drafts: list[Draft], reserve: dict[str, pa.Table]
) -> tuple[Decision | None, list[Skip]]:
    """Update the drafts with what the selectors take. There is no decision if no file can be read."""
    drafts = [draft for draft in drafts if draft.file.rows or (draft.reserve and draft.file.survey)]
    gathered = read_sample(context, pool, drafts, reserve)
    places, skips = [(stretch.draft, stretch.ids) for stretch in gathered.stretches], gathered.skips
    if not places:
        return None, skips
    sample = build_sample(context.policy, gathered)
    del gathered
    # Idle worker processes would hold memory that the sample has been given.
    pool.stop_workers()
    release_memory()
    pool.progress("Fitting selectors and measuring accuracy", 0, 0)
    memory = (
        read_guard_file(context.tiers, state.baseline) if state.baseline else _counted(context.policy, state)
    )
    decision = decide(context.policy, sample, memory)
    if decision.refusal and sample.share < 1:
        return decision, skips
    schema = sample.table.schema
    del sample
    release_memory()

    outside = {id(draft): draft.eligible.copy() for draft in drafts}
    start = 0
    for draft, ids in places:
        here, rows = slice(start, start := start + len(ids)), rowset.from_ids(ids)
        _record(context.policy, draft, rows, verdict_of(ids, decision.taken_by[here], decision.judged[here]))
        draft.reserve = (draft.reserve - rows) | rowset.from_ids(ids[decision.reserve[here]])
        outside[id(draft)] -= rows
    if decision.judge:
        rest = [(draft, outside[id(draft)]) for draft in drafts if draft.open and outside[id(draft)]]
        skips += _judge_rest(context, pool, decision.judge, schema, rest)
    for draft in drafts:
        if draft.open and draft.judged and draft.whole is None:
            offer_columns(draft, {name.lower(): step for name, step in decision.columns.items()})
    return decision, skips


def _counted(policy: Policy, state: LedgerState) -> bytes | None:
    """If the guard's record is lost, the ledger still tells how many rows selectors have taken."""
    files = state.files.values()
    steps = (
        step for file in files for take in file.takes if take.kind == "rows" for step in take.steps.items()
    )
    forgotten = sum(len(rows) for label, rows in steps if _may_cost_accuracy(label))
    hot, judged = (
        sum(len(file.ids) for file in files if file.content),
        sum(len(file.judged) for file in files),
    )
    return GuardState(policy.seed, hot, judged, {"": forgotten}).to_bytes() if forgotten else None


def _may_cost_accuracy(label: str) -> bool:
    """Whether the rows that a past step took count against the loss budget."""
    step = StepLabel.parse(label)
    return not (step.selector in RULES or step.is_duplicates or label == ERASE)


def _judge_rest(
    context: TaskContext, pool: Pool, judge: RowScorer, schema: pa.Schema, rest: list[tuple[Draft, BitMap]]
) -> list[Skip]:
    if not judge.scores_rows:
        for draft, rows in rest if judge.final else ():
            draft.judged |= rows
        return []
    needed = pa.schema([field for field in schema if field.name in judge.columns])
    tasks = [Unsampled(number, draft.file, rows, draft.taken) for number, (draft, rows) in enumerate(rest)]
    skips = []
    answers = pool.map("Scoring", partial(score_file, context, judge, needed), tasks, heavy=True)
    for (draft, rows), (_, verdict) in zip(rest, answers, strict=True):
        if isinstance(verdict, FileError):
            skips.append(Skip(draft.file.path, str(verdict), failed=True))
            draft.close()
        else:
            _record(context.policy, draft, rows, verdict)
    return skips


def _record(policy: Policy, draft: Draft, rows: BitMap, verdict: Verdict) -> None:
    """Selectors have their say on eligible rows only, and none over what a rule takes."""
    taken, judged = verdict
    steps = policy.forget
    free = (rows & draft.eligible).difference(*(ids for i, ids in draft.taken.items() if steps[i].is_rule))
    for i in {*draft.taken, *taken}:
        if not steps[i].is_rule:
            draft.taken[i] = (draft.taken.get(i, BitMap()) - rows) | (taken.get(i, BitMap()) & free)
    draft.judged |= judged & draft.eligible
