"""Leave-one-out k-NN fitness on neighbour lists that are sorted once.

A gene is a row's voting weight, from 0 (forgotten) to `Graph.levels`. A judge is a point whose
label is to be predicted, and its voters are the first k kept rows in its list. Changing one gene
changes only the judges that list it ahead of their k-th voter, so a mutation is assessed without
looking at the rest of the table.
"""

from typing import NamedTuple

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Ints, Mask

ANY, ADD, REMOVE = 0, 1, 2
"""The mutations that a sweep may try."""


class Graph(NamedTuple):
    near: Ints
    """Each judge's neighbours among the genes, nearest first, without the judge itself."""
    start: Ints
    """Gene j is in the lists of `lister[start[j]:start[j + 1]]`, at the same entries of `place`."""
    lister: Ints
    place: Ints
    labels: Floats
    """What each gene votes for: a class code, or a standardised value."""
    truth: Floats
    """For each judge, the credit for each class; in regression one column, the value to predict."""
    regression: bool
    k: int
    levels: int
    margin: float
    """The share of the credit that goes by each vote, not by the majority: it rewards safe majorities."""


class VoteCounts(NamedTuple):
    voters: Ints
    """Each judge's k voters and one to spare; -1 where its list runs out."""
    reach: Ints
    """The place of the k-th voter in the judge's list."""
    spare_reach: Ints
    credit: Floats


@kernel
def invert(near: Ints, genes: int) -> tuple[Ints, Ints, Ints]:
    """The `start`, `lister` and `place` of a graph."""
    rows, depth = near.shape
    start = np.zeros(genes + 1, np.int64)
    for j in near.ravel():
        start[j + 1] += 1
    start = np.cumsum(start)
    free = start[:-1].copy()
    lister, place = np.empty(near.size, np.int32), np.empty(near.size, np.int16)
    for i in range(rows):
        for p in range(depth):
            j = near[i, p]
            lister[free[j]], place[free[j]] = i, p
            free[j] += 1
    return start, lister, place


@kernel
def credit(
    votes: Floats,
    weights: Floats,
    found: int,
    truth: Floats,
    row: int,
    regression: bool,
    levels: int,
    margin: float,
) -> float:
    """Accuracy or R² at one row. A voter beyond the end of the list is unknown and counts against it."""
    k = len(votes)
    if regression:
        total, mass = 0.0, 0.0
        for a in range(found):
            total += weights[a] * votes[a]
            mass += weights[a]
        return 1.0 - (total / max(mass, 1.0) - truth[row, 0]) ** 2 - (k - found) / k
    best, tied, earned = (levels if found < k else 0.0), k - found, 0.0
    each = 0.0
    for a in range(found):
        worth = truth[row, int(votes[a])]
        each += worth
        mass = 0.0
        for b in range(found):
            mass += weights[b] * (votes[b] == votes[a])
        if mass > best:
            best, tied, earned = mass, 0, 0.0
        if mass == best:
            tied += 1
            earned += worth
    return (1 - margin) * earned / tied + margin * each / k


@kernel
def _recount(g: Graph, genes: Ints, t: VoteCounts, rows: Ints, votes: Floats, weights: Floats) -> None:
    near, labels, truth, k = g.near, g.labels, g.truth, g.k
    voters, reach, spare_reach, earned = t
    depth = near.shape[1]
    for i in rows:
        found = 0
        reach[i] = spare_reach[i] = depth
        for p in range(depth):
            j = near[i, p]
            if genes[j]:
                voters[i, found] = j
                found += 1
                if found > k:
                    spare_reach[i] = p
                    break
                votes[found - 1], weights[found - 1] = labels[j], genes[j]
                if found == k:
                    reach[i] = p
        for a in range(found, k + 1):
            voters[i, a] = -1
        earned[i] = credit(votes, weights, min(found, k), truth, i, g.regression, g.levels, g.margin)


@kernel
def tally(g: Graph, genes: Ints) -> VoteCounts:
    """One whole fitness call: the mean of `credit` is the accuracy."""
    rows = len(g.near)
    t = VoteCounts(
        np.empty((rows, g.k + 1), np.int32),
        np.empty(rows, np.int16),
        np.empty(rows, np.int16),
        np.empty(rows),
    )
    _recount(g, genes, t, np.arange(rows).astype(np.int32), np.empty(g.k), np.empty(g.k))
    return t


@kernel
def mutation(old: int, levels: int, draw: float) -> int:
    """Another value for a gene, from a draw below 1. A weight goes to 0 at least half of the time."""
    if old == 0:
        return 1 + int(draw * levels)
    new = int((2 * draw - 1) * levels) + 1
    return 0 if draw < 0.5 or new == old else new


@kernel
def sweep(
    g: Graph,
    genes: Ints,
    t: VoteCounts,
    free: Mask,
    price: float,
    heat: float,
    moves: int,
    rng: np.random.Generator,
) -> None:
    """Mutate each free gene once, and keep what gains more credit than `price` for each added row.

    With `heat`, a mutation that loses about that much credit is kept too, which is how one kept row
    gets swapped for a better one.
    """
    start, lister, place, labels, truth, k = g.start, g.lister, g.place, g.labels, g.truth, g.k
    voters, reach, spare_reach, earned = t
    rows = len(genes)
    votes, weights, changed = np.empty(k), np.empty(k), np.empty(len(reach), np.int32)
    first = int(rng.random() * rows)
    for step in range(rows):
        j = (first + step) % rows
        old = genes[j]
        if not free[j] or moves == (ADD if old else REMOVE):
            continue
        new = 0 if moves == REMOVE else mutation(int(old), g.levels, rng.random())
        gain = price * (int(old > 0) - int(new > 0))
        for entry in range(start[j], start[j + 1]):
            i = lister[entry]
            if place[entry] > reach[i]:
                continue
            votes[0], weights[0] = labels[j], new
            found = int(new > 0)
            for a in range(k + 1):
                voter = voters[i, a]
                if voter < 0 or found == k:
                    break
                if voter != j:
                    votes[found], weights[found] = labels[voter], genes[voter]
                    found += 1
            gain += credit(votes, weights, found, truth, i, g.regression, g.levels, g.margin) - earned[i]
        if gain > 1e-9 + heat * np.log1p(-rng.random()):
            genes[j] = new
            count = 0
            for entry in range(start[j], start[j + 1]):
                if place[entry] <= spare_reach[lister[entry]]:
                    changed[count] = lister[entry]
                    count += 1
            _recount(g, genes, t, changed[:count], votes, weights)


@kernel
def reweigh(squares: Floats, coordinates: Floats, change: float) -> None:
    """Add `change` times one column's share to the squared distances from the first rows to all."""
    for line in coordinates:
        for i in range(len(squares)):
            for j in range(len(line)):
                squares[i, j] += change * (line[i] - line[j]) ** 2


@kernel
def nearest(squares: Floats, coordinates: Floats, change: float, k: int) -> Ints:
    """The k neighbours that the first rows would have after `reweigh`."""
    judges, rows = squares.shape
    near = np.zeros((judges, k), np.int32)
    trial, best = np.empty(rows), np.empty(k)
    for i in range(judges):
        for j in range(rows):
            trial[j] = squares[i, j]
        for line in coordinates:
            for j in range(rows):
                trial[j] += change * (line[i] - line[j]) ** 2
        trial[i] = worst = np.inf
        best[:] = np.inf
        for j in range(rows):
            if trial[j] < worst:
                a = k - 1
                while a and best[a - 1] > trial[j]:
                    best[a], near[i, a] = best[a - 1], near[i, a - 1]
                    a -= 1
                best[a], near[i, a] = trial[j], j
                worst = best[k - 1]
    return near
