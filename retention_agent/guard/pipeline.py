"""Runs the policy's selectors in order on the sample, each fitted on what the ones before it leave."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Mask, RowExtras
from retention_agent.guard.class_checks import too_rare_to_measure
from retention_agent.guard.encoded_sample import EncodedSample, with_policy_location
from retention_agent.guard.fitted_pipeline import FittedStep
from retention_agent.guard.ranking import RowRanking, count_to_take, prefers_fitted_rows
from retention_agent.guard.row_hashes import uniform
from retention_agent.guard.sample import KEPT, StepIndices, reaches_step
from retention_agent.guard.splits import Splits
from retention_agent.guard.state import GuardState, settings_digest
from retention_agent.selectors.base import Context, Fit, Selector
from retention_agent.selectors.thresholds import decide_columns, rank_columns

_MAX_RARE_CLASS_SHIFT = 0.004
Fractions = Mapping[int, float]
"""By step, a fraction that replaces the policy's. A step at `max` that has none takes nothing."""


@dataclass(frozen=True)
class _StepFit:
    fit: Fit
    columns: Mask
    ranking: Callable[[float | None], RowRanking] | None
    """For a row step, the ranking at a fraction."""


@dataclass(frozen=True)
class Selection:
    """The rows and columns that the steps take, each with its step."""

    taken_by: StepIndices
    columns: dict[str, int]
    fractions: dict[int, float | None]
    """The fraction of each step that ran; None where its own rule decided."""

    @property
    def is_empty(self) -> bool:
        return not (self.columns or (self.taken_by != KEPT).any())


@dataclass(frozen=True)
class SelectorPipeline:
    """Selects for any fractions. A step is fitted again only when the fractions before it change."""

    data: EncodedSample
    earlier_columns: dict[str, list[str]]
    """The columns that steps chose in earlier runs, by `step_digest`."""
    selectable: Mask
    held_out: Mask
    """Rows that are scored, if they are selectable, but never fitted on."""
    pinned: Mask
    """Rows that not even a `duplicates` step takes: the reserve, where the policy keeps no copy of it."""
    newly_pinned: Mask
    """Those of them that count as a step's input, so that it must take others in their place."""
    rare_classes: tuple[int, ...]
    """The classes whose loss can't be measured."""
    _fits: dict[int, tuple[object, _StepFit | None]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, data: EncodedSample, splits: Splits, state: GuardState) -> SelectorPipeline:
        labels, sample = splits.test_labels, data.sample
        rare = (
            []
            if labels is None or labels.y.regression
            else np.flatnonzero(too_rare_to_measure(labels)).tolist()
        )
        pinned = splits.reserve & (data.policy.action == "delete")
        newly_pinned = pinned & sample.eligible & ~sample.reserve & (sample.share == 1)
        return cls(data, state.columns, splits.selectable, splits.held_out, pinned, newly_pinned, tuple(rare))

    def without(self, rows: Mask) -> SelectorPipeline:
        """The same steps, as if the source lacked these rows."""
        return replace(
            self, selectable=self.selectable & ~rows, held_out=rows, newly_pinned=self.newly_pinned & ~rows
        )

    def step_digest(self, step: Selector) -> str:
        options = step.model_dump(mode="json", exclude_defaults=True)
        return settings_digest(options, step.selector, self.data.target and self.data.target.column)

    def earlier_choice(self, step: Selector) -> list[str] | None:
        """The columns that a step with these options chose in an earlier run."""
        return self.earlier_columns.get(self.step_digest(step))

    def is_settled(self, step: Selector) -> bool:
        """Whether a step only repeats an earlier choice of columns, and so needs no fit."""
        return step.axis == "columns" and self.earlier_choice(step) is not None

    def steps_at_max(self) -> list[int]:
        """The positions of the steps whose fraction is for the guard to find."""
        steps = self.data.steps.items()
        return [position for position, step in steps if step.fraction == "max" and not self.is_settled(step)]

    @property
    def row_steps(self) -> dict[int, Selector]:
        return {position: step for position, step in self.data.steps.items() if step.axis != "columns"}

    @property
    def is_fair_sample(self) -> bool:
        """Whether the selectors give every row the same chance."""
        return bool(self.row_steps) and all(step.equal_chance for step in self.row_steps.values())

    @property
    def scales_to_source(self) -> bool:
        """Whether one step draws a fair sample of a source that is larger than the guard's own sample."""
        return self.data.sample.share < 1 and self.is_fair_sample and len(self.row_steps) == 1

    def share_to_keep(self, fractions: Fractions) -> float:
        """The share of its input that the first row step keeps."""
        position, step = next(iter(self.row_steps.items()))
        fraction = fractions.get(position, step.fraction)
        return 1 - fraction if isinstance(fraction, float) else 1.0

    def fair_share(self, fractions: Fractions) -> float | None:
        """The share that `max` has the one fair step keep; None if there is no such step."""
        found = [
            1 - fractions[i] for i, step in self.row_steps.items() if step.equal_chance and i in fractions
        ]
        return found[0] if len(found) == 1 else None

    def scaled_to_source(self, fractions: Fractions) -> Fractions:
        """The fractions that keep as many rows of the sample as these keep of the source, or else all."""
        if not self.scales_to_source or (share := self.share_to_keep(fractions)) == 1:
            return fractions
        return {**fractions, min(self.row_steps): max(0.0, 1 - share / self.data.sample.share)}

    def classes_kept_whole(self, step: Selector, fraction: float | None) -> tuple[int, ...]:
        """The rare classes that a step at `max` spares: for a fair sample, as the shares allow."""
        if step.fraction != "max" or fraction is None or not self.rare_classes or self.data.y is None:
            return ()
        if not step.equal_chance:
            return self.rare_classes
        labels = self.data.y.values[self.selectable]
        shares = {code: np.count_nonzero(labels == code) / max(len(labels), 1) for code in self.rare_classes}
        rarest = sorted(shares, key=lambda code: shares[code])
        before = np.cumsum([shares[code] for code in rarest])
        shift = before / (1 - fraction + fraction * before) - before
        return tuple(rarest[: np.count_nonzero(shift <= _MAX_RARE_CLASS_SHIFT)])

    def has_work(self) -> bool:
        """Whether there are rows to judge, columns to choose, or an effect of rules to measure."""
        sample, steps = self.data.sample, self.data.steps.values()
        chooses_columns = any(step.axis != "rows" and self.earlier_choice(step) is None for step in steps)
        rules_take = (sample.taken_by != KEPT).any() or bool(sample.rule_columns)
        return bool(chooses_columns or rules_take or not steps or self.selectable.any())

    def selectors_take(self, selection: Selection) -> bool:
        return bool(selection.columns) or bool(np.isin(selection.taken_by, list(self.data.steps)).any())

    def select(self, fractions: Fractions) -> Selection:
        data = self.data
        taken_by = np.where(data.taken_as_duplicates & self.pinned, KEPT, data.sample.taken_by).astype(
            np.int16
        )
        columns: dict[str, int] = {}
        used: dict[int, float | None] = {}
        for position, step in data.steps.items():
            fraction, earlier = fractions.get(position, step.fraction), self.earlier_choice(step)
            chosen = [name for name in earlier or () if name not in data.sample.fixed]
            if not isinstance(fraction, str) and not self.is_settled(step):
                fitted = self._cached_fit(position, taken_by, columns, upstream=tuple(used.items()))
                used[position] = fraction
                if fitted is not None and fitted.ranking is not None:
                    taken_by[fitted.ranking(fraction).rows_to_take(fraction)] = position
                if fitted is not None and step.axis != "rows" and earlier is None:
                    chosen = self._choose_columns(fitted, fraction, columns)
            columns = dict.fromkeys(chosen, position) | columns
        return Selection(taken_by, columns, used)

    def fitted_steps(self, selection: Selection) -> tuple[FittedStep, ...]:
        """The row steps of the latest selection, in a form that applies to rows outside the sample."""
        steps = []
        for position, fraction in selection.fractions.items():
            fitted = self._fits[position][1]
            if fitted and fitted.ranking and (ranking := fitted.ranking(fraction)).scorer:
                threshold, min_share = ranking.threshold(fraction), ranking.min_share(fraction)
                steps.append(FittedStep(position, fitted.columns, ranking.scorer, threshold, min_share))
        return tuple(steps)

    def column_scores(self) -> dict[str, float]:
        """The first column step's scores; the highest is forgotten first."""
        for _, fitted in self._fits.values():
            if fitted is not None and fitted.fit.columns is not None:
                names = np.array(self.data.feature_names, object)[fitted.columns]
                return dict(zip(names, fitted.fit.columns.values.tolist(), strict=True))
        return {}

    def _cached_fit(
        self, position: int, taken_by: StepIndices, taken_columns: Mapping[str, int], upstream: object
    ) -> _StepFit | None:
        if position not in self._fits or self._fits[position][0] != upstream:
            with with_policy_location(self.data.policy, f"forget.{position}"):
                self._fits[position] = upstream, self._fit(position, taken_by, taken_columns)
        return self._fits[position][1]

    def _fit(self, position: int, taken_by: StepIndices, taken_columns: Mapping[str, int]) -> _StepFit | None:
        """Fits one step on what reaches it. None if that leaves it nothing to learn from or to take."""
        data, sample, policy, step = self.data, self.data.sample, self.data.policy, self.data.steps[position]
        reaching = reaches_step(taken_by, position)
        rows = np.flatnonzero(sample.hot & reaching & (self.selectable | ~self.held_out))
        columns = data.columns_except({*taken_columns, *data.blanked_columns, *sample.rule_columns})
        if not data.feature_names and step.reads_features:
            raise UsageError(
                "no column can be an input: all are ignored, identifiers, free text or nested values. "
                "Use a rule or `duplicates`"
            )
        fitted, selectable = ~self.held_out[rows], self.selectable[rows]
        if sample.share < 1 and step.axis != "columns":
            # Most of the source will be judged by the scorer, so most of what is measured must be too.
            fitted &= uniform(rows, policy.seed) < np.clip(sample.share, 0.25, 0.75)
        y = None if data.y is None else data.y.rows(rows[fitted])
        unlabelled = step.needs_target() and y is not None and not y.known.any()
        idle = step.axis == "rows" and not selectable.any()
        if fitted.sum() < 2 or (step.reads_features and not columns.any()) or unlabelled or idle:
            return None
        # Every row step's scorer is held to the end, so they share the memory.
        row_steps = max(1, len(self.row_steps))
        context = Context(
            policy.seed,
            memory=policy.limits.memory // 4 // row_steps,
            staying=~selectable[fitted],
            sampled=sample.share < 1,
        )
        adjusted = step
        if prefers_fitted_rows(data, step) and isinstance(step.fraction, float):
            kept = (1 - step.fraction) * selectable.sum() / max((selectable & fitted).sum(), 1)
            adjusted = step.model_copy(update={"fraction": max(0.0, 1 - float(kept))})
        elif step.equal_chance:
            adjusted = step.model_copy(update={"fraction": "max"})  # the sample is drawn in `ranking`
        x = data.x if step.equal_chance else replace(data.x, extras=RowExtras())
        fit = adjusted.fit(x.rows(rows[fitted]).columns(columns), y, context)
        pinned, count = int((self.newly_pinned & reaching).sum()), int(selectable.sum())

        @lru_cache(maxsize=3)
        def rank(fraction: float | None) -> RowRanking:
            drawn = fit
            if fit.at_fraction and fraction is not None:
                at_max = step.fraction == "max"
                drawn = fit.at_fraction(
                    fraction if at_max else count_to_take(fraction, count, pinned) / count
                )
            rare = self.classes_kept_whole(step, fraction)
            return replace(
                RowRanking.of(data, step, drawn, rows, columns, selectable, fitted, rare), pinned=pinned
            )

        def ranking(fraction: float | None) -> RowRanking:
            """The scores of most methods don't depend on the fraction, so one ranking serves all."""
            return rank(fraction if fit.at_fraction else 0.0)

        return _StepFit(fit, columns, None if step.axis == "columns" else ranking)

    def _choose_columns(
        self, fitted: _StepFit, fraction: float | None, taken: Mapping[str, int]
    ) -> list[str]:
        """The columns that a step takes. Those that it took before an edit count, or edits would compound."""
        data, scores, seed = self.data, fitted.fit.columns, self.data.policy.seed
        assert scores is not None
        features = [feature for feature, used in zip(data.x.features, fitted.columns, strict=True) if used]
        current = {self.step_digest(step) for step in data.steps.values()}
        inherited = [
            name
            for digest, names in self.earlier_columns.items()
            for name in names
            if digest not in current and name not in taken and name not in data.sample.fixed
            if name in data.blanked_columns or name not in data.feature_names
        ]
        if fraction is None:
            chosen = np.flatnonzero(decide_columns(scores, features, None, seed))
            return [*inherited, *(features[i].name for i in chosen)]
        ranked = [*inherited, *(features[i].name for i in rank_columns(scores, features, seed))]
        return ranked[: int(fraction * (len(features) + len(inherited)) + 0.5)]
