"""What a selection is worth: the accuracy, or R², of k-NN on what it keeps."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, subsample
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.evolutionary.kernels import Graph, invert, tally

DEPTH = 40
_MARGIN = 0.3
_MEASURED_ROWS = 5000


@dataclass(frozen=True)
class Voting:
    k: int
    levels: int
    """The highest gene: 1 for binary genes."""
    smooth: bool
    depth: int = DEPTH
    """The length of a neighbour list, for each of the k voters."""

    def graph(self, near: Ints, voters: Labels, truth: Floats) -> Graph:
        near = np.ascontiguousarray(near, np.int32)
        return Graph(
            near,
            *invert(near, len(voters.values)),
            voters.values.astype(np.float32),
            truth,
            voters.regression,
            self.k,
            self.levels,
            _MARGIN * self.smooth,
        )

    def credits(self, near: Ints, voters: Labels, truth: Floats, genes: Ints | None = None) -> Floats:
        """Each judge's credit, given its neighbours. Without `genes`, all rows vote alike."""
        genes = np.full(len(voters.values), self.levels, np.uint8) if genes is None else genes
        return tally(self.graph(near, voters, truth), genes).credit


def truth_of(y: Labels) -> Floats:
    """The `Graph.truth` that takes each label at its word."""
    if y.regression:
        return y.values[:, None].astype(np.float32)
    return (y.values[:, None] == np.arange(y.classes)).astype(np.float32)


def neighbours_among(points: Floats, judges: Ints, voters: Ints, depth: int) -> Ints:
    """For each judge, its nearest voters other than itself, as positions in `voters`."""
    found = Neighbours(points[voters]).query(points[judges], depth + 1)[1]
    own = voters[found] == judges[:, None]
    own[~own.any(axis=1), -1:] = True
    return found[~own].reshape(len(judges), -1)


def leave_one_out(points: Floats, y: Labels, genes: Ints, voting: Voting) -> float:
    """The plain accuracy of the kept rows on a sample of all rows. In regression `y` is standardised."""
    judges, kept = subsample(len(points), _MEASURED_ROWS), np.flatnonzero(genes)
    near = neighbours_among(points, judges, kept, voting.k)
    plain = Voting(voting.k, voting.levels, smooth=False)
    return float(plain.credits(near, y.rows(kept), truth_of(y.rows(judges)), genes[kept]).mean())
