"""One row step's scores for all of its input, including the rows that it may not be fitted on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.guard.dataset import LearningData
from retention_agent.selectors.base import Fit, Scores, Selector
from retention_agent.selectors.decide import Threshold, decide_rows, rank_rows, rank_within

FILE_FLOOR = 1 / 3
"""Under `max`, every file keeps at least this part of the share that all files keep together."""
_BATCH = 100_000
_FITTED_UNTIL, _EVEN_FROM = 0.15, 0.45
"""A coreset smaller than the first share has no reserve rows, and one larger than the second has its due."""


@dataclass(frozen=True)
class Ranking:
    """The arrays have one value for each of `rows`."""

    rows: Ints
    open: Mask
    fitted: Mask
    y: Labels | None
    files: Ints
    scores: Scores
    comparable: bool
    """The scores of fitted rows and of others are on one scale."""
    spared: tuple[int, ...] | None
    """Under `max`, the classes that are kept whole."""
    seed: int
    withheld: int = 0
    """Further rows of the step's input, which must stay."""

    @classmethod
    def of(
        cls,
        problem: LearningData,
        step: Selector,
        fit: Fit,
        rows: Ints,
        columns: Mask,
        open_rows: Mask,
        fitted: Mask,
        spared: tuple[int, ...],
    ) -> Ranking:
        assert fit.rows is not None
        y = None if problem.y is None else problem.y.rows(rows)
        values, rejected = np.full(len(rows), np.nan), np.zeros(len(rows), bool)
        parts = [(np.flatnonzero(fitted), fit.rows)]
        others = np.flatnonzero(open_rows & ~fitted)
        for start in range(0, len(others), _BATCH):
            assert fit.scorer is not None
            batch = others[start : start + _BATCH]
            x = problem.x.rows(rows[batch]).columns(columns)
            parts.append((batch, fit.scorer(x, None if y is None else y.rows(batch))))
        for where, part in parts:
            values[where] = part.values
            rejected[where] = False if part.rejected is None else part.rejected
        if prefers_fitted(problem, step):
            # By rank, or the reserve's labels would move the cut among the rows that models train on.
            scored = ~fitted & ~np.isnan(values)
            ranks = _percentiles(values[scored], problem.policy.seed)
            values[scored] = np.interp(ranks, (0, _EVEN_FROM, 1), (_FITTED_UNTIL, _EVEN_FROM, 1))
        scores = replace(fit.rows, values=values, rejected=None if fit.rows.rejected is None else rejected)
        comparable = not step.model_copy(update={"fraction": None}).needs_target()
        comparable |= prefers_fitted(problem, step)
        files = np.unique(problem.sample.file[rows], return_inverse=True)[1]
        at_max = spared if step.fraction == "max" else None
        return cls(rows, open_rows, fitted, y, files, scores, comparable, at_max, problem.policy.seed)

    @cached_property
    def _input(self) -> Mask:
        return self.open if self.y is None else self.open & ~np.isin(self.y.values, self.spared or ())

    @cached_property
    def _order(self) -> Ints:
        values = self.scores.values
        if not self.comparable:
            # A model knows the rows that it was fitted on too well, so each kind is ranked on its own.
            values = np.full(len(values), np.nan)
            for kind in (self.fitted, ~self.fitted):
                among = kind & self._input & ~np.isnan(self.scores.values)
                values[among] = _percentiles(self.scores.values[among], self.seed)
        return rank_rows(replace(self.scores, values=values), self.y, self._input, self.seed)

    def floor(self, fraction: float | None) -> float:
        return 0.0 if fraction is None or self.spared is None else FILE_FLOOR * (1 - fraction)

    def take(self, fraction: float | None) -> Ints:
        """Positions in the sample."""
        if fraction is None:
            return self.rows[decide_rows(self.scores, self.y, None, self.open, self.seed).forget]
        order = self._order
        if self.spared is not None:
            sizes = np.bincount(self.files[self.open])
            allowed = sizes - np.ceil(self.floor(fraction) * sizes)
            order = order[rank_within(self.files[order]) < allowed[self.files[order]]]
            return self.rows[order[: int(fraction * self._input.sum() + 0.5)]]
        # Making up for withheld rows must not leave the models nothing to train on.
        count = min(fraction * (self.open.sum() + self.withheld), (3 + fraction) / 4 * self.open.sum())
        return self.rows[order[: int(count + 0.5)]]

    def threshold(self, fraction: float | None) -> Threshold:
        """Set on rows that the fit has not seen, like those that it will be applied to."""
        found = decide_rows(self.scores, self.y, fraction, self._input & ~self.fitted, self.seed).threshold
        return replace(found, spared=tuple({*found.spared, *(self.spared or ())}))


def prefers_fitted(problem: LearningData, step: Selector) -> bool:
    """A small coreset's rows are chosen to suit each other, and are worth more than any of the reserve.

    In a large one the reserve keeps its share: no model here trains on it, so its loss would not show.
    """
    split = problem.policy.guard.split
    return step.selects_jointly and problem.sample.share == 1 and not (split.time or split.group)


def _percentiles(values: Floats, seed: int) -> Floats:
    shuffled = np.random.default_rng(seed).permutation(len(values))
    ranks = np.empty(len(values))
    ranks[shuffled[np.argsort(values[shuffled], kind="stable")]] = np.arange(len(values))
    return (ranks + 0.5) / max(len(values), 1)
