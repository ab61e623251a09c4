"""Trains the guard's models on subsets of the sample, and predicts the test rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from blake3 import blake3

from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.guard.encoded_sample import EncodedSample, with_policy_location
from retention_agent.guard.metrics import metric_score
from retention_agent.guard.models import fit_predict
from retention_agent.guard.pipeline import Fractions, SelectorPipeline
from retention_agent.guard.row_hashes import uniform
from retention_agent.guard.sample import KEPT
from retention_agent.guard.splits import Splits
from retention_agent.policy.model import Metric

_RANDOM_SALT, _PART_SALT = 4 << 32, 5 << 32
_CACHE_BYTES = 100_000_000


@dataclass(frozen=True, eq=False)
class TrainingSubset:
    """The rows and columns that a model is trained on, for each fold. Subsets compare by content."""

    rows: tuple[Mask, ...]
    columns: tuple[Mask, ...]

    @cached_property
    def _digest(self) -> bytes:
        return blake3(np.packbits(np.concatenate([*self.rows, *self.columns])).tobytes()).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainingSubset) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @property
    def row_count(self) -> int:
        """The sum over all folds."""
        return int(sum(rows.sum() for rows in self.rows))

    def within(self, rows: Mask) -> TrainingSubset:
        return TrainingSubset(tuple(kept & rows for kept in self.rows), self.columns)

    def random_part(self, share: float) -> TrainingSubset:
        """The subset within a random share of the sample, which is the same for every subset."""
        return self if share >= 1 else self.within(uniform(np.arange(len(self.rows[0])), _PART_SALT) < share)


class Evaluator:
    """Measures one target, whose `data` and `splits` may be others than the pipeline was fitted on."""

    def __init__(self, data: EncodedSample, pipeline: SelectorPipeline, splits: Splits) -> None:
        assert data.y is not None and splits.test_labels is not None
        self.pipeline, self.data, self.splits = pipeline, data, splits
        self.y, self.test_labels = data.y, splits.test_labels
        self.metrics, self.models = data.metrics, tuple(dict.fromkeys(data.policy.guard.models))
        self.test_rows = np.concatenate([fold.test for fold in splits.folds])
        self.new_rows = splits.selectable | ~data.sample.seen
        """The rows that have arrived since the last run, or still wait to be judged."""
        folds = splits.folds
        self.everything = TrainingSubset(
            tuple(fold.train for fold in folds), (data.columns_except(),) * len(folds)
        )
        self.after_rules = TrainingSubset(
            self.everything.within(~data.taken_by_rules).rows,
            (data.columns_except(data.sample.rule_columns),) * len(folds),
        )
        self._fold_pipelines = [
            pipeline if splits.certifiable else pipeline.without(f.held_out) for f in folds
        ]
        self._cache: dict[tuple[str, TrainingSubset], Floats] = {}

    def subset_after(self, fractions: Fractions) -> TrainingSubset:
        """What the pipeline leaves to train on. Under cross-validation it selects anew in each fold."""
        selections = [pipeline.select(fractions) for pipeline in self._fold_pipelines]
        rows = (rows & (s.taken_by == KEPT) for rows, s in zip(self.everything.rows, selections, strict=True))
        columns = (self.data.columns_except({*s.columns, *self.data.sample.rule_columns}) for s in selections)
        return TrainingSubset(tuple(rows), tuple(columns))

    def random_like(self, subset: TrainingSubset) -> TrainingSubset:
        """A subset of the same size, left by taking at random from what this run could take."""
        data, seed = self.data, self.data.policy.seed + _RANDOM_SALT
        free_rows = self.splits.selectable | (data.sample.taken_by != KEPT)
        free_columns = np.array([feature.forgettable for feature in data.x.features], bool)
        rows = zip(self.everything.rows, subset.rows, strict=True)
        columns = zip(self.everything.columns, subset.columns, strict=True)
        return TrainingSubset(
            tuple(_drop_as_many(whole, left, free_rows, seed) for whole, left in rows),
            tuple(_drop_as_many(whole, left, free_columns, seed) for whole, left in columns),
        )

    def predict(self, model: str, subset: TrainingSubset, only: Mask | None = None) -> Floats:
        """Trains a model on the subset and predicts the test rows, or `only` some of them."""
        if only is None:
            return self._cached_predictions(model, subset)[: len(self.test_rows)]
        return self._fit_predict(model, subset, [fold.test[only[fold.test]] for fold in self.splits.folds])

    def predict_tuning_rows(self, model: str, subset: TrainingSubset) -> Floats:
        return self._cached_predictions(model, subset)[len(self.test_rows) :]

    def score(self, predicted: Floats, metric: Metric | None = None) -> float:
        """By default in the first metric."""
        return metric_score(metric or self.metrics[0], self.test_labels, predicted)

    def _cached_predictions(self, model: str, subset: TrainingSubset) -> Floats:
        """For the test rows, then for the reserve's tuning rows. The least recently used are evicted."""
        predicted = self._cache.pop((model, subset), None)
        if predicted is None:
            folds, with_tuning = self.splits.folds, self.splits.certifiable
            queries = [np.append(fold.test, fold.tuning) if with_tuning else fold.test for fold in folds]
            predicted = self._fit_predict(model, subset, queries)
        self._cache[model, subset] = predicted
        while len(self._cache) > max(4, _CACHE_BYTES // predicted.nbytes):
            del self._cache[next(iter(self._cache))]
        return predicted

    def _fit_predict(self, model: str, subset: TrainingSubset, queries: list[Ints]) -> Floats:
        policy, x, y, predicted = self.data.policy, self.data.x, self.y, []
        for fold, query, rows, columns in zip(
            self.splits.folds, queries, subset.rows, subset.columns, strict=True
        ):
            train, tuning, test = (x.rows(part).columns(columns) for part in (rows, fold.tuning, query))
            with with_policy_location(policy, "guard.models"):
                examples = (train, y.rows(rows)), (tuning, y.rows(fold.tuning))
                predicted.append(fit_predict(model, *examples, test, policy.seed))
        return np.concatenate(predicted)


def _drop_as_many(whole: Mask, left: Mask, free: Mask, seed: int) -> Mask:
    """`whole` without as many items as `left` lacks, drawn at random from those and the `free` ones."""
    pool = np.flatnonzero(whole & (free | ~left))
    drawn = whole.copy()
    drawn[pool[np.argsort(uniform(pool, seed))[: (whole & ~left).sum()]]] = False
    return drawn
