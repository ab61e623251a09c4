"""Tests a candidate selection against the loss budget.

A model's total bound is the confidence bound from `loss_bound.py`, plus an allowance for the rows that no
model here could be trained on: those outside the sample, and those that earlier runs took.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from retention_agent.features.matrix import Floats
from retention_agent.guard.baseline import Baseline
from retention_agent.guard.class_checks import most_harmed_class
from retention_agent.guard.evaluator import Evaluator, TrainingSubset
from retention_agent.guard.loss_bound import beats_constant, extrapolated_gain, loss_bound
from retention_agent.guard.metrics import metric_score
from retention_agent.guard.pipeline import Fractions
from retention_agent.guard.state import Certificate, GuardState, settings_digest

_ONE_STANDARD_ERROR = 0.84
_SLOPE_DECAY = 0.95


@dataclass(frozen=True)
class Violation:
    """A check that a candidate fails: the total loss, one class's F1, or the loss on the new rows alone."""

    check: Literal["total", "class", "new_rows"]
    model: str
    loss: float
    allowance: float = 0.0
    """The part of a total loss that is estimated for rows that no model was trained on."""
    class_code: int = 0


@dataclass(frozen=True)
class Candidate:
    """One setting of the selectors' fractions, with each guarded model's score and loss bound."""

    fractions: Fractions
    subset: TrainingSubset
    scores: dict[str, float]
    bounds: dict[str, float]
    violation: Violation | None
    within_certificate: bool
    """It thins no harder than an earlier, certified run did."""


class LossBudget:
    def __init__(self, evaluator: Evaluator, state: GuardState) -> None:
        self.evaluator, self.state = evaluator, state
        self.guard = guard = evaluator.data.policy.guard
        self.baselines = {model: Baseline.of(evaluator, state, model) for model in evaluator.models}
        self.slopes = dict(state.slopes)
        """Each model's learning-curve slope: the stored one, until this run has to measure it."""
        self.terms = settings_digest(
            evaluator.metric, sorted(evaluator.models), guard.max_loss, guard.confidence
        )

    @cached_property
    def useless_models(self) -> list[str]:
        """The models that do no better than a constant prediction, and so would pass any subset."""
        labels = self.evaluator.test_labels
        return [model for model, base in self.baselines.items() if not beats_constant(labels, base.original)]

    @property
    def certificate(self) -> Certificate | None:
        """The stored certificate, if it was earned under today's settings."""
        found = self.state.certificate
        return found if found and found.terms == self.terms and self.evaluator.splits.certifiable else None

    @property
    def drifted(self) -> bool:
        return any(baseline.drift.detected for baseline in self.baselines.values())

    def share_kept(self, subset: TrainingSubset) -> float:
        """The share that a subset keeps of the training rows that this run's selectors could take."""
        rows = self.evaluator.splits.selectable & self.evaluator.after_rules.rows[0]
        return float(subset.rows[0][rows].mean()) if rows.any() else 1.0

    def test(self, fractions: Fractions, confidence: float | None = None) -> Candidate:
        """Trains each model on what the fractions keep, and runs the checks. `max` passes a `confidence`."""
        evaluator, certificate = self.evaluator, self.certificate
        subset = evaluator.subset_after(fractions)
        within = certificate is not None and self.share_kept(subset) >= 0.9 * certificate.kept
        scores, bounds, violation = {}, {}, None
        for model in evaluator.models:
            after = evaluator.predict(model, subset)
            scores[model] = evaluator.score(after)
            if subset == evaluator.after_rules:
                bounds[model] = self.state.spent or 0.0
                continue
            allowance = self._allowance(model, subset, within)
            bounds[model], total = (
                allowance + loss for loss in self._measured_loss(model, after, confidence)
            )
            if certificate is not None and within:
                bounds[model] = max(bounds[model], certificate.bound)
            violation = (
                violation
                or (Violation("total", model, total, allowance) if total > self.guard.max_loss else None)
                or self._check_classes(model, after)
                or self._check_new_rows(model, after)
            )
        return Candidate(fractions, subset, scores, bounds, violation, within)

    def passes_on_tuning_rows(self, fractions: Fractions) -> bool:
        """A preview of `test` that leaves the test rows unused, and so may guide a search."""
        evaluator, labels = self.evaluator, self.evaluator.splits.tuning_labels
        assert labels is not None
        subset, predict = evaluator.subset_after(fractions), evaluator.predict_tuning_rows
        sizes = self._extrapolation_range(subset, count_forgotten=True)

        def passes(model: str) -> bool:
            before, after = predict(model, evaluator.after_rules), predict(model, subset)
            loss = loss_bound(evaluator.metric, labels, before, after, self.guard.confidence)
            if sizes is not None:
                slope = self._slope(lambda rows: metric_score(evaluator.metric, labels, predict(model, rows)))
                loss += extrapolated_gain(slope, *sizes)
            return loss <= self.guard.max_loss and not most_harmed_class(labels, before, after)

        return all(map(passes, evaluator.models))

    def _measured_loss(self, model: str, after: Floats, confidence: float | None) -> tuple[float, float]:
        """The loss on the test rows as it is reported, and as it is held to the budget."""
        evaluator, baseline = self.evaluator, self.baselines[model]
        metric, labels = evaluator.metric, evaluator.test_labels
        if evaluator.splits.certifiable:
            befores = [baseline.current] + [baseline.reference] * (baseline.reference is not baseline.current)
            level = confidence or self.guard.confidence
            bound = max(0.0, *(loss_bound(metric, labels, before, after, level) for before in befores))
            return bound, bound
        estimate = max(evaluator.score(baseline.reference) - evaluator.score(after), 0.0)
        if confidence is None:
            return estimate, estimate
        # The last of many noisy estimates to pass is likely to be too low, so `max` needs a margin.
        return estimate, loss_bound(metric, labels, baseline.reference, after, _ONE_STANDARD_ERROR)

    def _allowance(self, model: str, subset: TrainingSubset, within_certificate: bool) -> float:
        """An estimate of the loss from the rows that were not sampled, or were forgotten earlier."""
        evaluator, data, state = self.evaluator, self.evaluator.data, self.state
        carried, count_forgotten = 0.0, not within_certificate
        if state.spent is not None and not evaluator.splits.certifiable:
            # Cross-validation stores no baseline, so the earlier loss is carried, diluted by the new rows.
            new_share = data.count(evaluator.new_rows) / (data.count() + state.rows_forgotten)
            carried, count_forgotten = state.spent * (1 - new_share), False
        sizes = self._extrapolation_range(subset, count_forgotten)
        if sizes is None:
            return carried
        # One measurement of a slope is noisy, and the runs that found it flat would thin too hard.
        slope = self._slope(lambda rows: evaluator.score(evaluator.predict(model, rows)))
        self.slopes[model] = max(slope, _SLOPE_DECAY * state.slopes.get(model, 0.0))
        return carried + extrapolated_gain(self.slopes[model], *sizes)

    def _extrapolation_range(
        self, subset: TrainingSubset, count_forgotten: bool
    ) -> tuple[float, float] | None:
        """The rows that the source keeps and ever had, as multiples of the sample; None if it has all."""
        data, share = self.evaluator.data, self.evaluator.data.sample.share
        ever = (1 + self.state.rows_forgotten / data.count() if count_forgotten else 1) / share
        kept = subset.rows[0].sum() / max(self.evaluator.after_rules.rows[0].sum(), 1) / share
        return None if ever == 1 else (kept, ever)

    def _slope(self, score: Callable[[TrainingSubset], float]) -> float:
        """What the last fourfold growth of the training rows added to the score."""
        return score(self.evaluator.after_rules) - score(self.evaluator.after_rules.random_part(0.25))

    def _check_classes(self, model: str, after: Floats) -> Violation | None:
        harm = most_harmed_class(self.evaluator.test_labels, self.baselines[model].current, after)
        return Violation("class", model, harm[1], class_code=harm[0]) if harm else None

    def _check_new_rows(self, model: str, after: Floats) -> Violation | None:
        evaluator, baseline, metric = self.evaluator, self.baselines[model], self.evaluator.metric
        new = evaluator.new_rows[evaluator.test_rows]
        if np.count_nonzero(new) < 30 or new.all():
            return None
        labels, before, after = evaluator.test_labels.rows(new), baseline.current[new], after[new]
        loss = metric_score(metric, labels, before) - metric_score(metric, labels, after)
        # The new rows are few, so only a lower bound on their loss counts, unless the data has drifted.
        counted = loss if baseline.drift.detected else -loss_bound(metric, labels, after, before, 0.95)
        return Violation("new_rows", model, loss) if counted > self.guard.max_loss else None
