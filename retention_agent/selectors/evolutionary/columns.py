"""One gene for each column: its weight in the distance."""

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, subsample
from retention_agent.selectors.evolutionary.fitness import Voting, neighbours_among, truth_of
from retention_agent.selectors.evolutionary.kernels import mutation, nearest, reweigh
from retention_agent.selectors.evolutionary.search import Individual

_JUDGES, _VOTERS = 500, 1000
_ASSESSED = 3000


class ColumnGenome:
    """Each child is mutated on a fresh sample of rows and assessed on another, so luck does not last."""

    def __init__(
        self, points: Floats, source: Ints, y: Labels, free: Mask, voting: Voting, rng: np.random.Generator
    ) -> None:
        """`source` is the column of each coordinate. Columns that are not `free` always stay."""
        self.points, self.source, self.y, self.free = points, source, y, free
        self.voting, self.rng = voting, rng
        self.assessed = subsample(len(points), _ASSESSED, int(rng.integers(2**31)))
        self.accuracies: dict[bytes, float] = {}

    def random(self, price: float) -> Ints:
        return ((self.rng.random(len(self.free)) < self.rng.random()) * self.voting.levels).astype(np.uint8)

    def cross(self, mother: Ints, father: Ints) -> Ints:
        return np.where(self.rng.random(len(mother)) < 0.5, mother, father)

    def mutate(self, genes: Ints, price: float, vigour: float) -> Individual:
        levels = self.voting.levels
        genes = np.where(self.free | (genes > 0), genes, levels).astype(np.uint8)
        if not genes.any():
            genes[self.rng.integers(len(genes))] = levels
        trial = _Trial(self, genes)
        # Among many columns some help by chance, so each must pay with this many standard errors to spare.
        doubt = self.rng.uniform(-0.5, 1.5) * self.voting.smooth
        for column in self.rng.permutation(np.flatnonzero(self.free)):
            old = int(trial.genes[column])
            new = mutation(old, levels, self.rng.random())
            gains = trial.gains(column, new)
            cost = price / len(genes) + doubt * gains.std() / np.sqrt(len(gains))
            added = (new > 0) - (old > 0)
            if gains.mean() > added * cost and np.count_nonzero(trial.genes) + added:
                trial.accept(column, new, gains)
        return Individual(trial.genes, self._accuracy(trial.genes), float(np.mean(trial.genes > 0)), price)

    def scores(self, best: Individual) -> Floats:
        """Below 0 for the kept columns and above it for the others, each by the accuracy that it brings."""
        kept, worth = best.genes > 0, np.zeros(len(best.genes))
        for _ in range(3):
            trial = _Trial(self, best.genes)
            worth += [trial.gains(c, 0 if k else self.voting.levels).mean() for c, k in enumerate(kept)]
        return np.where(kept, np.tanh(worth) - 1, 1 - np.tanh(worth))

    def _accuracy(self, genes: Ints) -> float:
        key = genes.tobytes()
        if key not in self.accuracies:
            points, y = weighted(self.points[self.assessed], self.source, genes), self.y.rows(self.assessed)
            rows = np.arange(len(points))
            near = neighbours_among(points, rows, rows, self.voting.k)
            self.accuracies[key] = float(self.voting.credits(near, y, truth_of(y)).mean())
        return self.accuracies[key]


def weighted(points: Floats, source: Ints, genes: Ints) -> Floats:
    """The coordinates of the kept columns, scaled so that squared distances carry their weights."""
    weights = genes[source].astype(np.float32)
    return points[:, weights > 0] * np.sqrt(weights[weights > 0])


class _Trial:
    """The distances within a sample of rows, kept up to date as one gene after another changes."""

    def __init__(self, columns: ColumnGenome, genes: Ints) -> None:
        count = len(columns.points)
        rows = columns.rng.choice(count, min(count, _VOTERS), replace=False)
        self.genes, self.voting, self.y = genes, columns.voting, columns.y.rows(rows)
        self.k = min(self.voting.k, len(rows) - 1)
        self.truth = truth_of(self.y)[:_JUDGES]
        lines = columns.points[rows].T
        self.lines = [np.ascontiguousarray(lines[columns.source == c], np.float64) for c in range(len(genes))]
        self.squares = np.zeros((len(self.truth), len(rows)))
        for column in np.flatnonzero(genes):
            reweigh(self.squares, self.lines[column], float(genes[column]))
        self.credit: Floats = np.zeros(len(self.truth))
        self.credit = self.gains(0, int(genes[0]))

    def gains(self, column: int, new: int) -> Floats:
        near = nearest(self.squares, self.lines[column], new - float(self.genes[column]), self.k)
        return self.voting.credits(near, self.y, self.truth) - self.credit

    def accept(self, column: int, new: int, gains: Floats) -> None:
        reweigh(self.squares, self.lines[column], new - float(self.genes[column]))
        self.genes[column] = new
        self.credit += gains
