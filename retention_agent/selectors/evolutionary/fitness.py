"""The fitness of a selection: the accuracy, or R², of k-NN on the rows that it keeps."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, subsample
from retention_agent.features.neighbours import Neighbours, drop_self
from retention_agent.selectors.evolutionary.kernels import NeighbourGraph, count_votes, invert_lists

DEFAULT_DEPTH = 40
_MARGIN = 0.3
_EVALUATION_ROWS = 5000


@dataclass(frozen=True)
class KnnFitness:
    """The settings of the k-NN vote."""

    k: int
    levels: int
    """The highest gene: 1 for binary genes."""
    smooth: bool
    depth: int = DEFAULT_DEPTH
    """The length of a neighbour list, for each of the k voters."""

    def graph(self, neighbours: Ints, voters: Labels, targets: Floats) -> NeighbourGraph:
        """Build the graph that the kernels work on, from each query's neighbours among `voters`."""
        neighbours = np.ascontiguousarray(neighbours, np.int32)
        return NeighbourGraph(
            neighbours,
            *invert_lists(neighbours, len(voters.values)),
            voters.values.astype(np.float32),
            targets,
            voters.regression,
            self.k,
            self.levels,
            _MARGIN * self.smooth,
        )

    def credits(self, neighbours: Ints, voters: Labels, targets: Floats, genes: Ints | None = None) -> Floats:
        """Each query's credit, given its neighbours. Without `genes`, all rows vote with equal weight."""
        genes = np.full(len(voters.values), self.levels, np.uint8) if genes is None else genes
        return count_votes(self.graph(neighbours, voters, targets), genes).credit


def target_credits(y: Labels) -> Floats:
    """The unsmoothed `NeighbourGraph.targets`: one-hot classes, or one column of values."""
    if y.regression:
        return y.values[:, None].astype(np.float32)
    return (y.values[:, None] == np.arange(y.classes)).astype(np.float32)


def neighbours_among(points: Floats, queries: Ints, voters: Ints, depth: int) -> Ints:
    """For each query row, its nearest voters other than itself, as positions in `voters`."""
    found = Neighbours(points[voters]).query(points[queries], depth + 1)[1]
    return drop_self(found, voters[found] == queries[:, None])


def leave_one_out_accuracy(points: Floats, y: Labels, genes: Ints, knn: KnnFitness) -> float:
    """The kept rows' unsmoothed accuracy on a sample of all rows. A numeric `y` is standardised."""
    queries, kept = subsample(len(points), _EVALUATION_ROWS), np.flatnonzero(genes)
    neighbours = neighbours_among(points, queries, kept, knn.k)
    plain = KnnFitness(knn.k, knn.levels, smooth=False)
    return float(plain.credits(neighbours, y.rows(kept), target_credits(y.rows(queries)), genes[kept]).mean())
