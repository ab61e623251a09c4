"""Selectors side by side, on the guard's own test rows and model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from ruamel.yaml import YAML, YAMLError

from retention_agent.catalog.context import TaskContext
from retention_agent.commands.comparison import Comparison, Trial
from retention_agent.commands.preview import (
    Preview,
    bytes_of,
    draft_policy,
    draw_rows,
    preview_source,
    trial_workspace,
)
from retention_agent.commands.size_estimates import recompression, written_size
from retention_agent.errors import RetentionError, UsageError
from retention_agent.formats.base import Layout
from retention_agent.guard.budget import LossBudget
from retention_agent.guard.dataset import LearningData
from retention_agent.guard.decision import budget_for
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.interface import KEPT
from retention_agent.guard.search import open_ended, search
from retention_agent.guard.splits import Splits, make_splits
from retention_agent.guard.state import GuardState
from retention_agent.ledger.results import listed
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.apply_rules import take_repeats
from retention_agent.planner.sample.build import build_sample, steps_of
from retention_agent.planner.sample.read import SampledRows, Segment
from retention_agent.policy.model import Policy, auto_step
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.progress import Progress
from retention_agent.selectors.base import Selector
from retention_agent.selectors.registry import selector_class

Entry = dict[str, object]
_DEFAULTS: tuple[Entry, ...] = (
    {"selector": "coreset", "fraction": 0.75},
    {"selector": "coreset", "fraction": 0.95},
    {"selector": "evolutionary"},
    {"selector": "enn"},
    {"selector": "autoencoder", "fraction": 0.1},
    {"selector": "pca", "fraction": 0.25},
    {"selector": "random", "fraction": 0.75},
)
_FILES_OPENED = 200


def _entry(written: str) -> Entry:
    """A name, or a step as a policy writes it."""
    try:
        entry = YAML(typ="safe", pure=True).load(written)
    except YAMLError:
        entry = None
    if entry == "auto":
        return dict(auto_step(has_target=True))
    entry = entry if isinstance(entry, dict) else {"selector": written}
    step = selector_class(str(entry.get("selector"))).model_construct(**entry)
    if step.fraction is None and not step.has_rule():
        entry["fraction"] = 0.75 if step.axis == "rows" else 0.25
    return entry


def _entries(selectors: Sequence[str], keeps: Sequence[float]) -> list[Entry]:
    entries = list(map(_entry, selectors) if selectors else _DEFAULTS)
    sized = [entry | {"fraction": round(1 - keep, 6)} for entry in entries for keep in keeps]
    return list({repr(entry): entry for entry in sized or entries}.values())


def _without_location(error: RetentionError) -> str:
    """The complaint that the guard wrapped with a policy's file and line. The user wrote no policy."""
    return str(error.__cause__ if isinstance(error.__cause__, UsageError) else error)


@dataclass
class _Bench:
    """All trials share one exam, so that the model of all the data is fitted once."""

    context: TaskContext
    pool: Pool
    seen: Preview
    stretches: list[Segment]
    exam: Evaluator
    rows: int
    bytes: int
    like: Layout

    def __post_init__(self) -> None:
        sample = self.exam.problem.sample
        self.table = sample.table.drop_columns(list(sample.partitions))
        self.written = written_size(self.table, self.like)

    def trial(self, entry: Entry, policy: Policy) -> Trial:
        started, name = time.monotonic(), policy.forget[0].selector
        try:
            exam = Evaluator(self._problem(policy), self.exam.layout)
            steps = open_ended(exam.problem)
            fractions = search(LossBudget(exam), steps).chosen.fractions if steps else {}
            kept, selection = exam.after(fractions), exam.chain.select(fractions)
        except RetentionError as error:
            return Trial(name, entry, reason=_without_location(error))
        seconds, model = round(time.monotonic() - started, 2), exam.models[0]
        left = self.table.filter(selection.taken_by == KEPT)
        for column in selection.columns:
            left = left.set_column(left.schema.get_field_index(column), column, pa.nulls(len(left)))
        return Trial(
            name,
            entry,
            rows=round(self.rows * len(left) / len(self.table)),
            columns=left.num_columns - len(selection.columns),
            bytes=round(self.bytes * min(1, written_size(left, self.like) / self.written)),
            score=exam.score(self.exam.guess(model, kept)),
            random=exam.score(self.exam.guess(model, exam.at_random(kept))),
            seconds=seconds,
        )

    def _problem(self, policy: Policy) -> LearningData:
        problem = replace(self.exam.problem, policy=policy)
        if not policy.forget[0].removes_duplicate_rows:
            return problem
        for draft in self.seen.drafts:
            draft.taken = {}
        take_repeats(replace(self.context, policy=policy), self.pool, LedgerState(), self.seen.drafts)
        taken_by = np.concatenate([steps_of(part.draft.taken, part.ids) for part in self.stretches])
        return replace(problem, sample=replace(problem.sample, taken_by=taken_by))


def _one_round(layout: Splits) -> Splits:
    """The guard repeats cross-validation on small tables. For a first look, each row is tested once."""
    if layout.truth is None:
        return layout
    tests = np.concatenate([fold.test for fold in layout.folds])
    count = len(np.unique(tests))
    folds = int(np.searchsorted(np.cumsum([len(fold.test) for fold in layout.folds]), count)) + 1
    return replace(layout, folds=layout.folds[:folds], truth=layout.truth.rows(np.arange(len(tests)) < count))


def _exam(policy: Policy, gathered: SampledRows) -> tuple[Evaluator, list[str]]:
    """The sample stands in for the whole source."""
    try:
        problem = LearningData.of(policy, build_sample(policy, gathered), GuardState(policy.seed))
    except UsageError as error:
        raise UsageError(_without_location(error)) from None
    layout = _one_round(make_splits(problem))
    if layout.truth is None or not problem.names:
        lack = (
            "too few different rows have a value of it"
            if problem.names
            else "no other column can be an input"
        )
        raise UsageError(f"`{policy.target}` can't be predicted: {lack}")
    budget, notes = budget_for(problem, layout)
    if budget.unlearnt:
        notes.append(
            f"The model predicts {policy.target!r} no better than a constant, so the scores say little."
        )
    if layout.certified:
        notes.append(f"Scores are on {len(budget.exam.test):,} rows that no selector was fitted on.")
    else:
        notes.append("Scores are cross-validated. With so few rows, small differences are chance.")
    return budget.exam, notes


def compare(
    place: Mapping[str, str],
    keys: Mapping[str, object],
    selectors: Sequence[str],
    keeps: Sequence[float],
    most_rows: int,
    progress: Progress,
) -> Comparison:
    """`keys` are those of a policy, such as `target` and `ignore`."""
    entries = _entries(selectors, keeps)
    with trial_workspace(place, progress, **keys) as workspace:
        policies = [
            draft_policy(workspace.context.local_scratch, place, **keys, forget=[entry]) for entry in entries
        ]
        seen = preview_source(workspace.context, workspace.pool, _FILES_OPENED)
        gathered, files = (
            draw_rows(workspace.context, workspace.pool, seen, most_rows),
            [draft.file for draft in seen.drafts],
        )
        progress("Fitting a model to all the data", 0, 0)
        # The guard looks for columns that give the target away only when a step learns.
        any_step: Selector = selector_class("random")(selector="random", fraction=0)
        exam, notes = _exam(workspace.policy.model_copy(update={"forget": (any_step,)}), gathered)
        total = bytes_of(seen.readable)
        rows = round(sum(file.rows for file in files) * total / sum(file.entry.size for file in files))
        like = max(files, key=lambda file: file.entry.size).layout
        assert like is not None
        bench, trials = (
            _Bench(workspace.context, workspace.pool, seen, gathered.stretches, exam, rows, total, like),
            list[Trial](),
        )
        for entry, policy in zip(entries, policies, strict=True):
            progress("Trying selectors", len(trials), len(entries))
            trials.append(bench.trial(entry, policy))
        shares = recompression(workspace.context, files)
    model = exam.models[0]
    return Comparison(
        source=place["path"],
        target=str(keys["target"]),
        task="regression" if exam.y.regression else "classification",
        metric=exam.metric,
        model=model,
        rows=rows,
        columns=bench.table.num_columns,
        bytes=total,
        score=exam.score(exam.guess(model, exam.everything)),
        sampled_rows=len(bench.table),
        selectors=tuple(trials),
        recompression={method: round(total * share) for method, share in shares.items()},
        notes=tuple(notes),
        skipped=listed(seen.skips),
    )
