"""The coreset's rounds: fit a student on the rows selected so far, then add rows that it has yet to learn."""

from dataclasses import dataclass, replace

import numpy as np

from retention_agent.features.boosting import BoostedModel, BoostingParams
from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.selectors.coreset.teacher import fit_on_rows, predict_for_labels
from retention_agent.selectors.thresholds import rank_within

_STUDENT_PARAMS = BoostingParams(rounds=200, learning_rate=0.2, patience=8)
_MANY_STAYING = 0.05
_STOP_ROWS = 2_000
_MIN_ROUND_ROWS = 10
_SMALL_ROUNDS_UNTIL = 0.12
"""Beyond this share of the rows, students cost more and choices matter less, so rounds are larger."""
_SCORING_STUDENT_AT = 0.07
"""The student fitted at this share of the rows is the one that scores unseen rows."""
_SHORTLIST_FACTOR = 6
"""A round chooses its rows for diversity among this many times as many of the most useful."""
_SHARPENING = 0.5
"""The selected rows give a student log odds this much larger than the teacher's, which trades log loss
for accuracy."""
_TRUST_FADES_BETWEEN = (0.07, 0.2)
"""Between these shares of kept rows, the trust in the teacher falls from 1 to 0."""


@dataclass(frozen=True)
class SelectionRounds:
    """Greedy selection among labelled rows."""

    x: Matrix
    y: Labels
    teacher: Floats
    """The teacher's out-of-fold prediction for each row."""
    priority: Floats
    """Each row's random priority: it is selected, whatever its utility, once this share has been."""
    max_rows: int
    seed: int

    def run(self, staying: Mask, max_share: float) -> tuple[Ints, BoostedModel]:
        """Select `max_share` of the rows that are not `staying`.

        Returns the selected row indices in selection order, and the student fitted at 7% of the rows, or
        the last one if the selection ends sooner.
        """
        rng = np.random.default_rng(self.seed)
        total, kept = int((~staying).sum()), staying.copy()
        goal = int(np.ceil(max_share * total))
        stop = subsample(len(kept), _STOP_ROWS, self.seed)
        order = self._random_rows(kept, initial_share(total))
        # Where many rows stay, most of the loss is gone at the start, and all that is left is small gains.
        params = replace(_STUDENT_PARAMS, min_gain=0.0) if staying.mean() > _MANY_STAYING else _STUDENT_PARAMS
        scoring_student = None
        while True:
            kept[order] = True
            done = len(order) >= goal or (scoring_student is not None and kept.sum() > self.max_rows)
            if done and scoring_student is not None and len(order) > _SMALL_ROUNDS_UNTIL * total:
                return order, scoring_student
            train = np.flatnonzero(kept)
            student = fit_on_rows(self.x, self.y, train, stop, self.max_rows, params, self.seed)
            if scoring_student is None or len(order) <= _SCORING_STUDENT_AT * total:
                scoring_student = student
            if done:
                return order, scoring_student
            size = min(goal, len(order) + self._round_size(len(order), len(kept) - total, total, max_share))
            order = np.append(order, self._random_rows(kept, size / total)[: size - len(order)])
            kept[order] = True
            order = np.append(order, self._most_useful_rows(student, kept, size - len(order), rng))

    def _round_size(self, selected: int, staying: int, total: int, max_share: float) -> int:
        """How many rows the next round adds.

        Small rounds choose best, above all just before the size at which the set is cut. Each costs a
        fit, so they are larger for wide tables, for many classes, and when the final size is not known.
        """
        growth, cut = (0.025, max_share * total) if max_share <= _SMALL_ROUNDS_UNTIL else (0.07, 0.05 * total)
        fit_cost = len(self.x.features) * (self.y.classes if self.y.classes > 2 else 1)
        small_round = selected <= _SMALL_ROUNDS_UNTIL * total
        growth = min(0.5, growth * max(1, fit_cost / 60) ** 0.5) if small_round else 0.4
        size = selected + min(staying, total / 5)
        return max(_MIN_ROUND_ROWS, int(growth * max(size, (size * cut) ** 0.5)))

    def _random_rows(self, kept: Mask, share: float) -> Ints:
        """The rows not yet kept whose priority is at most `share`, in order of priority."""
        rows = np.flatnonzero(~kept & (self.priority <= share))
        return rows[np.argsort(self.priority[rows], kind="stable")]

    def _most_useful_rows(
        self, student: BoostedModel, kept: Mask, count: int, rng: np.random.Generator
    ) -> Ints:
        """Choose `count` rows of high utility, spread over the student's leaves."""
        pool = rng.permutation(np.flatnonzero(~kept))[: max(25_000, 30 * count) if count else 0]
        utility = self._utility(student, pool, float(np.interp(kept.mean(), _TRUST_FADES_BETWEEN, (1, 0))))
        shortlist_size = max(count, min(_SHORTLIST_FACTOR * count, self.max_rows))
        best = pool[np.argsort(-utility, kind="stable")[:shortlist_size]]
        # Rows in the same leaves are redundant, so take the best of every cell before any second best.
        rank_in_cell = rank_within(self._leaf_cells(student, best, 1.3 * count))
        return best[np.argsort(rank_in_cell, kind="stable")[:count]]

    def _utility(self, student: BoostedModel, rows: Ints, trust: float) -> Floats:
        """How much the student can learn from each row: high where the teacher does better.

        `trust` favours rows whose labels agree with the teacher, since they carry no noise. That can only
        bring a student up to the teacher, so it falls as the selection grows.
        """
        teacher, predicted = self.teacher[rows], predict_for_labels(student, self.x, self.y, rows)
        if not self.y.regression:
            return teacher ** (1 + _SHARPENING * trust) * (1 - predicted)
        gap, noise = teacher - predicted, self.y.values[rows] - teacher
        return gap**2 - 4 * trust * noise**2 + (1 - trust) * gap * noise

    def _leaf_cells(self, student: BoostedModel, rows: Ints, min_cells: float) -> Ints:
        """Group the rows by class and by the student's leaves, adding trees until there are `min_cells`."""
        cells: Ints = (
            np.zeros(len(rows), np.intp) if self.y.regression else self.y.values[rows].astype(np.intp)
        )
        for leaves in student.leaves(self.x.rows(rows), max(1, 16 // max(2, self.y.classes))).T:
            distinct, cells = np.unique(cells * _STUDENT_PARAMS.leaves + leaves, return_inverse=True)
            if len(distinct) >= min_cells:
                break
        return cells


def initial_share(total: int) -> float:
    """The share of the rows that is selected at random for the first student."""
    return min(1.0, max(0.002, 40 / max(total, 1)))
