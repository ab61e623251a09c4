"""Samples the files, asks the guard for a decision, and writes it into the drafts."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.guard.decision import Decision, decide
from retention_agent.guard.fitted_pipeline import FittedPipeline
from retention_agent.guard.sample import BatchFunction
from retention_agent.guard.state import GuardState
from retention_agent.ledger.reserve_file import read_guard_file
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.draft import Draft, updated
from retention_agent.planner.sample.build import build_sample
from retention_agent.planner.sample.read import Segment, read_sample
from retention_agent.planner.selection.score_unsampled import (
    UnsampledRows,
    rows_by_step,
    score_file,
    sum_file,
)
from retention_agent.policy.model import Policy
from retention_agent.rules.steps import is_selector_label
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.process_tuning import release_memory


def decide_files(
    context: TaskContext, pool: Pool, state: LedgerState, drafts: list[Draft], reserve: Mapping[str, pa.Table]
) -> tuple[list[Draft], Decision | None]:
    """The drafts with what the selectors take. There is no decision if no file can be read."""
    policy = context.policy
    rows = read_sample(context, pool, drafts, reserve)
    drafts, segments = rows.drafts, rows.segments
    if not segments:
        return drafts, None
    sample = build_sample(policy, rows)
    del rows
    schema, row_bytes = sample.table.schema, max(sample.table.nbytes / len(sample.table), 1)
    reader = _UnsampledReader(context, pool, schema, row_bytes)
    if sample.share < 1:
        sample = replace(sample, sum_unsampled=partial(reader.sums, _unsampled_rows(drafts, segments)))
    # Idle worker processes would hold memory that the sample has been given.
    pool.stop_workers()
    release_memory()
    pool.progress("Fitting selectors and measuring accuracy", 0, 0)
    if state.baseline:
        stored = GuardState.from_bytes(read_guard_file(context.tiers, state.baseline))
    else:
        stored = _state_from_ledger(policy, state)
    decision = decide(policy, sample, stored)
    if decision.refusal and sample.share < 1:
        return drafts, decision
    del sample
    release_memory()

    drafts, unsampled = _with_sampled_rows(policy, drafts, segments, decision)
    drafts = updated(drafts, reader.scored(decision.fitted, unsampled))
    columns = {name.lower(): step for name, step in decision.columns.items()}
    return [
        d.with_columns(columns) if d.changeable and d.judged and d.whole is None else d for d in drafts
    ], decision


def _state_from_ledger(policy: Policy, state: LedgerState) -> GuardState:
    """The guard's state where none is stored. The ledger still tells how many rows selectors have taken."""
    files = state.files.values()
    takes = (take for file in files for take in file.takes if take.kind == "rows")
    forgotten = sum(
        len(rows) for take in takes for label, rows in take.steps.items() if is_selector_label(label)
    )
    if not forgotten:
        return GuardState(policy.seed)
    hot = sum(len(file.ids) for file in files if file.content)
    return GuardState(policy.seed, hot, sum(len(file.judged) for file in files), {"": forgotten})


def _with_sampled_rows(
    policy: Policy, drafts: list[Draft], segments: list[Segment], decision: Decision
) -> tuple[list[Draft], list[tuple[Draft, BitMap]]]:
    """The drafts with the decision on their sampled rows, and each one's other eligible rows."""
    drafts, unsampled, end = drafts.copy(), [draft.eligible for draft in drafts], 0
    for segment in segments:
        ids, number = segment.ids, segment.number
        here, rows = slice(end, end := end + len(ids)), rowset.from_ids(ids)
        taken, judged = (
            rows_by_step(ids, decision.taken_by[here]),
            rowset.from_ids(ids[decision.judged[here]]),
        )
        draft = _with_verdict(policy, drafts[number], rows, taken, judged)
        reserve = (draft.reserve - rows) | rowset.from_ids(ids[decision.reserve[here]])
        drafts[number], unsampled[number] = replace(draft, reserve=reserve), unsampled[number] - rows
    return drafts, [(d, rows) for d, rows in zip(drafts, unsampled, strict=True) if d.changeable and rows]


def _unsampled_rows(drafts: list[Draft], segments: list[Segment]) -> list[tuple[Draft, BitMap]]:
    """Each sampled file's other rows that a model may be trained on."""
    rows = {number: d.staying - d.evaluation - d.reserve for number, d in enumerate(drafts) if d.sampled}
    for segment in segments:
        rows[segment.number] -= rowset.from_ids(segment.ids)
    return [(drafts[number], left) for number, left in rows.items() if left]


@dataclass(frozen=True)
class _UnsampledReader:
    """Has the workers read the rows outside the sample, in the sample's schema."""

    context: TaskContext
    pool: Pool
    schema: pa.Schema
    row_bytes: float

    def sums(
        self, files: list[tuple[Draft, BitMap]], columns: Collection[str], function: BatchFunction
    ) -> Iterator[Any]:
        task = partial(sum_file, self.context, function, self._only(columns))
        for _, found in self.pool.map("Training on all rows", task, self._tasks(files), holds_models=True):
            # A file that can't be read fails again when it is scored, and is reported then.
            yield from () if isinstance(found, FileError) else (found,)

    def scored(self, fitted: FittedPipeline, files: list[tuple[Draft, BitMap]]) -> Iterator[Draft]:
        if not fitted.steps:
            yield from (replace(draft, judged=draft.judged | rows) for draft, rows in files if fitted.final)
            return
        task = partial(score_file, self.context, fitted, self._only(fitted.encoder.columns))
        answers = self.pool.map("Scoring", task, self._tasks(files), holds_models=True)
        for (draft, rows), (_, taken) in zip(files, answers, strict=True):
            if isinstance(taken, FileError):
                yield draft.skipped_for_error(taken)
            elif taken is not None:
                yield _with_verdict(
                    self.context.policy, draft, rows, taken, rows if fitted.final else BitMap()
                )

    def _only(self, columns: Collection[str]) -> pa.Schema:
        return pa.schema([field for field in self.schema if field.name in columns])

    def _tasks(self, files: list[tuple[Draft, BitMap]]) -> list[UnsampledRows]:
        return [UnsampledRows(i, d.file, rows, d.taken, self.row_bytes) for i, (d, rows) in enumerate(files)]


def _with_verdict(
    policy: Policy, draft: Draft, rows: BitMap, taken: Mapping[int, BitMap], judged: BitMap
) -> Draft:
    """Replaces what selectors take of these rows. They take only eligible rows that no rule takes."""
    by_rules = {i: ids for i, ids in draft.taken.items() if policy.forget[i].is_rule}
    free = (rows & draft.eligible).difference(*by_rules.values())
    by_selectors = {
        i: (draft.taken.get(i, BitMap()) - rows) | (taken.get(i, BitMap()) & free)
        for i in {*draft.taken, *taken}
        if not policy.forget[i].is_rule
    }
    return replace(draft, taken=by_rules | by_selectors, judged=draft.judged | (judged & draft.eligible))
