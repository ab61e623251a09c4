"""The genome for selecting rows: one gene for each candidate row of a block."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.evolutionary.fitness import KnnFitness, neighbours_among, target_credits
from retention_agent.selectors.evolutionary.kernels import ADD, ANY, REMOVE, count_votes, sweep
from retention_agent.selectors.evolutionary.search import Individual
from retention_agent.selectors.thresholds import rank_within

_MIN_CLASS_CANDIDATES = 50
"""A class has at least this many candidates, or all its rows."""
_MAX_INTERPOLATED, _INTERPOLATED_PER_ROW = 10_000, 4
_SMOOTHING, _SMOOTHING_NEIGHBOURS = 0.3, 7
_TEMPERATURE = 0.4
_REMOVE_FACTORS, _ADD_FACTORS = 1.5 ** np.arange(1, 13), 0.5 ** np.arange(1, 5)


@dataclass(frozen=True)
class RowBlock:
    points: Floats
    y: Labels
    staying: Mask


class RowGenome:
    """The genetic operators for the rows of one block.

    A search that maximises leave-one-out accuracy overfits. `KnnFitness.smooth` limits that in two ways:
    each label is mixed with its neighbours', and points interpolated between neighbours are added as
    queries, so that the selection must also hold between rows.
    """

    def __init__(self, block: RowBlock, knn: KnnFitness, share: float, rng: np.random.Generator) -> None:
        """Draw `share` of the rows as candidates for keeping. All rows are queries."""
        self.rng, self.count = rng, len(block.points)
        self.candidates = _draw_candidates(block, share, rng)
        self.mutable = ~block.staying[self.candidates]
        depth = knn.k * max(min(8, knn.depth), round(knn.depth * share))
        neighbours = neighbours_among(block.points, np.arange(self.count), self.candidates, depth)
        targets = target_credits(block.y)
        if knn.smooth and neighbours.size:
            adjacent = self.candidates[neighbours[:, :_SMOOTHING_NEIGHBOURS]]
            total = sum(targets[j] for j in adjacent.T)
            targets = (1 - _SMOOTHING) * targets + _SMOOTHING * total / adjacent.shape[1]
            if share == 1:
                neighbours, targets = self._add_interpolated(block.points, neighbours, targets)
        self.graph = knn.graph(neighbours, block.y.rows(self.candidates), targets)
        self.queries_per_row = len(neighbours) / self.count

    def _add_interpolated(self, points: Floats, neighbours: Ints, targets: Floats) -> tuple[Ints, Floats]:
        count = min(_MAX_INTERPOLATED, _INTERPOLATED_PER_ROW * self.count)
        rows = np.resize(self.rng.permutation(self.count), count)
        others = neighbours[rows, self.rng.integers(min(10, neighbours.shape[1]), size=len(rows))]
        mix = self.rng.uniform(0.1, 0.5, (len(rows), 1)).astype(np.float32)
        mixed_points, mixed_targets = ((1 - mix) * a[rows] + mix * a[others] for a in (points, targets))
        mixed_neighbours = Neighbours(points).query(mixed_points, neighbours.shape[1])[1]
        return np.vstack([neighbours, mixed_neighbours]), np.vstack([targets, mixed_targets])

    def to_genes(self, kept: Mask) -> Ints:
        """The genes that keep the candidates in a mask of the block's rows."""
        return (kept[self.candidates] * self.graph.levels).astype(np.uint8)

    def to_row_genes(self, genes: Ints) -> Ints:
        """One gene for every row of the block, with 0 for those that are no candidates."""
        row_genes = np.zeros(self.count, np.uint8)
        row_genes[self.candidates] = genes
        return row_genes

    def random(self, penalty: float) -> Ints:
        share = min(0.5, 0.06 / np.sqrt(penalty)) * self.count / len(self.candidates)
        return self.to_genes(self.rng.random(self.count) < share)

    def crossover(self, first: Ints, second: Ints) -> Ints:
        """Copy whole neighbourhoods from `second` into `first`, since nearby kept rows work together."""
        neighbours = self.graph.neighbours
        centres = self.rng.integers(len(neighbours), size=1 + len(first) // (2 * neighbours.shape[1] + 1))
        patches = neighbours[centres].ravel()
        child = first.copy()
        child[patches] = second[patches]
        return child

    def mutate(self, genes: Ints, penalty: float, temperature: float) -> Individual:
        genes = np.where(self.mutable, genes, self.graph.levels).astype(np.uint8)
        counts, row_penalty = count_votes(self.graph, genes), penalty * self.queries_per_row
        for factor in _TEMPERATURE * (0.4 + 0.6 * temperature) * np.array([1, 0.5, 0]):
            sweep(self.graph, genes, counts, self.mutable, row_penalty, factor * row_penalty, ANY, self.rng)
        return Individual(genes, float(counts.credit.mean()), np.count_nonzero(genes) / self.count, penalty)

    def scores(self, best: Individual) -> Floats:
        """Score the rows so that any threshold leaves a sensible selection.

        Kept rows score below 0, the lower the higher a penalty they survive. Above 0 come the rows that a
        lower penalty would add, then the rest at random, and highest those that their neighbours
        contradict.
        """
        graph = self.graph
        contradicted = self._contradicted()
        scores = len(_ADD_FACTORS) + contradicted + self.rng.random(self.count)
        scores[self.candidates[best.genes > 0]] = -len(_REMOVE_FACTORS) - 1
        for moves, factors in ((REMOVE, _REMOVE_FACTORS), (ADD, _ADD_FACTORS)):
            genes = best.genes.copy()
            counts = count_votes(graph, genes)
            for stage, factor in enumerate(factors):
                before = genes > 0
                row_penalty = best.penalty * factor * self.queries_per_row
                sweep(graph, genes, counts, self.mutable, row_penalty, 0.0, moves, self.rng)
                scores[self.candidates[before != (genes > 0)]] = stage if moves == ADD else -stage - 1
        ranked = scores < len(_ADD_FACTORS)
        scores[ranked] += self.rng.uniform(0.01, 0.99, ranked.sum())
        return scores

    def _contradicted(self) -> Mask:
        """The rows whose class fewer than two of their nearest neighbours share."""
        graph = self.graph
        if graph.regression:
            return np.zeros(self.count, bool)
        own = graph.targets[: self.count].argmax(axis=1)
        votes = graph.labels[graph.neighbours[: self.count, :_SMOOTHING_NEIGHBOURS]]
        return (votes == own[:, None]).sum(axis=1) < 2


def _draw_candidates(block: RowBlock, share: float, rng: np.random.Generator) -> Ints:
    order = rng.permutation(len(block.points))
    chosen = block.staying[order] | (np.arange(len(order)) < share * len(order))
    if not block.y.regression:
        chosen |= rank_within(block.y.values[order]) < _MIN_CLASS_CANDIDATES
    return np.sort(order[chosen])
