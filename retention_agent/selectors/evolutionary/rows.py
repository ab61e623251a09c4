"""One gene for each row of a block."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.decide import rank_within
from retention_agent.selectors.evolutionary.fitness import Voting, neighbours_among, truth_of
from retention_agent.selectors.evolutionary.kernels import ADD, ANY, REMOVE, sweep, tally
from retention_agent.selectors.evolutionary.search import Individual

_RARE = 50
"""A class has at least this many candidates, or all its rows."""
_JUDGES, _MAX_BLENDS = 10_000, 4
_SMOOTHING, _SMOOTHED_OVER = 0.3, 7
_HEAT = 0.4
_RISING, _FALLING = 1.5 ** np.arange(1, 13), 0.5 ** np.arange(1, 5)


@dataclass(frozen=True)
class RowBlock:
    points: Floats
    y: Labels
    staying: Mask


class RowGenome:
    """A search that is free to fit leave-one-out accuracy ends up fitting its noise.

    With `Voting.smooth`, two things hold that back: each label is mixed with those around it, and
    blends of neighbouring rows join the judges, so that the selection must also hold between rows.
    """

    def __init__(self, block: RowBlock, voting: Voting, share: float, rng: np.random.Generator) -> None:
        """Only `share` of the rows are candidates for keeping; all rows are judges."""
        self.rng, self.count = rng, len(block.points)
        self.candidates = _candidates(block, share, rng)
        self.free = ~block.staying[self.candidates]
        depth = voting.k * max(min(8, voting.depth), round(voting.depth * share))
        near = neighbours_among(block.points, np.arange(self.count), self.candidates, depth)
        truth = truth_of(block.y)
        if voting.smooth and near.size:
            around = self.candidates[near[:, :_SMOOTHED_OVER]]
            truth = (1 - _SMOOTHING) * truth + _SMOOTHING * sum(truth[j] for j in around.T) / around.shape[1]
            if share == 1:
                near, truth = self._with_blends(block.points, near, truth)
        self.graph = voting.graph(near, block.y.rows(self.candidates), truth)
        self.judges_per_row = len(near) / self.count

    def _with_blends(self, points: Floats, near: Ints, truth: Floats) -> tuple[Ints, Floats]:
        rows = np.resize(self.rng.permutation(self.count), min(_JUDGES, _MAX_BLENDS * self.count))
        others = near[rows, self.rng.integers(min(10, near.shape[1]), size=len(rows))]
        mix = self.rng.uniform(0.1, 0.5, (len(rows), 1)).astype(np.float32)
        blends, blended_truth = ((1 - mix) * each[rows] + mix * each[others] for each in (points, truth))
        return np.vstack([near, Neighbours(points).query(blends, near.shape[1])[1]]), np.vstack(
            [truth, blended_truth]
        )

    def genes_of(self, kept: Mask) -> Ints:
        return (kept[self.candidates] * self.graph.levels).astype(np.uint8)

    def of_rows(self, genes: Ints) -> Ints:
        spread = np.zeros(self.count, np.uint8)
        spread[self.candidates] = genes
        return spread

    def random(self, price: float) -> Ints:
        share = min(0.5, 0.06 / np.sqrt(price)) * self.count / len(self.candidates)
        return self.genes_of(self.rng.random(self.count) < share)

    def cross(self, mother: Ints, father: Ints) -> Ints:
        """Kept rows work together with those near them, so whole neighbourhoods are inherited."""
        near = self.graph.near
        patches = near[self.rng.integers(len(near), size=1 + len(mother) // (2 * near.shape[1] + 1))].ravel()
        child = mother.copy()
        child[patches] = father[patches]
        return child

    def mutate(self, genes: Ints, price: float, vigour: float) -> Individual:
        genes = np.where(self.free, genes, self.graph.levels).astype(np.uint8)
        counted, each = tally(self.graph, genes), price * self.judges_per_row
        for heat in _HEAT * (0.4 + 0.6 * vigour) * np.array([1, 0.5, 0]):
            sweep(self.graph, genes, counted, self.free, each, heat * each, ANY, self.rng)
        return Individual(genes, float(counted.credit.mean()), np.count_nonzero(genes) / self.count, price)

    def scores(self, best: Individual) -> Floats:
        """Below 0 for the kept rows, by how high a price each survives. Above 0 for the others.

        Those that a lower price would add come next, then the rest at random, and last the rows that
        their neighbours contradict, so that any cut leaves a sensible selection.
        """
        graph = self.graph
        contradicted = self._contradicted()
        scores = len(_FALLING) + contradicted + self.rng.random(self.count)
        scores[self.candidates[best.genes > 0]] = -len(_RISING) - 1
        for moves, factors in ((REMOVE, _RISING), (ADD, _FALLING)):
            genes = best.genes.copy()
            counted = tally(graph, genes)
            for stage, factor in enumerate(factors):
                before = genes > 0
                sweep(
                    graph,
                    genes,
                    counted,
                    self.free,
                    best.price * factor * self.judges_per_row,
                    0.0,
                    moves,
                    self.rng,
                )
                scores[self.candidates[before != (genes > 0)]] = stage if moves == ADD else -stage - 1
        ranked = scores < len(_FALLING)
        scores[ranked] += self.rng.uniform(0.01, 0.99, ranked.sum())
        return scores

    def _contradicted(self) -> Mask:
        graph = self.graph
        if graph.regression:
            return np.zeros(self.count, bool)
        own = graph.truth[: self.count].argmax(axis=1)
        return (graph.labels[graph.near[: self.count, :_SMOOTHED_OVER]] == own[:, None]).sum(axis=1) < 2


def _candidates(block: RowBlock, share: float, rng: np.random.Generator) -> Ints:
    order = rng.permutation(len(block.points))
    chosen = block.staying[order] | (np.arange(len(order)) < share * len(order))
    if not block.y.regression:
        chosen |= rank_within(block.y.values[order]) < _RARE
    return np.sort(order[chosen])
