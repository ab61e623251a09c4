"""Measures selectors side by side, with the guard's own test rows and model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from ruamel.yaml import YAML, YAMLError

from retention_agent.catalog.context import TaskContext
from retention_agent.commands.preview import (
    SourceKeys,
    preview_source,
    sample_rows,
    temporary_policy,
    temporary_workspace,
    total_size,
)
from retention_agent.commands.size_estimates import recompressed_shares, written_size
from retention_agent.errors import RetentionError, UsageError
from retention_agent.formats.base import Layout
from retention_agent.guard.budget import LossBudget
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.leakage import exclude_leaking_columns
from retention_agent.guard.pipeline import SelectorPipeline
from retention_agent.guard.sample import KEPT
from retention_agent.guard.search import search_max
from retention_agent.guard.splits import Splits, make_splits
from retention_agent.guard.state import GuardState
from retention_agent.ledger.results import skips_to_list
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.duplicates import take_duplicates
from retention_agent.planner.sample.build import build_sample, step_indices
from retention_agent.planner.sample.read import SampledRows
from retention_agent.policy.mistakes import PolicyKeyError
from retention_agent.policy.model import Policy, auto_step
from retention_agent.report.results import Comparison, Trial
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.progress import Progress
from retention_agent.selectors.registry import selector_class

StepKeys = dict[str, object]
_DEFAULT_STEPS: tuple[StepKeys, ...] = (
    {"selector": "coreset", "fraction": 0.75},
    {"selector": "coreset", "fraction": 0.95},
    {"selector": "evolutionary"},
    {"selector": "enn"},
    {"selector": "autoencoder", "fraction": 0.1},
    {"selector": "pca", "fraction": 0.25},
    {"selector": "random", "fraction": 0.75},
)
_FILES_OPENED = 200


def _parse_step(written: str) -> StepKeys:
    """Parse a selector's name or a step in YAML, and give it a `fraction` if it needs one."""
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


def _steps_to_try(selectors: Sequence[str], keeps: Sequence[float]) -> list[StepKeys]:
    entries = list(map(_parse_step, selectors) if selectors else _DEFAULT_STEPS)
    sized = [entry | {"fraction": round(1 - keep, 6)} for entry in entries for keep in keeps]
    return list({repr(entry): entry for entry in sized or entries}.values())


def _without_location(error: RetentionError) -> str:
    """An error's message without the policy's file and line, since the user wrote no policy."""
    return error.mistake.cause if isinstance(error, PolicyKeyError) else str(error)


@dataclass
class _TrialRunner:
    """Runs trials that share one evaluator, so that the model of all the data is fitted once."""

    context: TaskContext
    pool: Pool
    sampled: SampledRows
    evaluator: Evaluator
    rows: int
    bytes: int
    layout: Layout

    def __post_init__(self) -> None:
        sample = self.evaluator.data.sample
        self.table = sample.table.drop_columns(list(sample.partitions))
        self.written = written_size(self.table, self.layout)

    def run(self, entry: StepKeys, policy: Policy) -> Trial:
        started, name, state = time.monotonic(), policy.forget[0].selector, GuardState(policy.seed)
        shared, model = self.evaluator, self.evaluator.models[0]
        try:
            pipeline = SelectorPipeline.of(self._sample_for(policy), shared.splits, state)
            own, steps = Evaluator(pipeline, shared.splits), pipeline.steps_at_max()
            fractions = search_max(LossBudget(own, state), steps).chosen.fractions if steps else {}
            subset, selection = own.subset_after(fractions), pipeline.select(fractions)
        except RetentionError as error:
            return Trial(name, entry, reason=_without_location(error))
        seconds = round(time.monotonic() - started, 2)
        kept = self.table.filter(selection.taken_by == KEPT)
        for column in selection.columns:
            kept = kept.set_column(kept.schema.get_field_index(column), column, pa.nulls(len(kept)))
        return Trial(
            name,
            entry,
            rows=round(self.rows * len(kept) / len(self.table)),
            columns=kept.num_columns - len(selection.columns),
            bytes=round(self.bytes * min(1, written_size(kept, self.layout) / self.written)),
            score=shared.score(shared.predict(model, subset)),
            random=shared.score(shared.predict(model, own.random_like(subset))),
            seconds=seconds,
        )

    def _sample_for(self, policy: Policy) -> EncodedSample:
        data = replace(self.evaluator.data, policy=policy)
        if not policy.forget[0].removes_duplicate_rows:
            return data
        drafts = take_duplicates(
            replace(self.context, policy=policy), self.pool, LedgerState(), self.sampled.drafts
        )
        taken_by = np.concatenate(
            [step_indices(drafts[s.number].taken, s.ids) for s in self.sampled.segments]
        )
        return replace(data, sample=replace(data.sample, taken_by=taken_by))


def _first_cv_round(splits: Splits) -> Splits:
    """Keeps one round of the cross-validation that the guard repeats on small tables."""
    if splits.test_labels is None:
        return splits
    tests = np.concatenate([fold.test for fold in splits.folds])
    count = len(np.unique(tests))
    folds = int(np.searchsorted(np.cumsum([len(fold.test) for fold in splits.folds]), count)) + 1
    labels = splits.test_labels.rows(np.arange(len(tests)) < count)
    return replace(splits, folds=splits.folds[:folds], test_labels=labels)


def _evaluator(policy: Policy, sampled: SampledRows) -> tuple[Evaluator, list[str]]:
    """The guard's evaluator for the sample as if it were the whole source, with notes on the scores."""
    state = GuardState(policy.seed)
    try:
        data = EncodedSample.of(policy, build_sample(policy, sampled))
    except UsageError as error:
        raise UsageError(_without_location(error)) from None
    splits = _first_cv_round(make_splits(data, state))
    if not data.feature_names:
        raise UsageError(f"`{policy.target}` can't be predicted: no other column can be an input")
    if splits.test_labels is None:
        raise UsageError(f"`{policy.target}` can't be predicted: too few different rows have a value of it")
    data, notes = exclude_leaking_columns(data, splits, state)
    evaluator = Evaluator(SelectorPipeline.of(data, splits, state), splits)
    if LossBudget(evaluator, state).useless_models:
        notes.append(
            f"The model predicts {policy.target!r} no better than a constant guess, so the scores say little."
        )
    if splits.certifiable:
        notes.append(
            f"Scores are on {len(evaluator.test_rows):,} test rows that had no influence on what is kept."
        )
    else:
        notes.append(
            "The table is small, so each row took a turn as a test row. Small differences are chance."
        )
    return evaluator, notes


def compare(
    source: SourceKeys,
    target: str,
    ignore: Sequence[str],
    selectors: Sequence[str],
    keeps: Sequence[float],
    max_rows: int,
    progress: Progress,
) -> Comparison:
    """Try each selector at each share in `keeps`, on a sample of the source."""
    entries, keys = _steps_to_try(selectors, keeps), {"target": target, "ignore": ignore}
    with temporary_workspace(source, progress, **keys) as workspace:
        context, pool = workspace.context, workspace.pool
        policies = [temporary_policy(context.local_scratch, source, **keys, forget=[e]) for e in entries]
        preview = preview_source(context, pool, _FILES_OPENED)
        sampled, files = sample_rows(context, pool, preview, max_rows), [d.file for d in preview.drafts]
        progress("Fitting a model to all the data", 0, 0)
        # The guard looks for columns that give the target away only when a step learns.
        any_step = selector_class("random")(selector="random", fraction=0)
        evaluator, notes = _evaluator(workspace.policy.model_copy(update={"forget": (any_step,)}), sampled)
        total = total_size(preview.readable)
        rows = round(sum(file.rows for file in files) * total / sum(file.entry.size for file in files))
        layout = max(files, key=lambda file: file.entry.size).layout
        assert layout is not None
        runner, trials = _TrialRunner(context, pool, sampled, evaluator, rows, total, layout), list[Trial]()
        for entry, policy in zip(entries, policies, strict=True):
            progress("Trying methods", len(trials), len(entries))
            trials.append(runner.run(entry, policy))
        shares = recompressed_shares(context, files)
    model = evaluator.models[0]
    return Comparison(
        source=str(source["path"]),
        target=target,
        task="regression" if evaluator.y.regression else "classification",
        metric=evaluator.metric,
        model=model,
        rows=rows,
        columns=runner.table.num_columns,
        bytes=total,
        score=evaluator.score(evaluator.predict(model, evaluator.everything)),
        sampled_rows=len(runner.table),
        selectors=tuple(trials),
        recompression={method: round(total * share) for method, share in shares.items()},
        notes=tuple(notes),
        skipped=skips_to_list(preview.skips),
    )
