"""Running the selectors and the guard on a sample, and carrying their decision to every row."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.reading import Ids, read_rows
from retention_agent.catalog.workspace import Job, Workspace
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.unify import conform
from retention_agent.ledger.reserve import model_view, read_own
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import State
from retention_agent.planner.draft import Draft
from retention_agent.planner.learning.learn import learn
from retention_agent.planner.orders import offer_columns
from retention_agent.planner.sample import KEPT, Decision, Judge, Steps
from retention_agent.planner.sampling import as_sample, gather, sample_share, steps_of

Verdict = tuple[dict[int, BitMap], BitMap]
"""The rows taken by each step, and the rows judged."""


def judge_rows(
    workspace: Workspace, state: State, drafts: list[Draft], reserve: dict[str, pa.Table]
) -> tuple[Decision | None, list[Skip]]:
    """Update the drafts with what the selectors take. There is no decision if no file can be read."""
    policy = workspace.policy
    drafts = [draft for draft in drafts if draft.file.rows or (draft.reserve and draft.file.survey)]
    share = sample_share(policy, [draft.file for draft in drafts])
    stretches, skips = gather(workspace, drafts, reserve, share)
    if not any(len(stretch.ids) for stretch in stretches):
        return None, skips
    sample = as_sample(policy, stretches, share)
    places = [(stretch.draft, stretch.ids) for stretch in stretches]
    del stretches
    workspace.progress("Fitting selectors and measuring accuracy", 0, 0)
    decision = learn(policy, sample, read_own(workspace.tiers, state.baseline) if state.baseline else None)
    if decision.refusal and share < 1:
        return decision, skips

    outside = {id(draft): draft.eligible.copy() for draft in drafts}
    start = 0
    for draft, ids in places:
        here = slice(start, start := start + len(ids))
        _record(
            workspace,
            draft,
            rowset.from_ids(ids),
            _verdict(ids, decision.taken_by[here], decision.judged[here]),
        )
        draft.reserve = (draft.reserve - rowset.from_ids(ids)) | rowset.from_ids(ids[decision.reserve[here]])
        outside[id(draft)] -= rowset.from_ids(ids)
    rest = [draft for draft in drafts if draft.open and outside[id(draft)]]
    if decision.judge:
        task = partial(_judge_file, workspace.job, decision.judge, sample.table.schema)
        tasks = [(draft.file, outside[id(draft)], draft.taken) for draft in rest]
        for draft, (_, verdict) in zip(rest, workspace.pool.map("Scoring", task, tasks), strict=True):
            if isinstance(verdict, FileError):
                skips.append(Skip(draft.file.path, str(verdict), failed=True))
                draft.close()
            else:
                _record(workspace, draft, outside[id(draft)], verdict)
    for draft in drafts:
        if draft.open and draft.judged and draft.whole is None:
            offer_columns(draft, {name.lower(): step for name, step in decision.columns.items()})
    return decision, skips


def _verdict(ids: Ids, taken_by: Steps, judged: np.ndarray) -> Verdict:
    steps: Iterable[int] = np.unique(taken_by[taken_by != KEPT]).tolist()
    return {step: rowset.from_ids(ids[taken_by == step]) for step in steps}, rowset.from_ids(ids[judged])


def _record(workspace: Workspace, draft: Draft, rows: BitMap, verdict: Verdict) -> None:
    """Selectors have their say on eligible rows only, and none over what a rule takes."""
    taken, judged = verdict
    steps = workspace.policy.forget
    free = (rows & draft.eligible).difference(*(ids for i, ids in draft.taken.items() if steps[i].is_order))
    for i in {*draft.taken, *taken}:
        if not steps[i].is_order:
            draft.taken[i] = (draft.taken.get(i, BitMap()) - rows) | (taken.get(i, BitMap()) & free)
    draft.judged |= judged & draft.eligible


def _judge_file(
    job: Job, judge: Judge, schema: pa.Schema, task: tuple[SourceFile, BitMap, dict[int, BitMap]]
) -> Verdict:
    file, rows, earlier = task
    taken: dict[int, BitMap] = {}
    judged = BitMap()
    for ids, table in read_rows(job, file, only=rows):
        seed = (int(file.lineage.id[:7], 16) + int(ids[0]) + job.policy.seed) % 2**31
        try:
            values = conform(model_view(table), schema)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise FileError("a column's type differs from that in the sampled files") from None
        found, seen = _verdict(ids, *judge(values, steps_of(earlier, ids), seed))
        judged |= seen
        for step, chosen in found.items():
            taken.setdefault(step, BitMap()).update(chosen)
    return taken, judged
