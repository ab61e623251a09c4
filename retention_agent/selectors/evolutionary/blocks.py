"""Row selection for a whole sample: each block of nearby rows evolves by itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, subsample
from retention_agent.selectors.evolutionary.fitness import Voting
from retention_agent.selectors.evolutionary.rows import RowBlock, RowGenome
from retention_agent.selectors.evolutionary.search import Evolution, Individual, undominated

_BLOCK_ROWS = 25_000
_BYTES_AN_ENTRY = 60
"""For each entry of a row's list: the entry, its inverse, and those of the row's blends."""
_FEWEST_CANDIDATES = 1 / 8


@dataclass(frozen=True)
class Evolved:
    genes: Ints
    scores: Floats
    front: list[Ints]
    """With NSGA-II, selections from the smallest to the most accurate."""


def evolve_rows(
    table: RowBlock,
    seeds: Sequence[Mask],
    voting: Voting,
    evolution: Evolution,
    memory: int,
    rng: np.random.Generator,
) -> Evolved:
    count = len(table.points)
    genes, scores = np.zeros(count, np.uint8), np.zeros(count)
    # A large table has many equally good rows to keep, so it is enough to choose among some of them.
    share = float(np.clip(_BLOCK_ROWS / count, _FEWEST_CANDIDATES, 1))
    row_bytes = _BYTES_AN_ENTRY * voting.k * voting.depth + 32 * table.y.classes
    size = int(np.clip(memory // row_bytes, 500, _BLOCK_ROWS))
    blocks, fronts = _split(table.points, np.arange(count), size), []
    for rows in blocks:
        problem = RowGenome(
            RowBlock(table.points[rows], _recoded(table.y.rows(rows)), table.staying[rows]),
            voting,
            share,
            rng,
        )
        members = evolution.run(problem, [problem.genes_of(seed[rows]) for seed in seeds], rng)
        best = max(members, key=lambda member: member.fitness(evolution.price))
        genes[rows], scores[rows] = problem.of_rows(best.genes), problem.scores(best)
        if evolution.pareto:
            fronts.append([(member, problem.of_rows(member.genes)) for member in front_of(members)])
    return Evolved(genes, scores, _joined(blocks, fronts, evolution.population) if fronts else [])


def front_of(members: list[Individual]) -> list[Individual]:
    return [members[i] for i in undominated(np.array([(m.share, -m.accuracy) for m in members]))]


def _joined(blocks: list[Ints], fronts: list[list[tuple[Individual, Ints]]], most: int) -> list[Ints]:
    """One front from those of the blocks, which all advance along theirs at the same pace."""
    joined: list[Ints] = []
    for progress in np.linspace(0, 1, min(most, max(map(len, fronts)))):
        genes = np.zeros(sum(map(len, blocks)), np.uint8)
        for rows, front in zip(blocks, fronts, strict=True):
            genes[rows] = front[round(progress * (len(front) - 1))][1]
        joined.append(genes)
    return joined


def _recoded(y: Labels) -> Labels:
    if y.regression:
        return y
    present, codes = np.unique(y.values, return_inverse=True)
    return Labels(codes, len(present))


def _split(points: Floats, rows: Ints, size: int) -> list[Ints]:
    if len(rows) <= size:
        return [rows]
    some = points[rows[subsample(len(rows), 1000)]]
    order = rows[np.argsort(points[rows, some.var(axis=0).argmax()], kind="stable")]
    return [block for half in np.array_split(order, 2) for block in _split(points, half, size)]
