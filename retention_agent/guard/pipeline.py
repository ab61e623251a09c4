"""The learned steps in order, each fitted on what the ones before it leave."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Mask
from retention_agent.guard.dataset import LearningData, with_policy_location
from retention_agent.guard.fitted_pipeline import Stage, reaching
from retention_agent.guard.interface import KEPT, Steps
from retention_agent.guard.keys import uniform
from retention_agent.guard.ranking import Ranking, prefers_fitted
from retention_agent.guard.state import digest
from retention_agent.selectors.base import Context, Fit, Selector
from retention_agent.selectors.decide import decide_columns, rank_columns

Fractions = Mapping[int, float]
"""By step. They replace the policy's, and a step at `max` that has none takes nothing."""


@dataclass(frozen=True)
class Selection:
    taken_by: Steps
    columns: dict[str, int]
    fractions: dict[int, float | None]
    """What each step that ran was set to."""


@dataclass(frozen=True)
class _Fitted:
    fit: Fit
    columns: Mask
    ranking: Ranking | None


def step_key(problem: LearningData, step: Selector) -> str:
    return digest(step.model_dump(mode="json", exclude_defaults=True), step.selector, problem.policy.target)


def remembered(problem: LearningData, step: Selector) -> list[str] | None:
    """The columns that this very step chose in an earlier run."""
    return problem.memory.columns.get(step_key(problem, step))


@dataclass
class SelectorPipeline:
    problem: LearningData
    open: Mask
    hidden: Mask
    """Scored, if they are open, but never fitted on."""
    untouchable: Mask
    """Not even a `duplicates` step takes these."""
    withheld: Mask
    """They count as a step's input, but it must take others in their place."""
    spared: tuple[int, ...] = ()
    _fits: dict[int, tuple[object, _Fitted | None]] = field(default_factory=dict)

    def without(self, rows: Mask) -> SelectorPipeline:
        """The same steps, as if the source lacked these rows."""
        return replace(self, open=self.open & ~rows, hidden=rows, withheld=self.withheld & ~rows, _fits={})

    def select(self, fractions: Fractions) -> Selection:
        problem = self.problem
        taken_by = np.where(problem.repeats & self.untouchable, KEPT, problem.sample.taken_by).astype(
            np.int16
        )
        columns: dict[str, int] = {}
        used: dict[int, float | None] = {}
        for position, step in problem.steps.items():
            fraction = fractions.get(position, step.fraction)
            earlier = remembered(problem, step)
            chosen = [name for name in earlier or () if name not in problem.sample.fixed]
            if not isinstance(fraction, str) and (step.axis != "columns" or earlier is None):
                fitted = self._fit(position, taken_by, columns, tuple(used.items()))
                used[position] = fraction
                if fitted is not None and fitted.ranking is not None:
                    taken_by[fitted.ranking.take(fraction)] = position
                if fitted is not None and step.axis != "rows" and earlier is None:
                    chosen = self._choose_columns(fitted, fraction, columns)
            columns = dict.fromkeys(chosen, position) | columns
        return Selection(taken_by, columns, used)

    def stages(self, fractions: Fractions) -> tuple[Stage, ...]:
        stages = []
        for position, fraction in self.select(fractions).fractions.items():
            fitted = self._fits[position][1]
            if fitted is not None and fitted.ranking is not None and fitted.fit.scorer is not None:
                threshold, floor = fitted.ranking.threshold(fraction), fitted.ranking.floor(fraction)
                stages.append(Stage(position, fitted.columns, fitted.fit.scorer, threshold, floor))
        return tuple(stages)

    def column_scores(self) -> dict[str, float]:
        """The first column step's scores; the highest is forgotten first."""
        for _, fitted in self._fits.values():
            if fitted is not None and fitted.fit.columns is not None:
                names = np.array(self.problem.names, object)[fitted.columns]
                return dict(zip(names, fitted.fit.columns.values.tolist(), strict=True))
        return {}

    def _fit(
        self, position: int, taken_by: Steps, gone: Mapping[str, int], upstream: object
    ) -> _Fitted | None:
        if position not in self._fits or self._fits[position][0] != upstream:
            with with_policy_location(self.problem.policy, f"forget.{position}"):
                self._fits[position] = upstream, self._fit_afresh(position, taken_by, gone)
        return self._fits[position][1]

    def _fit_afresh(self, position: int, taken_by: Steps, gone: Mapping[str, int]) -> _Fitted | None:
        problem, sample, policy = self.problem, self.problem.sample, self.problem.policy
        step = problem.steps[position]
        rows = np.flatnonzero(sample.hot & reaching(taken_by, position) & (self.open | ~self.hidden))
        columns = problem.columns_but({*gone, *problem.blanks, *sample.ordered_columns})
        if not problem.names and step.reads_features:
            raise UsageError(
                "no column can be an input: all are ignored, identifiers, free text or nested values. "
                "Use a rule or `duplicates`"
            )
        fitted, open_rows = ~self.hidden[rows], self.open[rows]
        if sample.share < 1 and step.axis != "columns":
            # Most of the source will be judged by the scorer, so most of what is measured must be too.
            fitted &= uniform(rows, policy.seed) < np.clip(sample.share, 0.25, 0.75)
        y = None if problem.y is None else problem.y.rows(rows[fitted])
        unlabelled = step.needs_target() and y is not None and not y.known.any()
        idle = step.axis == "rows" and not open_rows.any()
        if fitted.sum() < 2 or (step.reads_features and not columns.any()) or unlabelled or idle:
            return None
        # Every row step's scorer is held to the end, so they share the memory.
        holders = max(1, sum(other.axis != "columns" for other in problem.steps.values()))
        context = Context(
            policy.seed, memory=policy.limits.memory // 4 // holders, staying=~open_rows[fitted]
        )
        asked = step
        if prefers_fitted(problem, step) and isinstance(step.fraction, float):
            kept = (1 - step.fraction) * open_rows.sum() / max((open_rows & fitted).sum(), 1)
            asked = step.model_copy(update={"fraction": max(0.0, 1 - float(kept))})
        fit = asked.fit(problem.x.rows(rows[fitted]).columns(columns), y, context)
        if step.axis == "columns":
            return _Fitted(fit, columns, None)
        ranking = Ranking.of(problem, step, fit, rows, columns, open_rows, fitted, self.spared)
        withheld = int((self.withheld & reaching(taken_by, position)).sum())
        return _Fitted(fit, columns, replace(ranking, withheld=withheld))

    def _choose_columns(self, fitted: _Fitted, fraction: float | None, gone: Mapping[str, int]) -> list[str]:
        """What a step chose before an edit counts towards its new fraction, or edits would compound."""
        problem, scores = self.problem, fitted.fit.columns
        assert scores is not None
        features = [feature for feature, used in zip(problem.x.features, fitted.columns, strict=True) if used]
        current = {step_key(problem, step) for step in problem.steps.values()}
        lost = [
            name
            for key, names in problem.memory.columns.items()
            for name in names
            if key not in current and name not in gone and name not in problem.sample.fixed
            if name in problem.blanks or name not in problem.names
        ]
        if fraction is None:
            chosen = np.flatnonzero(decide_columns(scores, features, None, problem.policy.seed))
            return [*lost, *(features[i].name for i in chosen)]
        count = int(fraction * (len(features) + len(lost)) + 0.5)
        return [*lost, *(features[i].name for i in rank_columns(scores, features, problem.policy.seed))][
            :count
        ]
