"""The coreset's rounds: fit a student on the rows drawn so far, then draw what it has yet to learn."""

from dataclasses import dataclass, replace

import numpy as np

from retention_agent.features.boosting import BoostedModel, BoostingParams, boost
from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.selectors.coreset.teacher import opinions
from retention_agent.selectors.decide import rank_within

_STUDENT = BoostingParams(rounds=200, rate=0.2, patience=8)
_MANY_STAYING = 0.05
_STOP_ROWS = 2_000
_LEAST_STEP = 10
_FINE_UNTIL = 0.12
"""Beyond this share of the rows, students cost more and choices matter less, so rounds are larger."""
_WITNESS_AT = 0.07
_SHORTLIST = 6
_SHARPENING = 0.5
"""Drawn rows lead a student to log odds this much larger than the teacher's: log loss for accuracy."""
_PLAINER_BETWEEN = (0.07, 0.2)


@dataclass(frozen=True)
class Drawing:
    """All rows have a label."""

    x: Matrix
    y: Labels
    teacher: Floats
    luck: Floats
    """The share of rows drawn by the time that each row is drawn, whatever its worth."""
    most_rows: int
    seed: int

    def run(self, staying: Mask, last: float) -> tuple[Ints, BoostedModel]:
        """Draw the share `last` of the other rows. Returns them in order, and a student from the way."""
        random = np.random.default_rng(self.seed)
        total, kept = int((~staying).sum()), staying.copy()
        goal = int(np.ceil(last * total))
        stop = subsample(len(kept), _STOP_ROWS, self.seed)
        order = self._lucky(kept, opening(total))
        # Where many rows stay, most of the loss is gone at the start, and all that is left is small gains.
        growth = replace(_STUDENT, least_gain=0.0) if staying.mean() > _MANY_STAYING else _STUDENT
        witness = None
        while True:
            kept[order] = True
            done = len(order) >= goal or (witness is not None and kept.sum() > self.most_rows)
            if done and witness is not None and len(order) > _FINE_UNTIL * total:
                return order, witness
            student = self._student(np.flatnonzero(kept), stop, growth)
            if witness is None or len(order) <= _WITNESS_AT * total:
                witness = student
            if done:
                return order, witness
            size = min(goal, len(order) + self._step(len(order), len(kept) - total, total, last))
            order = np.append(order, self._lucky(kept, size / total)[: size - len(order)])
            kept[order] = True
            order = np.append(order, self._worthiest(student, kept, size - len(order), random))

    def _step(self, drawn: int, staying: int, total: int, last: float) -> int:
        """Small rounds choose best, above all just before the size at which the set is cut.

        Each costs a fit, so they are larger for wide tables, for many classes, and when every size
        must be served.
        """
        growth, cut = (0.025, last * total) if last <= _FINE_UNTIL else (0.07, 0.05 * total)
        effort = len(self.x.features) * (self.y.classes if self.y.classes > 2 else 1)
        growth = min(0.5, growth * max(1, effort / 60) ** 0.5) if drawn <= _FINE_UNTIL * total else 0.4
        size = drawn + min(staying, total / 5)
        return max(_LEAST_STEP, int(growth * max(size, (size * cut) ** 0.5)))

    def _lucky(self, kept: Mask, share: float) -> Ints:
        rows = np.flatnonzero(~kept & (self.luck <= share))
        return rows[np.argsort(self.luck[rows], kind="stable")]

    def _student(self, rows: Ints, stop: Ints, growth: BoostingParams) -> BoostedModel:
        x, y, rows = self.x, self.y, rows[subsample(len(rows), self.most_rows, self.seed)]
        return boost(
            x.rows(rows), y.rows(rows), stop=(x.rows(stop), y.rows(stop)), seed=self.seed, growth=growth
        )

    def _worthiest(self, student: BoostedModel, kept: Mask, count: int, random: np.random.Generator) -> Ints:
        pool = random.permutation(np.flatnonzero(~kept))[: max(25_000, 30 * count) if count else 0]
        worth = self._worth(student, pool, float(np.interp(kept.mean(), _PLAINER_BETWEEN, (1, 0))))
        best = pool[np.argsort(-worth, kind="stable")[: max(count, min(_SHORTLIST * count, self.most_rows))]]
        # Rows in the same leaves teach the same lesson, so each cell gives its best before any gives two.
        turns = rank_within(self._cells(student, best, 1.3 * count))
        return best[np.argsort(turns, kind="stable")[:count]]

    def _worth(self, student: BoostedModel, rows: Ints, trust: float) -> Floats:
        """With `trust` in the teacher, rows whose labels agree with it are preferred: they carry no noise.

        That can only bring a student up to the teacher, so larger sets take labels more as they come.
        """
        teacher, guess = self.teacher[rows], opinions(student, self.x, self.y, rows)
        if not self.y.regression:
            return teacher ** (1 + _SHARPENING * trust) * (1 - guess)
        gap, noise = teacher - guess, self.y.values[rows] - teacher
        return gap**2 - 4 * trust * noise**2 + (1 - trust) * gap * noise

    def _cells(self, student: BoostedModel, rows: Ints, enough: float) -> Ints:
        cells: Ints = (
            np.zeros(len(rows), np.intp) if self.y.regression else self.y.values[rows].astype(np.intp)
        )
        for leaves in student.leaves(self.x.rows(rows), max(1, 16 // max(2, self.y.classes))).T:
            distinct, cells = np.unique(cells * _STUDENT.leaves + leaves, return_inverse=True)
            if len(distinct) >= enough:
                break
        return cells


def opening(total: int) -> float:
    """The share of rows that the first student gets by luck alone."""
    return min(1.0, max(0.002, 40 / max(total, 1)))
