"""Tests a selection against one target's loss budget, for each guarded model and metric.

A total bound is the confidence bound from `loss_bound.py`, plus an allowance from `learning_curve.py` for the
rows that no model here could be trained on: those outside the sample, and those that earlier runs took.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from retention_agent.features.matrix import Floats
from retention_agent.guard.baseline import Baseline
from retention_agent.guard.class_checks import most_harmed_class
from retention_agent.guard.evaluator import Evaluator, TrainingSubset
from retention_agent.guard.learning_curve import LearningCurve, estimate_decay
from retention_agent.guard.loss_bound import beats_constant, loss_bound
from retention_agent.guard.metrics import metric_score, squared_errors
from retention_agent.guard.out_of_core import predict_at_larger_sizes
from retention_agent.guard.pipeline import Fractions
from retention_agent.guard.state import Certificate, GuardState, settings_digest
from retention_agent.policy.model import Metric

_ONE_STANDARD_ERROR = 0.84
_SLOPE_DECAY = 0.95
_MIN_TEST_ROWS = 15
Check = tuple[str, Metric]
"""A model and a metric."""


@dataclass(frozen=True)
class Violation:
    """A check that a selection fails."""

    check: Literal["total", "class", "new_rows", "shares", "validation"]
    """The total loss, one class's F1, the loss on the new rows alone, or a measure of `fairness.py`."""
    loss: float
    model: str = ""
    metric: str = ""
    allowance: float = 0.0
    """The part of a total loss that is estimated for rows that no model was trained on."""
    class_code: int = 0


@dataclass(frozen=True)
class Outcome:
    """What one setting of the selectors' fractions costs one target."""

    subset: TrainingSubset
    """What the models were trained on."""
    kept: float
    """The share of the training rows that stay."""
    takes: bool
    """Whether the selectors take anything."""
    scores: dict[Check, float]
    bounds: dict[Check, float]
    violation: Violation | None = None
    within_certificate: bool = False
    """It thins no harder than an earlier, certified run did."""
    extrapolated: bool = False

    @property
    def bound(self) -> float:
        return max(self.bounds.values())


class LossBudget:
    def __init__(self, evaluator: Evaluator, state: GuardState) -> None:
        data = evaluator.data
        assert data.target is not None
        self.evaluator, self.guard, self.target = evaluator, data.policy.guard, data.target
        self.state, self.rows_forgotten = state.of_target(data.target.column), state.rows_forgotten
        self.max_loss = data.policy.max_loss_of(data.target)
        self.baselines = {
            model: Baseline.of(evaluator, self.state, state.rows_forgotten, model)
            for model in evaluator.models
        }
        self.terms = settings_digest(
            data.metric_key, sorted(evaluator.models), self.max_loss, self.guard.confidence
        )
        self._curves: dict[Check, LearningCurve] = {}

    @cached_property
    def useful_models(self) -> list[str]:
        """The models that beat a constant prediction. The others would pass or fail by chance."""
        labels = self.evaluator.test_labels
        if len(np.unique(self.evaluator.test_rows)) < _MIN_TEST_ROWS:
            return []
        found = [model for model, base in self.baselines.items() if beats_constant(labels, base.original)]
        if (
            "logistic" not in found
            and self._beyond_sample
            and beats_constant(labels, self._beyond_sample[-1][1])
        ):
            found.append("logistic")
        return found

    @property
    def checks(self) -> list[Check]:
        return [
            (model, metric)
            for model in self.useful_models or self.baselines
            for metric in self.evaluator.metrics
        ]

    @property
    def certificate(self) -> Certificate | None:
        """The stored certificate, if it was earned under today's settings."""
        found = self.state.certificate
        return found if found and found.terms == self.terms and self.evaluator.splits.certifiable else None

    @property
    def earlier_share(self) -> float | None:
        """The share that earlier runs' fair samples kept under today's settings."""
        return self.state.fair_shares.get(self.terms)

    @property
    def drifted(self) -> bool:
        return any(baseline.drift.detected for baseline in self.baselines.values())

    @property
    def slopes(self) -> dict[str, float]:
        """The learning curves' slopes as they are stored."""
        return self.state.slopes | {" ".join(check): curve.last_gain for check, curve in self._curves.items()}

    def share_kept(self, subset: TrainingSubset) -> float:
        """The share that a subset keeps of the training rows that this run's selectors could take."""
        rows = self.evaluator.splits.selectable & self.evaluator.after_rules.rows[0]
        return float(subset.rows[0][rows].mean()) if rows.any() else 1.0

    def test(self, fractions: Fractions, confidence: float | None = None) -> Outcome:
        """Trains each model on what the fractions keep, and runs the checks. `max` passes a `confidence`."""
        evaluator, certificate = self.evaluator, self.certificate
        subset, share, kept = self._training_subset(fractions)
        scores = {
            (m, metric): evaluator.score(evaluator.predict(m, subset), metric) for m, metric in self.checks
        }
        if subset == evaluator.after_rules and share == 1:
            return self._taking_nothing(subset, kept, scores)
        within = certificate is not None and share >= 0.9 * certificate.kept
        sizes = self._sizes(kept, count_forgotten=not within)
        bounds, violation = {}, None
        for check in self.checks:
            (model, metric), after = check, evaluator.predict(check[0], subset)
            gain = self._curve(check).gain(*sizes) if sizes else 0.0
            allowance = gain + self._carried_loss
            bounds[check], total = (
                allowance + loss for loss in self._measured_loss(check, after, confidence)
            )
            scores[check] -= gain if evaluator.pipeline.scales_to_source else 0.0
            if certificate is not None and within:
                bounds[check] = max(bounds[check], certificate.bound)
            violation = (
                violation
                or (Violation("total", total, model, metric, allowance) if total > self.max_loss else None)
                or self._check_new_rows(check, after)
            )
        for model in dict.fromkeys(model for model, _ in self.checks):
            violation = violation or self._check_classes(model, evaluator.predict(model, subset))
        extrapolated = sizes is not None or self.rows_forgotten > 0
        return Outcome(subset, kept, True, scores, bounds, violation, within, extrapolated)

    def _taking_nothing(self, subset: TrainingSubset, kept: float, scores: dict[Check, float]) -> Outcome:
        """The loss is that of the earlier runs: as they measured it, or else as the learning curve has it."""
        if (
            self.state.spent is None
            and self.rows_forgotten
            and (sizes := self._sizes(kept, count_forgotten=True))
        ):
            bounds = {check: self._curve(check).gain(*sizes) for check in scores}
            return Outcome(subset, kept, False, scores, bounds, extrapolated=True)
        bounds = dict.fromkeys(scores, self.state.spent or 0.0)
        return Outcome(subset, kept, False, scores, bounds, extrapolated=self.state.extrapolated)

    def passes_on_tuning_rows(self, fractions: Fractions) -> bool:
        """A preview of `test` that leaves the test rows unused, and so may guide a search."""
        evaluator, labels = self.evaluator, self.evaluator.splits.tuning_labels
        assert labels is not None
        predict, whole = evaluator.predict_tuning_rows, evaluator.after_rules
        if evaluator.pipeline.is_fair_sample and len(evaluator.data.steps) == 1:
            # A random sample is a little worse, and much quicker to draw.
            kept = evaluator.pipeline.share_to_keep(fractions)
            subset = whole.random_part(kept / evaluator.data.sample.share)
        else:
            subset, _, kept = self._training_subset(fractions)
        sizes = self._sizes(kept, count_forgotten=True)

        def passes(check: Check) -> bool:
            (model, metric), loss = check, 0.0
            if sizes is not None:
                full, quarter = (
                    metric_score(metric, labels, predict(model, s)) for s in (whole, whole.random_part(0.25))
                )
                loss = LearningCurve(full - quarter).gain(*sizes)
            if loss > self.max_loss:
                return False
            before, after = predict(model, whole), predict(model, subset)
            loss += loss_bound(metric, labels, before, after, self.guard.confidence)
            return loss <= self.max_loss and not most_harmed_class(labels, before, after)

        return all(map(passes, self.checks))

    def _training_subset(self, fractions: Fractions) -> tuple[TrainingSubset, float, float]:
        """What to train on, and the shares that stay of the selectable and of all training rows.

        A fair sample of a source that is larger than the sample has more rows than the same share of the
        sample. So the models are trained on as many rows as the source keeps, as far as the sample has them.
        """
        evaluator, pipeline = self.evaluator, self.evaluator.pipeline
        rows = evaluator.after_rules.rows[0]
        subset = evaluator.subset_after(pipeline.scaled_to_source(fractions))
        if not pipeline.scales_to_source:
            return subset, self.share_kept(subset), subset.rows[0].sum() / max(rows.sum(), 1)
        share, selectable = pipeline.share_to_keep(fractions), evaluator.splits.selectable[rows].mean()
        return subset, share, float(1 - selectable * (1 - share))

    def _measured_loss(self, check: Check, after: Floats, confidence: float | None) -> tuple[float, float]:
        """The loss on the test rows as it is reported, and as it is held to the budget."""
        (model, metric), evaluator = check, self.evaluator
        baseline, labels = self.baselines[model], evaluator.test_labels
        if evaluator.splits.certifiable:
            befores = [baseline.current] + [baseline.reference] * (baseline.reference is not baseline.current)
            level = confidence or self.guard.confidence
            bound = max(0.0, *(loss_bound(metric, labels, before, after, level) for before in befores))
            return bound, bound
        estimate = max(evaluator.score(baseline.reference, metric) - evaluator.score(after, metric), 0.0)
        if confidence is None:
            return estimate, estimate
        # The last of many noisy estimates to pass is likely to be too low, so `max` needs a margin.
        return estimate, loss_bound(metric, labels, baseline.reference, after, _ONE_STANDARD_ERROR)

    @property
    def _carries_loss(self) -> bool:
        """Cross-validation stores no baseline, so earlier loss is carried, diluted by the new rows."""
        return self.state.spent is not None and not self.evaluator.splits.certifiable

    @property
    def _carried_loss(self) -> float:
        data = self.evaluator.data
        new_share = data.count(self.evaluator.new_rows) / (data.count() + self.rows_forgotten)
        return (self.state.spent or 0.0) * (1 - new_share) if self._carries_loss else 0.0

    def _sizes(self, kept: float, count_forgotten: bool) -> tuple[float, float] | None:
        """The rows that the source keeps and ever had, as multiples of the sample; None if it has all."""
        data = self.evaluator.data
        forgotten = self.rows_forgotten if count_forgotten and not self._carries_loss else 0.0
        ever = (1 + forgotten / data.count()) / data.sample.share
        return None if ever == 1 else (kept / data.sample.share, ever)

    @cached_property
    def _beyond_sample(self) -> list[tuple[float, Floats]]:
        """The linear model's predictions at larger sizes, if some inputs need more than a sample."""
        evaluator, data = self.evaluator, self.evaluator.data
        streams = data.sample.sum_unsampled and data.x.extras.sparse and evaluator.splits.certifiable
        return list(predict_at_larger_sizes(evaluator)) if streams and "logistic" in evaluator.models else []

    def _curve(self, check: Check) -> LearningCurve:
        if check not in self._curves:
            self._curves[check] = self._measure_curve(check)
        return self._curves[check]

    def _measure_curve(self, check: Check) -> LearningCurve:
        (model, metric), evaluator, labels = check, self.evaluator, self.evaluator.test_labels
        # One measurement of a slope is noisy, and the runs that found it flat would thin too hard.
        earlier = _SLOPE_DECAY * self.state.slopes.get(" ".join(check), 0.0)
        whole, quarter = (evaluator.predict(model, evaluator.after_rules.random_part(s)) for s in (1, 0.25))
        gain = evaluator.score(whole, metric) - evaluator.score(quarter, metric)
        if model == "logistic" and self._beyond_sample:
            sizes, best = [size for size, _ in self._beyond_sample], self._beyond_sample[-1][1]
            bounds = [
                loss_bound(metric, labels, best, each, self.guard.confidence)
                for _, each in self._beyond_sample[:-1]
            ]
            losses = np.maximum.accumulate([0.0, *reversed(bounds)])[::-1]
            last_gain = np.interp(np.log(sizes[-1] / 4), np.log([0.25, *sizes]), [losses[0] + gain, *losses])
            return LearningCurve(max(float(last_gain), earlier), sizes=tuple(sizes), losses=tuple(losses))
        if evaluator.data.sample.share == 1:
            return LearningCurve(max(gain, earlier))
        sixteenth = evaluator.predict(model, evaluator.after_rules.random_part(1 / 16))
        errors = [
            labels.mean_and_error(squared_errors(labels.y, each))[0] for each in (sixteenth, quarter, whole)
        ]
        gain = loss_bound(metric, labels, whole, quarter, _ONE_STANDARD_ERROR)
        return LearningCurve(max(gain, earlier), estimate_decay(errors))

    def _check_classes(self, model: str, after: Floats) -> Violation | None:
        harm = most_harmed_class(self.evaluator.test_labels, self.baselines[model].current, after)
        return Violation("class", harm[1], model, class_code=harm[0]) if harm else None

    def _check_new_rows(self, check: Check, after: Floats) -> Violation | None:
        (model, metric), evaluator = check, self.evaluator
        baseline, new = self.baselines[model], evaluator.new_rows[evaluator.test_rows]
        if np.count_nonzero(new) < 30 or new.all():
            return None
        labels, before, after = evaluator.test_labels.rows(new), baseline.current[new], after[new]
        loss = metric_score(metric, labels, before) - metric_score(metric, labels, after)
        # The new rows are few, so only a lower bound on their loss counts, unless the data has drifted.
        counted = loss if baseline.drift.detected else -loss_bound(metric, labels, after, before, 0.95)
        return Violation("new_rows", loss, model, metric) if counted > self.max_loss else None
