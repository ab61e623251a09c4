"""Models trained on some rows and columns of each fold, and their predictions for the test rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from blake3 import blake3

from retention_agent.features.matrix import Floats, Ints, Mask
from retention_agent.guard.checks import too_rare
from retention_agent.guard.dataset import LearningData, with_policy_location
from retention_agent.guard.interface import KEPT
from retention_agent.guard.keys import uniform
from retention_agent.guard.metrics import score
from retention_agent.guard.models import fit_predict
from retention_agent.guard.pipeline import Fractions, Selection, SelectorPipeline
from retention_agent.guard.splits import Splits

_RANDOM, _PART = 4 << 32, 5 << 32
_CACHE_BYTES = 100_000_000


@dataclass(frozen=True)
class TrainingSubset:
    """What a model may be trained on: rows and columns for each fold."""

    rows: tuple[Mask, ...]
    columns: tuple[Mask, ...]

    @cached_property
    def key(self) -> bytes:
        return blake3(np.packbits(np.concatenate([*self.rows, *self.columns])).tobytes()).digest()

    def within(self, rows: Mask) -> TrainingSubset:
        return TrainingSubset(tuple(kept & rows for kept in self.rows), self.columns)

    def part(self, share: float) -> TrainingSubset:
        """A random part of the sample, the same for every selection."""
        return self if share >= 1 else self.within(uniform(np.arange(len(self.rows[0])), _PART) < share)


def applied_chain(problem: LearningData, layout: Splits) -> SelectorPipeline:
    """The selection that is really carried out."""
    truth = layout.truth
    spared = () if truth is None or truth.y.regression else tuple(np.flatnonzero(too_rare(truth)).tolist())
    sample = problem.sample
    untouchable = layout.reserve & (problem.policy.action == "delete")
    withheld = untouchable & sample.eligible & ~sample.reserve & (sample.share == 1)
    return SelectorPipeline(problem, layout.open, layout.held, untouchable, withheld, spared)


class Evaluator:
    def __init__(self, problem: LearningData, layout: Splits) -> None:
        assert problem.y is not None and layout.truth is not None
        self.problem, self.layout, self.y, self.truth = problem, layout, problem.y, layout.truth
        self.metric, self.models = problem.metric, tuple(dict.fromkeys(problem.policy.guard.models))
        self.test = np.concatenate([fold.test for fold in layout.folds])
        self.recent = layout.open | ~problem.sample.seen
        """The rows that are new, or still wait to be judged."""
        self.chain = chain = applied_chain(problem, layout)
        self._chains = [chain if layout.certified else chain.without(fold.hidden) for fold in layout.folds]
        trainable = tuple(fold.train for fold in layout.folds)
        self.everything = TrainingSubset(trainable, (problem.columns_but(),) * len(trainable))
        self.after_rules = TrainingSubset(
            self.everything.within(~problem.ordered).rows,
            (problem.columns_but(problem.sample.ordered_columns),) * len(trainable),
        )
        self._guesses: dict[tuple[str, bytes], Floats] = {}

    def after(self, fractions: Fractions) -> TrainingSubset:
        """In cross-validation the selection is redone inside each fold."""
        selections = [chain.select(fractions) for chain in self._chains]
        rows = (rows & (s.taken_by == KEPT) for rows, s in zip(self.everything.rows, selections, strict=True))
        return TrainingSubset(tuple(rows), tuple(map(self._columns_left, selections)))

    def at_random(self, kept: TrainingSubset) -> TrainingSubset:
        """As many rows and columns, drawn by chance from those that this run could take."""
        problem, seed = self.problem, self.problem.policy.seed + _RANDOM
        free = self.layout.open | (problem.sample.taken_by != KEPT)
        forgettable = np.array([feature.forgettable for feature in problem.x.features], bool)
        rows = zip(self.everything.rows, kept.rows, strict=True)
        columns = zip(self.everything.columns, kept.columns, strict=True)
        return TrainingSubset(
            tuple(_as_many(whole, left, free, seed) for whole, left in rows),
            tuple(_as_many(whole, left, forgettable, seed) for whole, left in columns),
        )

    def guess(self, model: str, kept: TrainingSubset, tested: Mask | None = None) -> Floats:
        """Predictions for the test rows, or for those of them that are `tested`."""
        if tested is None:
            return self._cached(model, kept)[: len(self.test)]
        return self._fit(model, kept, [fold.test[tested[fold.test]] for fold in self.layout.folds])

    def rehearse(self, model: str, kept: TrainingSubset) -> Floats:
        """Predictions for the reserve's tuning rows, which may guide a search."""
        return self._cached(model, kept)[len(self.test) :]

    def score(self, guess: Floats) -> float:
        return score(self.metric, self.truth, guess)

    def _columns_left(self, selection: Selection) -> Mask:
        return self.problem.columns_but({*selection.columns, *self.problem.sample.ordered_columns})

    def _cached(self, model: str, kept: TrainingSubset) -> Floats:
        key = model, kept.key
        guess = self._guesses.pop(key, None)
        if guess is None:
            folds, certified = self.layout.folds, self.layout.certified
            guess = self._fit(
                model, kept, [np.append(f.test, f.tuning) if certified else f.test for f in folds]
            )
        self._guesses[key] = guess
        while len(self._guesses) > max(4, _CACHE_BYTES // guess.nbytes):
            del self._guesses[next(iter(self._guesses))]
        return guess

    def _fit(self, model: str, kept: TrainingSubset, tests: list[Ints]) -> Floats:
        policy, x, y, guesses = self.problem.policy, self.problem.x, self.y, []
        for fold, test, rows, columns in zip(self.layout.folds, tests, kept.rows, kept.columns, strict=True):
            train, tuning, queries = (x.rows(part).columns(columns) for part in (rows, fold.tuning, test))
            with with_policy_location(policy, "guard.models"):
                examples = (train, y.rows(rows)), (tuning, y.rows(fold.tuning))
                guesses.append(fit_predict(model, *examples, queries, policy.seed))
        return np.concatenate(guesses)


def _as_many(whole: Mask, left: Mask, free: Mask, seed: int) -> Mask:
    pool = np.flatnonzero(whole & (free | ~left))
    drawn = whole.copy()
    drawn[pool[np.argsort(uniform(pool, seed))[: (whole & ~left).sum()]]] = False
    return drawn
