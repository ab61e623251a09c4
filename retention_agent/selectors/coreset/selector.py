"""Selects the rows that are learnable and not yet learnt."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from retention_agent.features.boosting import BoostedModel
from retention_agent.features.matrix import Floats, Labels, Matrix, labelled_rows, subsample
from retention_agent.policy.units import Fraction
from retention_agent.selectors.balanced.selector import Balanced
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.coreset.rounds import SelectionRounds, initial_share
from retention_agent.selectors.coreset.teacher import Teacher, fit_teacher, predict_for_labels
from retention_agent.selectors.helpers.abstain import abstain
from retention_agent.selectors.helpers.ranks import Ranks
from retention_agent.selectors.helpers.sampling import batch_rng, stratified_uniform
from retention_agent.selectors.thresholds import CLASS_FLOOR

_MAX_SHARE = 0.45
"""Rounds select up to this share of the rows. The rest follow at random, which restores the table's mix."""
_MAX_LABELS = 3_000_000
"""The most rows x classes in one fit. It bounds the time on large tables with many classes."""
_CALIBRATION_ROWS = 20_000
_UTILITY_FLOOR = 0.03
"""This share of the mean utility is added to every unseen row's, so that any row can be drawn."""


class Coreset(Selector):
    """Keeps the rows that a model learns most from, and forgets wrong labels and redundant rows.

    A student model is refitted on a growing set of rows. Each round adds rows that it predicts worse than
    a cross-fitted teacher model does. A row's score is the share of rows selected before it. `fraction`
    defaults to `max`.
    """

    supervised: ClassVar[bool] = True
    selects_jointly: ClassVar[bool] = True

    selector: Literal["coreset"] = "coreset"
    axis: Literal["rows"] = "rows"
    fraction: Fraction | None = "max"
    """The share of the step's input to forget, worst first; `max` is as much as the guard allows."""

    def has_rule(self) -> bool:
        return False

    def for_sampled_source(self) -> Selector:
        """Rows are chosen to suit each other, and those outside a sample would do worse than random."""
        return Balanced(fraction=self.fraction)

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        known, scores = np.flatnonzero(y.known), np.full(len(x), np.nan)
        if len(known) < 2 or not x.features:
            return abstain(x, self.axis)
        staying = context.staying_mask(len(x))[known]
        x, y = labelled_rows(x, y)
        total, max_rows = int((~staying).sum()), _max_fit_rows(x, y, context.memory)
        max_share = min(_MAX_SHARE, 1 - self.fraction) if isinstance(self.fraction, float) else _MAX_SHARE

        teacher = fit_teacher(x, y, max_rows, context.seed)
        priorities = _RandomPriority.fit(y, total)
        priority = priorities.transform(stratified_uniform(x, y, context.seed, staying), y)
        rounds = SelectionRounds(x, y, teacher.predictions, priority, max_rows, context.seed)
        selected, student = rounds.run(staying, max_share)

        position = np.where(staying, -1, 1 + priority)
        position[selected] = np.linspace(0, 1, len(selected), endpoint=False)
        order = np.argsort(position, kind="stable")
        scores[known[order]] = np.maximum(np.arange(len(x)) - staying.sum() + 0.5, 0) / max(total, 1)
        scorer = _UnseenRowScorer.fit(x, y, teacher, student, priorities, context.seed)
        return Fit(Scores(scores), scorer=scorer)


@dataclass(frozen=True)
class _RandomPriority:
    """Gives each row a random priority. Rows selected by it cover the models' errors."""

    initial_share: float
    class_shares: Floats
    """For each class, the share of its rows that the first student gets: more for a rare one."""

    @classmethod
    def fit(cls, y: Labels, total: int) -> _RandomPriority:
        sizes = np.array([len(y.values)]) if y.regression else np.bincount(y.values, minlength=y.classes)
        return cls(initial_share(total), np.clip(CLASS_FLOOR / np.maximum(sizes, 1), initial_share(total), 1))

    def transform(self, uniform: Floats, y: Labels) -> Floats:
        """Turn uniform draws into priorities. Of the first share s selected, a share s is random."""
        share = self.class_shares[0 if y.regression else y.values]
        return np.where(uniform < share, self.initial_share * uniform / share, np.sqrt(uniform))


@dataclass(frozen=True)
class _UnseenRowScorer:
    """Scores unseen rows by sampling them in proportion to their utility, with one fixed student.

    No student is refitted on these rows. Taking only the most useful would therefore repeat one student's
    few mistakes over and over, which measured worse than a random sample.
    """

    teacher: BoostedModel
    student: BoostedModel
    priorities: _RandomPriority
    noise: float
    """In regression, the teacher's mean squared error."""
    floor: float
    ranks: Ranks
    seed: int

    @classmethod
    def fit(
        cls,
        x: Matrix,
        y: Labels,
        teacher: Teacher,
        student: BoostedModel,
        priorities: _RandomPriority,
        seed: int,
    ) -> _UnseenRowScorer:
        rows = subsample(len(x), _CALIBRATION_ROWS, seed)
        labels, teacher_predictions = y.rows(rows), teacher.predictions[rows]
        noise = float(np.mean((labels.values - teacher_predictions) ** 2)) or 1.0
        utility = _utility(labels, teacher_predictions, predict_for_labels(student, x, y, rows), noise)
        floor = _UTILITY_FLOOR * float(utility.mean()) or 1.0
        arrival_times = np.random.default_rng([seed, 1]).exponential(size=len(rows)) / (utility + floor)
        return cls(teacher.model, student, priorities, noise, floor, Ranks.fit(arrival_times), seed)

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        scores = np.full(len(x), np.nan)
        if y is not None:
            rows, rng = np.flatnonzero(y.known), batch_rng(x, self.seed)
            labels = y.rows(rows)
            teacher = predict_for_labels(self.teacher, x, y, rows)
            student = predict_for_labels(self.student, x, y, rows)
            utility = _utility(labels, teacher, student, self.noise)
            arrival_times = rng.exponential(size=len(rows)) / (utility + self.floor)
            priority = self.priorities.transform(rng.random(len(rows)), labels)
            share = np.minimum(self.ranks.transform(arrival_times), priority)
            # A row is selected by utility or by priority, so this is the share selected by either.
            scores[rows] = 1 - (1 - share) * (1 - share**2)
        return Scores(scores)


def _utility(y: Labels, teacher: Floats, student: Floats, noise: float) -> Floats:
    """How much each row can teach: high where the teacher predicts its label and the student does not."""
    if y.regression:
        return (teacher - student) ** 2 * np.exp(-((y.values - teacher) ** 2) / noise)
    return teacher**3 * (1 - student)


def _max_fit_rows(x: Matrix, y: Labels, memory: int) -> int:
    """How many rows one fit may take. It copies and bins them, and keeps gradients for each class."""
    row_bytes = len(x.features) * (x.values.itemsize + 2) + 48 * max(1, y.classes)
    return max(2_000, min(memory // row_bytes, _MAX_LABELS // max(1, y.classes)))
