"""Measures selectors side by side, with the guard's own test rows and models."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from ruamel.yaml import YAML, YAMLError

from retention_agent.catalog.context import TaskContext
from retention_agent.commands.preview import (
    Preview,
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
from retention_agent.guard.fairness import share_shift
from retention_agent.guard.leakage import exclude_leaking_columns
from retention_agent.guard.pipeline import SelectorPipeline
from retention_agent.guard.sample import KEPT, Sample
from retention_agent.guard.search import search_max
from retention_agent.guard.splits import Splits, make_splits
from retention_agent.guard.state import GuardState
from retention_agent.ledger.results import skips_to_list
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.duplicates import take_duplicates
from retention_agent.planner.evaluation_data import mark_evaluation_data
from retention_agent.planner.sample.build import build_sample, step_indices
from retention_agent.planner.sample.read import SampledRows
from retention_agent.policy.mistakes import PolicyKeyError
from retention_agent.policy.model import Policy, auto_step
from retention_agent.report.results import ComparedTarget, Comparison, Trial, TrialScore
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.progress import Progress
from retention_agent.selectors.registry import selector_class

StepKeys = dict[str, object]
_DEFAULT_STEPS: tuple[StepKeys, ...] = (
    {"selector": "balanced", "fraction": 0.75},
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


@dataclass(frozen=True)
class _SourceSize:
    """The estimated size of the source, with the part that is test or validation data."""

    rows: int
    bytes: int
    evaluation_rows: int
    evaluation_bytes: float

    @classmethod
    def of(cls, preview: Preview) -> "_SourceSize":
        total, drafts = total_size(preview.readable), preview.drafts
        scale = total / sum(draft.file.entry.size for draft in drafts)
        return cls(
            round(scale * sum(draft.file.rows for draft in drafts)),
            total,
            round(scale * sum(len(draft.evaluation) for draft in drafts)),
            scale * sum(draft.file.entry.size * len(draft.evaluation) / draft.file.rows for draft in drafts),
        )

    def rows_left(self, share: float) -> int:
        return round(self.evaluation_rows + share * (self.rows - self.evaluation_rows))

    def bytes_left(self, share: float) -> int:
        return round(self.evaluation_bytes + share * (self.bytes - self.evaluation_bytes))


@dataclass
class _TrialRunner:
    """Runs trials that share each target's evaluator, so that the models of all the data are fitted once."""

    context: TaskContext
    pool: Pool
    sampled: SampledRows
    evaluators: list[Evaluator]
    size: _SourceSize
    layout: Layout

    def __post_init__(self) -> None:
        sample = self.evaluators[0].data.sample
        self.table = sample.table.drop_columns(list(sample.partitions))
        self.written = written_size(self.table, self.layout)
        self.targets = tuple(map(_with_best_model, self.evaluators))

    def run(self, entry: StepKeys, policy: Policy) -> Trial:
        started, name, state = time.monotonic(), policy.forget[0].selector, GuardState(policy.seed)
        try:
            sample = self._sample_for(policy)
            views = [(replace(one.data, policy=policy, sample=sample), one.splits) for one in self.evaluators]
            pipeline = SelectorPipeline.of(*views[0], state)
            own, steps = (
                [Evaluator(data, pipeline, splits) for data, splits in views],
                pipeline.steps_at_max(),
            )
            fractions = (
                search_max([LossBudget(one, state) for one in own], steps).chosen.fractions if steps else {}
            )
            subsets, selection = [one.subset_after(fractions) for one in own], pipeline.select(fractions)
        except RetentionError as error:
            return Trial(name, entry, reason=_without_location(error))
        seconds, staying = round(time.monotonic() - started, 2), selection.taken_by == KEPT
        kept = self.table.filter(staying)
        for column in selection.columns:
            kept = kept.set_column(kept.schema.get_field_index(column), column, pa.nulls(len(kept)))
        scores = tuple(
            TrialScore(
                target.target,
                shared.score(shared.predict(target.model, subset)),
                shared.score(shared.predict(target.model, one.random_like(subset))),
                None if shared.y.regression else share_shift(shared.data, sample.hot, staying).size,
            )
            for target, shared, one, subset in zip(self.targets, self.evaluators, own, subsets, strict=True)
        )
        return Trial(
            name,
            entry,
            rows=self.size.rows_left(len(kept) / len(self.table)),
            columns=kept.num_columns - len(selection.columns),
            bytes=self.size.bytes_left(min(1, written_size(kept, self.layout) / self.written)),
            score=scores[0].score,
            random=scores[0].random,
            seconds=seconds,
            share_shift=scores[0].share_shift,
            targets=scores,
        )

    def _sample_for(self, policy: Policy) -> Sample:
        sample = self.evaluators[0].data.sample
        if not policy.forget[0].removes_duplicate_rows:
            return sample
        drafts = take_duplicates(
            replace(self.context, policy=policy), self.pool, LedgerState(), self.sampled.drafts
        )
        taken_by = np.concatenate(
            [step_indices(drafts[s.number].taken, s.ids) for s in self.sampled.segments]
        )
        return replace(sample, taken_by=taken_by)


def _with_best_model(evaluator: Evaluator) -> ComparedTarget:
    """An evaluator's target, with the guarded model that predicts it best. Further metrics break ties."""
    scores = {
        model: [evaluator.score(evaluator.predict(model, evaluator.everything), m) for m in evaluator.metrics]
        for model in evaluator.models
    }
    best, data = max(scores, key=lambda model: scores[model]), evaluator.data
    task = "regression" if evaluator.y.regression else "classification"
    return ComparedTarget(
        data.policy.target[data.position].column, task, evaluator.metrics[0], best, scores[best][0]
    )


def _without_evaluation_data(context: TaskContext, pool: Pool, preview: Preview) -> Preview:
    """The preview with test and validation rows marked, so that none is sampled. Their files still count."""
    drafts = mark_evaluation_data(context, pool, preview.drafts)
    if drafts and all(len(draft.evaluation) == draft.file.rows for draft in drafts):
        raise UsageError(
            f"all of {context.policy.source.path} is test or validation data by its path or a split column, "
            "and selectors leave that whole: name the training data"
        )
    return replace(preview, drafts=[replace(d, skips=tuple(s for s in d.skips if s.failed)) for d in drafts])


def _first_cv_round(splits: Splits) -> Splits:
    """Keeps one round of the cross-validation that the guard repeats on small tables."""
    if splits.test_labels is None:
        return splits
    tests = np.concatenate([fold.test for fold in splits.folds])
    count = len(np.unique(tests))
    folds = int(np.searchsorted(np.cumsum([len(fold.test) for fold in splits.folds]), count)) + 1
    labels = splits.test_labels.rows(np.arange(len(tests)) < count)
    return replace(splits, folds=splits.folds[:folds], test_labels=labels)


def _evaluators(policy: Policy, sampled: SampledRows) -> tuple[list[Evaluator], list[str]]:
    """The guard's evaluator for each target, as if the sample were the source, with notes on the scores."""
    state, evaluators, notes = GuardState(policy.seed), [], []
    try:
        encoded = EncodedSample.of(policy, build_sample(policy, sampled), state)
    except UsageError as error:
        raise UsageError(_without_location(error)) from None
    shared = make_splits(encoded, state)
    encoded = encoded.with_sparse_features(shared.reserve)
    for position, target in enumerate(target.column for target in policy.target):
        data, splits = (
            replace(encoded, position=position),
            _first_cv_round(shared.for_labels(encoded.labels[position])),
        )
        if not data.feature_names and not data.x.extras.sparse:
            raise UsageError(f"`{target}` can't be predicted: no other column can be an input")
        if splits.test_labels is None:
            raise UsageError(f"`{target}` can't be predicted: too few different rows have a value of it")
        data, leak_notes = exclude_leaking_columns(data, splits, state)
        evaluators.append(Evaluator(data, SelectorPipeline.of(data, splits, state), splits))
        notes += leak_notes
        if not LossBudget(evaluators[-1], state).useful_models:
            notes.append(
                f"No model predicts {target!r} better than a constant guess, so the scores say little."
            )
    if shared.certifiable:
        notes.append(
            f"Scores are on {len(evaluators[0].test_rows):,} test rows that had no influence on what is kept."
        )
    else:
        notes.append(
            "The table is small, so each row took a turn as a test row. Small differences are chance."
        )
    return evaluators, notes


def compare(
    source: SourceKeys,
    target: str | Sequence[str],
    ignore: Sequence[str],
    selectors: Sequence[str],
    keeps: Sequence[float],
    max_rows: int,
    progress: Progress,
) -> Comparison:
    """Try each selector at each share in `keeps`, on a sample of the source."""
    if not target:
        raise UsageError("name a target: the column that your models predict")
    entries, keys = _steps_to_try(selectors, keeps), {"target": target, "ignore": ignore}
    with temporary_workspace(source, progress, **keys) as workspace:
        context, pool = workspace.context, workspace.pool
        policies = [temporary_policy(context.local_scratch, source, **keys, forget=[e]) for e in entries]
        preview = _without_evaluation_data(context, pool, preview_source(context, pool, _FILES_OPENED))
        sampled, files = sample_rows(context, pool, preview, max_rows), [d.file for d in preview.drafts]
        progress("Fitting models to all the data", 0, 0)
        # The guard looks for columns that give the target away only when a step learns.
        any_step = selector_class("random")(selector="random", fraction=0)
        evaluators, notes = _evaluators(workspace.policy.model_copy(update={"forget": (any_step,)}), sampled)
        size = _SourceSize.of(preview)
        layout = max(files, key=lambda file: file.entry.size).layout
        assert layout is not None
        runner, trials = _TrialRunner(context, pool, sampled, evaluators, size, layout), list[Trial]()
        for entry, policy in zip(entries, policies, strict=True):
            progress("Trying methods", len(trials), len(entries))
            trials.append(runner.run(entry, policy))
        shares = recompressed_shares(context, files)
    first = runner.targets[0]
    return Comparison(
        source=str(source["path"]),
        target=first.target,
        task=first.task,
        metric=first.metric,
        model=first.model,
        rows=size.rows,
        columns=runner.table.num_columns,
        bytes=size.bytes,
        score=first.score,
        sampled_rows=len(runner.table),
        selectors=tuple(trials),
        recompression={method: round(size.bytes * share) for method, share in shares.items()},
        notes=tuple(notes),
        skipped=skips_to_list(preview.skips),
        targets=runner.targets,
        evaluation_rows=size.evaluation_rows,
    )
