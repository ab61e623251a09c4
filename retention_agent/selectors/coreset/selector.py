"""Keep the rows that are learnable and not yet learnt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from retention_agent.features.boosting import BoostedModel
from retention_agent.features.matrix import Floats, Labels, Matrix, subsample
from retention_agent.policy.units import Fraction
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.coreset.rounds import Drawing, opening
from retention_agent.selectors.coreset.teacher import Teacher, opinions, teach
from retention_agent.selectors.decide import CLASS_FLOOR
from retention_agent.selectors.helpers.abstain import abstain
from retention_agent.selectors.helpers.ranks import Ranks
from retention_agent.selectors.random import Random, batch_generator

_LAST = 0.45
"""Rows are chosen up to this share. The rest follow at random, which restores the table's own mix."""
_MAX_LABELS = 3_000_000
"""Rows x classes in one fit: it bounds the time on large tables with many classes."""
_CALIBRATION_ROWS = 20_000
_EVEN_SHARE = 0.03


class Coreset(Selector):
    """Keeps the rows that a model can learn from and has not yet learnt, and so skips noise and repeats.

    A student model is refitted on a growing set of rows, and each round adds those on which a
    cross-fitted teacher does better. A row's score is the share of rows drawn before it.
    `fraction` defaults to `max`.
    """

    supervised: ClassVar[bool] = True
    selects_jointly: ClassVar[bool] = True

    selector: Literal["coreset"] = "coreset"
    axis: Literal["rows"] = "rows"
    """What to forget."""
    fraction: Fraction | None = "max"
    """The share of the step's input to forget, worst first; `max` is as much as the guard allows."""

    def has_rule(self) -> bool:
        return False

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        known, scores = np.flatnonzero(y.known), np.full(len(x), np.nan)
        if len(known) < 2 or not x.features:
            return abstain(x, self.axis)
        if len(known) < len(x):
            x, y = x.rows(known), y.rows(known)
        staying = np.zeros(len(x), bool) if context.staying is None else context.staying[known]
        total, most_rows = int((~staying).sum()), _most_rows(x, y, context.memory)
        last = min(_LAST, 1 - self.fraction) if isinstance(self.fraction, float) else _LAST

        teacher = teach(x, y, most_rows, context.seed)
        chance = _Chance.of(y, total)
        stratified = Random(fraction=last).fit(x, y, replace(context, staying=staying)).rows
        assert stratified is not None
        luck = chance.luck(stratified.values, y)
        drawn, student = Drawing(x, y, teacher.opinions, luck, most_rows, context.seed).run(staying, last)

        place = np.where(staying, -1, 1 + luck)
        place[drawn] = np.linspace(0, 1, len(drawn), endpoint=False)
        order = np.argsort(place, kind="stable")
        scores[known[order]] = np.maximum(np.arange(len(x)) - staying.sum() + 0.5, 0) / max(total, 1)
        return Fit(Scores(scores), scorer=_Scorer.of(x, y, teacher, student, chance, context.seed))


@dataclass(frozen=True)
class _Chance:
    """The part of the drawing that ignores the models, and so covers what they get wrong."""

    opening: float
    first: Floats
    """For each class, the share of its rows that the first student gets: more for a rare one."""

    @classmethod
    def of(cls, y: Labels, total: int) -> _Chance:
        sizes = np.array([len(y.values)]) if y.regression else np.bincount(y.values, minlength=y.classes)
        return cls(opening(total), np.clip(CLASS_FLOOR / np.maximum(sizes, 1), opening(total), 1))

    def luck(self, uniform: Floats, y: Labels) -> Floats:
        """When a share s of the rows has been drawn, about s squared have come by luck."""
        first = self.first[0 if y.regression else y.values]
        return np.where(uniform < first, self.opening * uniform / first, np.sqrt(uniform))


@dataclass(frozen=True)
class _Scorer:
    """Draws unseen rows in proportion to their worth, with the teacher and one student.

    No student is refitted on these picks. Taking only the worthiest would therefore repeat one
    student's few mistakes over and over, which measured worse than a random sample.
    """

    teacher: BoostedModel
    student: BoostedModel
    chance: _Chance
    noise: float
    floor: float
    ranks: Ranks
    seed: int

    @classmethod
    def of(
        cls, x: Matrix, y: Labels, teacher: Teacher, student: BoostedModel, chance: _Chance, seed: int
    ) -> _Scorer:
        rows = subsample(len(x), _CALIBRATION_ROWS, seed)
        labels, taught = y.rows(rows), teacher.opinions[rows]
        noise = float(np.mean((labels.values - taught) ** 2)) or 1.0
        worth = _worth(labels, taught, opinions(student, x, y, rows), noise)
        floor = _EVEN_SHARE * float(worth.mean()) or 1.0
        waits = np.random.default_rng([seed, 1]).exponential(size=len(rows)) / (worth + floor)
        return cls(teacher.model, student, chance, noise, floor, Ranks.among(waits), seed)

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        scores = np.full(len(x), np.nan)
        if y is not None:
            rows, random = np.flatnonzero(y.known), batch_generator(x, self.seed)
            labels = y.rows(rows)
            taught, guess = opinions(self.teacher, x, y, rows), opinions(self.student, x, y, rows)
            waits = random.exponential(size=len(rows)) / (
                _worth(labels, taught, guess, self.noise) + self.floor
            )
            share = np.minimum(self.ranks.of(waits), self.chance.luck(random.random(len(rows)), labels))
            # Either way may draw a row, so this is the share of rows that are drawn by then.
            scores[rows] = 1 - (1 - share) * (1 - share**2)
        return Scores(scores)


def _worth(y: Labels, teacher: Floats, student: Floats, noise: float) -> Floats:
    if y.regression:
        return (teacher - student) ** 2 * np.exp(-((y.values - teacher) ** 2) / noise)
    return teacher**3 * (1 - student)


def _most_rows(x: Matrix, y: Labels, memory: int) -> int:
    """How many rows one fit may take: it copies and bins them, and keeps gradients for each class."""
    row_bytes = len(x.features) * (x.values.itemsize + 2) + 48 * max(1, y.classes)
    return max(2_000, min(memory // row_bytes, _MAX_LABELS // max(1, y.classes)))
