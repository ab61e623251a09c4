"""Compiled loops for leave-one-out k-NN fitness, on neighbour lists that are sorted once.

A gene is a row's voting weight, from 0 (forgotten) to `NeighbourGraph.levels`. A query is a point whose
label is to be predicted, and its voters are the first k kept rows in its list. Its credit is its
accuracy, or in regression its R². Changing one gene affects only the queries that list it ahead of their
k-th voter, so a mutation is evaluated without the rest of the table.

Measured gain: it reaches pymoo's fitness in 1/220 of the time (docs/speed.md).
"""

from typing import NamedTuple

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Ints, Mask

ANY, ADD, REMOVE = 0, 1, 2
"""The mutations that a sweep may try."""


class NeighbourGraph(NamedTuple):
    neighbours: Ints
    """Each query's neighbours among the genes, nearest first, without the query itself."""
    start: Ints
    """Gene j is listed by `listing_query[start[j]:start[j + 1]]`, at the same entries of `list_position`."""
    listing_query: Ints
    list_position: Ints
    labels: Floats
    """What each gene votes for: a class code, or a standardised value."""
    targets: Floats
    """For each query, the credit for predicting each class; in regression, the value to predict."""
    regression: bool
    k: int
    levels: int
    margin: float
    """The share of the credit that is given for each vote, not for the majority. It rewards clear wins."""


class VoteCounts(NamedTuple):
    """The voters and the credit of every query, for one set of genes."""

    voters: Ints
    """Each query's k voters and one spare; -1 where its list runs out."""
    kth_position: Ints
    """The position of the k-th voter in the query's list. `spare_position` is that of the spare."""
    spare_position: Ints
    credit: Floats


@kernel
def invert_lists(neighbours: Ints, genes: int) -> tuple[Ints, Ints, Ints]:
    """Return a graph's `start`, `listing_query` and `list_position`."""
    rows, depth = neighbours.shape
    start = np.zeros(genes + 1, np.int64)
    for j in neighbours.ravel():
        start[j + 1] += 1
    start = np.cumsum(start)
    cursor = start[:-1].copy()
    listing_query, list_position = np.empty(neighbours.size, np.int32), np.empty(neighbours.size, np.int16)
    for i in range(rows):
        for p in range(depth):
            j = neighbours[i, p]
            listing_query[cursor[j]], list_position[cursor[j]] = i, p
            cursor[j] += 1
    return start, listing_query, list_position


@kernel
def credit(
    votes: Floats,
    weights: Floats,
    found: int,
    targets: Floats,
    row: int,
    regression: bool,
    levels: int,
    margin: float,
) -> float:
    """One query's credit, from the first `found` votes. Each missing voter counts against it."""
    k = len(votes)
    if regression:
        total, mass = 0.0, 0.0
        for a in range(found):
            total += weights[a] * votes[a]
            mass += weights[a]
        return 1.0 - (total / max(mass, 1.0) - targets[row, 0]) ** 2 - (k - found) / k
    best, tied, winners_credit = (levels if found < k else 0.0), k - found, 0.0
    vote_credits = 0.0
    for a in range(found):
        vote_credit = targets[row, int(votes[a])]
        vote_credits += vote_credit
        mass = 0.0
        for b in range(found):
            mass += weights[b] * (votes[b] == votes[a])
        if mass > best:
            best, tied, winners_credit = mass, 0, 0.0
        if mass == best:
            tied += 1
            winners_credit += vote_credit
    return (1 - margin) * winners_credit / tied + margin * vote_credits / k


@kernel
def _recount_votes(
    graph: NeighbourGraph, genes: Ints, counts: VoteCounts, rows: Ints, votes: Floats, weights: Floats
) -> None:
    """Update `counts` for the queries in `rows`. `votes` and `weights` are scratch space."""
    neighbours, labels, targets, k = graph.neighbours, graph.labels, graph.targets, graph.k
    voters, kth_position, spare_position, credits = counts
    depth = neighbours.shape[1]
    for i in rows:
        found = 0
        kth_position[i] = spare_position[i] = depth
        for p in range(depth):
            j = neighbours[i, p]
            if genes[j]:
                voters[i, found] = j
                found += 1
                if found > k:
                    spare_position[i] = p
                    break
                votes[found - 1], weights[found - 1] = labels[j], genes[j]
                if found == k:
                    kth_position[i] = p
        for a in range(found, k + 1):
            voters[i, a] = -1
        found = min(found, k)
        credits[i] = credit(votes, weights, found, targets, i, graph.regression, graph.levels, graph.margin)


@kernel
def count_votes(graph: NeighbourGraph, genes: Ints) -> VoteCounts:
    """Count every query's votes from scratch. The mean of the result's `credit` is the accuracy."""
    rows = len(graph.neighbours)
    voters = np.empty((rows, graph.k + 1), np.int32)
    counts = VoteCounts(voters, np.empty(rows, np.int16), np.empty(rows, np.int16), np.empty(rows))
    queries = np.arange(rows).astype(np.int32)
    _recount_votes(graph, genes, counts, queries, np.empty(graph.k), np.empty(graph.k))
    return counts


@kernel
def mutate_gene(old: int, levels: int, draw: float) -> int:
    """A new value for a gene, from a uniform draw. A weight above 0 becomes 0 at least half of the time."""
    if old == 0:
        return 1 + int(draw * levels)
    new = int((2 * draw - 1) * levels) + 1
    return 0 if draw < 0.5 or new == old else new


@kernel
def sweep(
    graph: NeighbourGraph,
    genes: Ints,
    counts: VoteCounts,
    mutable: Mask,
    penalty: float,
    temperature: float,
    moves: int,
    rng: np.random.Generator,
) -> None:
    """Try one mutation of each mutable gene, and keep it if it gains credit, less `penalty` for each row.

    As in simulated annealing, a mutation that loses about `temperature` is kept too, which lets one kept
    row be swapped for a better one. `genes` and `counts` are updated in place.
    """
    start, listing_query, list_position = graph.start, graph.listing_query, graph.list_position
    labels, targets, k = graph.labels, graph.targets, graph.k
    voters, kth_position, spare_position, credits = counts
    rows = len(genes)
    votes, weights, changed = np.empty(k), np.empty(k), np.empty(len(kth_position), np.int32)
    first = int(rng.random() * rows)
    for step in range(rows):
        j = (first + step) % rows
        old = genes[j]
        if not mutable[j] or moves == (ADD if old else REMOVE):
            continue
        new = 0 if moves == REMOVE else mutate_gene(int(old), graph.levels, rng.random())
        gain = penalty * (int(old > 0) - int(new > 0))
        for entry in range(start[j], start[j + 1]):
            i = listing_query[entry]
            if list_position[entry] > kth_position[i]:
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
            after = credit(votes, weights, found, targets, i, graph.regression, graph.levels, graph.margin)
            gain += after - credits[i]
        if gain > 1e-9 + temperature * np.log1p(-rng.random()):
            genes[j] = new
            count = 0
            for entry in range(start[j], start[j + 1]):
                if list_position[entry] <= spare_position[listing_query[entry]]:
                    changed[count] = listing_query[entry]
                    count += 1
            _recount_votes(graph, genes, counts, changed[:count], votes, weights)


@kernel
def add_column_distances(squares: Floats, coordinates: Floats, change: float) -> None:
    """Add `change` times one column's share to the squared distances from the first rows to all."""
    for line in coordinates:
        for i in range(len(squares)):
            for j in range(len(line)):
                squares[i, j] += change * (line[i] - line[j]) ** 2


@kernel
def nearest_after(squares: Floats, coordinates: Floats, change: float, k: int) -> Ints:
    """The k neighbours that the first rows would have after `add_column_distances`."""
    queries, rows = squares.shape
    neighbours = np.zeros((queries, k), np.int32)
    trial, best = np.empty(rows), np.empty(k)
    for i in range(queries):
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
                    best[a], neighbours[i, a] = best[a - 1], neighbours[i, a - 1]
                    a -= 1
                best[a], neighbours[i, a] = trial[j], j
                worst = best[k - 1]
    return neighbours
