"""Ranks the rows that reach one step, both those that it was fitted on and the held-out ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.selectors.base import Fit, Scorer, Scores, Selector
from retention_agent.selectors.thresholds import Threshold, decide_rows, rank_rows, rank_within

_FILE_FLOOR = 1 / 3
"""Under `max`, every file keeps at least this part of the share that all files keep together."""
_BATCH_ROWS = 100_000
_FITTED_ONLY_BELOW, _PROPORTIONAL_ABOVE = 0.15, 0.45
"""A joint selection smaller than the first share keeps no held-out row; above the second, their share."""


@dataclass(frozen=True)
class RowRanking:
    """The arrays have one value for each of `rows`, which are positions in the sample."""

    rows: Ints
    selectable: Mask
    fitted: Mask
    y: Labels | None
    files: Ints
    scores: Scores
    one_scale: bool
    """Whether the scores of fitted and held-out rows can be compared."""
    at_max: bool
    rare_classes: tuple[int, ...]
    """The classes that are kept whole."""
    seed: int
    scorer: Scorer | None
    fair: bool
    """Whether every row has the same chance, so that no file may make up for another's floor."""
    pinned: int = 0
    """How many further rows count as the step's input, but must stay."""

    @classmethod
    def of(
        cls,
        data: EncodedSample,
        step: Selector,
        fit: Fit,
        rows: Ints,
        columns: Mask,
        selectable: Mask,
        fitted: Mask,
        rare_classes: tuple[int, ...],
    ) -> RowRanking:
        """Joins the fit's own scores with those that its scorer gives the held-out rows."""
        assert fit.rows is not None
        y, seed = None if data.y is None else data.y.rows(rows), data.policy.seed
        values, rejected = np.full(len(rows), np.nan), np.zeros(len(rows), bool)
        parts = [(np.flatnonzero(fitted), fit.rows)]
        held_out = np.flatnonzero(selectable & ~fitted)
        for start in range(0, len(held_out), _BATCH_ROWS):
            assert fit.scorer is not None
            batch = held_out[start : start + _BATCH_ROWS]
            x = data.x.rows(rows[batch]).columns(columns)
            parts.append((batch, fit.scorer(x, None if y is None else y.rows(batch))))
        for where, part in parts:
            values[where] = part.values
            rejected[where] = False if part.rejected is None else part.rejected
        if prefers_fitted := prefers_fitted_rows(data, step):
            # By rank, or the reserve's labels would move the cut among the rows that models train on.
            scored = ~fitted & ~np.isnan(values)
            ranks = _percentiles(values[scored], seed)
            values[scored] = np.interp(
                ranks, (0, _PROPORTIONAL_ABOVE, 1), (_FITTED_ONLY_BELOW, _PROPORTIONAL_ABOVE, 1)
            )
        scores = replace(fit.rows, values=values, rejected=None if fit.rows.rejected is None else rejected)
        one_scale = prefers_fitted or not step.model_copy(update={"fraction": None}).needs_target()
        files, at_max = np.unique(data.sample.file[rows], return_inverse=True)[1], step.fraction == "max"
        return cls(
            rows,
            selectable,
            fitted,
            y,
            files,
            scores,
            one_scale,
            at_max,
            rare_classes,
            seed,
            fit.scorer,
            step.equal_chance,
        )

    def min_share(self, fraction: float | None) -> float:
        """The share of its rows that every file keeps."""
        return _FILE_FLOOR * (1 - fraction) if self.at_max and fraction is not None else 0.0

    def rows_to_take(self, fraction: float | None) -> Ints:
        """The sample's rows that go: a fraction, or else what the step's own rule rejects."""
        if fraction is None:
            return self.rows[decide_rows(self.scores, self.y, None, self.selectable, self.seed).forget]
        order = self._worst_first
        if self.at_max:
            sizes = np.bincount(self.files[self.selectable])
            allowed = sizes - np.ceil(self.min_share(fraction) * sizes)
            count = int(fraction * self._candidates.sum() + 0.5)
            order = order[:count] if self.fair else order
            return self.rows[order[rank_within(self.files[order]) < allowed[self.files[order]]][:count]]
        return self.rows[order[: int(count_to_take(fraction, self.selectable.sum(), self.pinned) + 0.5)]]

    def threshold(self, fraction: float | None) -> Threshold:
        """The cut for rows outside the sample. It is set on held-out rows, whose scores are like theirs."""
        found = decide_rows(
            self.scores, self.y, fraction, self._candidates & ~self.fitted, self.seed
        ).threshold
        return replace(found, rare_classes=tuple({*found.rare_classes, *self.rare_classes}))

    @cached_property
    def _candidates(self) -> Mask:
        return (
            self.selectable
            if self.y is None
            else self.selectable & ~np.isin(self.y.values, self.rare_classes)
        )

    @cached_property
    def _worst_first(self) -> Ints:
        values = self.scores.values
        if not self.one_scale:
            # A model scores the rows that it was fitted on too well, so each group is ranked on its own.
            values = np.full(len(values), np.nan)
            for group in (self.fitted, ~self.fitted):
                among = group & self._candidates & ~np.isnan(self.scores.values)
                values[among] = _percentiles(self.scores.values[among], self.seed)
        return rank_rows(replace(self.scores, values=values), self.y, self._candidates, self.seed)


def count_to_take(fraction: float, selectable: int, pinned: int) -> float:
    """A fraction of a step's input. Making up for its pinned rows must leave the models some to train on."""
    return min(fraction * (selectable + pinned), (3 + fraction) / 4 * selectable)


def prefers_fitted_rows(data: EncodedSample, step: Selector) -> bool:
    """Whether a step keeps the rows that it was fitted on in preference to held-out ones.

    A small joint selection's rows are chosen to suit each other, and are worth more than any of the reserve.
    In a large one the reserve keeps its share: no model here trains on it, so its loss would not show.
    """
    split = data.policy.guard.split
    return step.selects_jointly and data.sample.share == 1 and not (split.time or split.group)


def _percentiles(values: Floats, seed: int) -> Floats:
    """Ranks scaled to lie between 0 and 1, with ties broken at random."""
    shuffled = np.random.default_rng(seed).permutation(len(values))
    ranks = np.empty(len(values))
    ranks[shuffled[np.argsort(values[shuffled], kind="stable")]] = np.arange(len(values))
    return (ranks + 0.5) / max(len(values), 1)
