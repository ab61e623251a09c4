"""The genome for selecting columns: each gene is a column's weight in the distance."""

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, subsample
from retention_agent.selectors.evolutionary.fitness import KnnFitness, neighbours_among, target_credits
from retention_agent.selectors.evolutionary.kernels import add_column_distances, mutate_gene, nearest_after
from retention_agent.selectors.evolutionary.search import Individual

_QUERY_ROWS, _VOTER_ROWS = 500, 1000
_EVALUATION_ROWS = 3000


class ColumnGenome:
    """The genetic operators for columns.

    Each child is mutated on a fresh sample of rows and evaluated on another, so chance gains don't last.
    """

    def __init__(
        self,
        points: Floats,
        source: Ints,
        y: Labels,
        mutable: Mask,
        knn: KnnFitness,
        rng: np.random.Generator,
    ) -> None:
        """`source` is the column of each coordinate. Columns that are not `mutable` always stay."""
        self.points, self.source, self.y, self.mutable = points, source, y, mutable
        self.knn, self.rng = knn, rng
        self.evaluated = subsample(len(points), _EVALUATION_ROWS, int(rng.integers(2**31)))
        self.accuracies: dict[bytes, float] = {}

    def random(self, penalty: float) -> Ints:
        return ((self.rng.random(len(self.mutable)) < self.rng.random()) * self.knn.levels).astype(np.uint8)

    def crossover(self, first: Ints, second: Ints) -> Ints:
        return np.where(self.rng.random(len(first)) < 0.5, first, second)

    def mutate(self, genes: Ints, penalty: float, temperature: float) -> Individual:
        levels = self.knn.levels
        genes = np.where(self.mutable | (genes > 0), genes, levels).astype(np.uint8)
        if not genes.any():
            genes[self.rng.integers(len(genes))] = levels
        sample = _SampleDistances(self, genes)
        # Among many columns some help by chance, so a gain must beat its cost by this many standard errors.
        z_score = self.rng.uniform(-0.5, 1.5) * self.knn.smooth
        for column in self.rng.permutation(np.flatnonzero(self.mutable)):
            old = int(sample.genes[column])
            new = mutate_gene(old, levels, self.rng.random())
            gains = sample.gains(column, new)
            cost = penalty / len(genes) + z_score * gains.std() / np.sqrt(len(gains))
            added = (new > 0) - (old > 0)
            if gains.mean() > added * cost and np.count_nonzero(sample.genes) + added:
                sample.accept(column, new, gains)
        return Individual(genes, self._accuracy(genes), float(np.mean(genes > 0)), penalty)

    def scores(self, best: Individual) -> Floats:
        """Score kept columns below 0 and the others above it, each by the accuracy that it adds."""
        kept, gain = best.genes > 0, np.zeros(len(best.genes))
        for _ in range(3):
            sample = _SampleDistances(self, best.genes)
            gain += [sample.gains(c, 0 if k else self.knn.levels).mean() for c, k in enumerate(kept)]
        return np.where(kept, np.tanh(gain) - 1, 1 - np.tanh(gain))

    def _accuracy(self, genes: Ints) -> float:
        key = genes.tobytes()
        if key not in self.accuracies:
            points = weight_coordinates(self.points[self.evaluated], self.source, genes)
            y = self.y.rows(self.evaluated)
            rows = np.arange(len(points))
            neighbours = neighbours_among(points, rows, rows, self.knn.k)
            self.accuracies[key] = float(self.knn.credits(neighbours, y, target_credits(y)).mean())
        return self.accuracies[key]


def weight_coordinates(points: Floats, source: Ints, genes: Ints) -> Floats:
    """The coordinates of the kept columns, scaled so that squared distances carry their weights."""
    weights = genes[source].astype(np.float32)
    return points[:, weights > 0] * np.sqrt(weights[weights > 0])


class _SampleDistances:
    """The distances within a sample of rows, kept up to date as one gene after another changes."""

    def __init__(self, columns: ColumnGenome, genes: Ints) -> None:
        count = len(columns.points)
        rows = columns.rng.choice(count, min(count, _VOTER_ROWS), replace=False)
        self.genes, self.knn, self.y = genes, columns.knn, columns.y.rows(rows)
        self.k = min(self.knn.k, len(rows) - 1)
        self.targets = target_credits(self.y)[:_QUERY_ROWS]
        coordinates = columns.points[rows].T
        self.coordinates = [
            np.ascontiguousarray(coordinates[columns.source == c], np.float64) for c in range(len(genes))
        ]
        self.squares = np.zeros((len(self.targets), len(rows)))
        for column in np.flatnonzero(genes):
            add_column_distances(self.squares, self.coordinates[column], float(genes[column]))
        self.credit: Floats = np.zeros(len(self.targets))
        self.credit = self.gains(0, int(genes[0]))

    def gains(self, column: int, new: int) -> Floats:
        """How each query's credit would change if the column's gene were `new`."""
        neighbours = nearest_after(
            self.squares, self.coordinates[column], new - float(self.genes[column]), self.k
        )
        return self.knn.credits(neighbours, self.y, self.targets) - self.credit

    def accept(self, column: int, new: int, gains: Floats) -> None:
        """Set the column's gene in the array given to the constructor, and update the distances."""
        add_column_distances(self.squares, self.coordinates[column], new - float(self.genes[column]))
        self.genes[column] = new
        self.credit += gains
