"""Whether one selection keeps the total loss within the budget."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retention_agent.features.matrix import Floats
from retention_agent.guard.baseline import Baseline
from retention_agent.guard.checks import MAX_F1_LOSS, beats_constant, harmed_class
from retention_agent.guard.evaluator import Evaluator, TrainingSubset
from retention_agent.guard.loss_bound import curve_gain, loss_bound
from retention_agent.guard.metrics import score
from retention_agent.guard.pipeline import Fractions
from retention_agent.guard.state import Certificate, digest

_ONE_STANDARD_ERROR = 0.84
_SLOPE_DECAY = 0.95


@dataclass(frozen=True)
class BudgetCheck:
    fractions: Fractions
    kept: TrainingSubset
    scores: dict[str, float]
    bounds: dict[str, float]
    failure: str | None
    precedented: bool
    """It thins no harder than an earlier, certified run did."""
    harms_class: bool = False
    """The failure is a class's F1, whose limit is not a setting."""


def points(loss: float) -> str:
    return f"{100 * loss:.2f} points"


class LossBudget:
    def __init__(self, exam: Evaluator) -> None:
        self.exam, self.guard = exam, exam.problem.policy.guard
        self.baselines = {model: Baseline.of(exam, model) for model in exam.models}
        self.slopes = dict(exam.problem.memory.slopes)
        self.terms = digest(exam.metric, sorted(exam.models), self.guard.max_loss, self.guard.confidence)

    @cached_property
    def unlearnt(self) -> list[str]:
        """The models that do no better than a constant guess."""
        truth = self.exam.truth
        return [model for model, base in self.baselines.items() if not beats_constant(truth, base.before)]

    @property
    def certificate(self) -> Certificate | None:
        found = self.exam.problem.memory.certificate
        return found if found and found.terms == self.terms and self.exam.layout.certified else None

    @property
    def drifted(self) -> bool:
        return any(baseline.drift.noticed for baseline in self.baselines.values())

    def share_kept(self, kept: TrainingSubset) -> float:
        """Of the rows that this run's selectors could take."""
        rows = self.exam.layout.open & self.exam.after_rules.rows[0]
        return float(kept.rows[0][rows].mean()) if rows.any() else 1.0

    def examine(self, fractions: Fractions, confidence: float | None = None) -> BudgetCheck:
        """A `confidence` is given for the candidates of `max`."""
        exam, kept, certificate = self.exam, self.exam.after(fractions), self.certificate
        precedented = certificate is not None and self.share_kept(kept) >= 0.9 * certificate.kept
        scores, bounds, failure, harm = {}, {}, None, None
        for model in exam.models:
            after = exam.guess(model, kept)
            scores[model] = exam.score(after)
            if kept.key == exam.after_rules.key:
                bounds[model] = exam.problem.memory.spent or 0.0
                continue
            unseen = self._unseen_loss(model, kept, precedented)
            bounds[model], tested = (unseen + loss for loss in self._loss(model, after, confidence))
            if certificate is not None and precedented:
                bounds[model] = max(bounds[model], certificate.bound)
            failure = (
                failure
                or self._over_budget(model, tested, unseen)
                or (harm := self._class_harm(model, after))
                or self._harm_to_new_rows(model, after)
            )
        return BudgetCheck(fractions, kept, scores, bounds, failure, precedented, harm is not None)

    def looks_safe(self, fractions: Fractions) -> bool:
        """Whether a candidate would pass on the tuning rows. The measured rows have no say."""
        exam, kept, truth = self.exam, self.exam.after(fractions), self.exam.layout.tuning
        assert truth is not None
        reach = self._reach(kept, precedented=False)

        def safe(model: str) -> bool:
            before, after = exam.rehearse(model, exam.after_rules), exam.rehearse(model, kept)
            loss = loss_bound(exam.metric, truth, before, after, self.guard.confidence)
            if reach is not None:
                loss += curve_gain(
                    self._slope(lambda k: score(exam.metric, truth, exam.rehearse(model, k))), *reach
                )
            return loss <= self.guard.max_loss and (
                truth.y.regression or not harmed_class(truth, before, after)
            )

        return all(map(safe, exam.models))

    def _loss(self, model: str, after: Floats, confidence: float | None) -> tuple[float, float]:
        """The loss to report, and the one that is held to the budget."""
        exam, baseline = self.exam, self.baselines[model]
        if exam.layout.certified:
            befores = [baseline.fresh] + [baseline.reference] * (baseline.reference is not baseline.fresh)
            level = confidence or self.guard.confidence
            bound = max(
                0.0, *(loss_bound(exam.metric, exam.truth, before, after, level) for before in befores)
            )
            return bound, bound
        estimate = max(exam.score(baseline.reference) - exam.score(after), 0.0)
        if confidence is None:
            return estimate, estimate
        # The last of many noisy estimates to pass is likely to be a lucky one.
        return estimate, loss_bound(exam.metric, exam.truth, baseline.reference, after, _ONE_STANDARD_ERROR)

    def _unseen_loss(self, model: str, kept: TrainingSubset, precedented: bool) -> float:
        """What the rows would add that were not sampled, or were forgotten earlier."""
        exam, problem = self.exam, self.exam.problem
        debt, spent = 0.0, problem.memory.spent
        if spent is not None and not exam.layout.certified:
            debt = spent * (1 - problem.count(exam.recent) / (problem.count() + problem.forgotten))
            precedented = True
        reach = self._reach(kept, precedented)
        if reach is None:
            return debt
        # One measurement of a slope is noisy, and the runs that found it flat would thin too hard.
        slope = self._slope(lambda rows: exam.score(exam.guess(model, rows)))
        self.slopes[model] = max(slope, _SLOPE_DECAY * problem.memory.slopes.get(model, 0.0))
        return debt + curve_gain(self.slopes[model], *reach)

    def _reach(self, kept: TrainingSubset, precedented: bool) -> tuple[float, float] | None:
        """The rows that the source would keep, and all that it ever had, as multiples of the sample."""
        problem, share = self.exam.problem, self.exam.problem.sample.share
        ever = (1 if precedented else 1 + problem.forgotten / problem.count()) / share
        left = kept.rows[0].sum() / max(self.exam.after_rules.rows[0].sum(), 1) / share
        return None if ever == 1 else (left, ever)

    def _slope(self, scored: Callable[[TrainingSubset], float]) -> float:
        return scored(self.exam.after_rules) - scored(self.exam.after_rules.part(0.25))

    def _over_budget(self, model: str, loss: float, unseen: float) -> str | None:
        if loss <= self.guard.max_loss:
            return None
        part = (
            f", of which {points(unseen)} allow for rows forgotten earlier or not sampled" if unseen else ""
        )
        return (
            f"{model} could lose {points(loss)} of {self.exam.metric}{part}, "
            f"and the budget is {points(self.guard.max_loss)}"
        )

    def _class_harm(self, model: str, after: Floats) -> str | None:
        """An average over the whole reserve would hide it."""
        truth = self.exam.truth
        harmed = None if truth.y.regression else harmed_class(truth, self.baselines[model].fresh, after)
        if harmed is None:
            return None
        return (
            f"with {model}, the F1 of class {self.exam.problem.class_names[harmed[0]]!r} would fall by "
            f"{points(harmed[1])}, and the limit is {points(MAX_F1_LOSS)}"
        )

    def _harm_to_new_rows(self, model: str, after: Floats) -> str | None:
        exam, baseline, truth = self.exam, self.baselines[model], self.exam.truth
        recent = exam.recent[exam.test]
        if np.count_nonzero(recent) < 30 or recent.all():
            return None
        rows, before, after = truth.rows(recent), baseline.fresh[recent], after[recent]
        loss = score(exam.metric, rows, before) - score(exam.metric, rows, after)
        # The new rows are few. They have the benefit of the doubt unless the data has drifted.
        sure = loss if baseline.drift.noticed else -loss_bound(exam.metric, rows, after, before, 0.95)
        if sure <= self.guard.max_loss:
            return None
        return f"on the new rows alone {model} would lose {points(loss)} of {exam.metric}"
