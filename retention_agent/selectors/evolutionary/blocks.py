"""Evolves the row selection of a whole sample, one block of nearby rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.selectors.evolutionary.fitness import KnnFitness
from retention_agent.selectors.evolutionary.rows import RowBlock, RowGenome
from retention_agent.selectors.evolutionary.search import GeneticAlgorithm, Individual, front_members
from retention_agent.selectors.helpers.blocks import split_into_blocks

_MAX_BLOCK_ROWS = 25_000
_BYTES_PER_NEIGHBOUR = 60
"""For each entry of a row's list: the entry, its inverse, and those of its interpolated queries."""
_MIN_CANDIDATE_SHARE = 1 / 8


@dataclass(frozen=True)
class EvolvedRows:
    """The best selection's gene and score for every row."""

    genes: Ints
    scores: Floats
    front: list[Ints]
    """With NSGA-II, selections from the smallest to the most accurate."""


def evolve_rows(
    table: RowBlock,
    seeds: Sequence[Mask],
    knn: KnnFitness,
    algorithm: GeneticAlgorithm,
    memory: int,
    rng: np.random.Generator,
) -> EvolvedRows:
    """Run the algorithm on each block that fits in `memory`. `seeds` are selections to start from."""
    count = len(table.points)
    genes, scores = np.zeros(count, np.uint8), np.zeros(count)
    # A large table has many equally good rows to keep, so it is enough to choose among some of them.
    share = float(np.clip(_MAX_BLOCK_ROWS / count, _MIN_CANDIDATE_SHARE, 1))
    row_bytes = _BYTES_PER_NEIGHBOUR * knn.k * knn.depth + 32 * table.y.classes
    size = int(np.clip(memory // row_bytes, 500, _MAX_BLOCK_ROWS))
    blocks = list(split_into_blocks(np.arange(count), lambda rows: table.points[rows], size))
    fronts = []
    for rows in blocks:
        block = RowBlock(table.points[rows], _renumber_classes(table.y.rows(rows)), table.staying[rows])
        genome = RowGenome(block, knn, share, rng)
        members = algorithm.run(genome, [genome.to_genes(seed[rows]) for seed in seeds], rng)
        best = algorithm.fittest(members)
        genes[rows], scores[rows] = genome.to_row_genes(best.genes), genome.scores(best)
        if algorithm.pareto:
            fronts.append([(member, genome.to_row_genes(member.genes)) for member in front_members(members)])
    return EvolvedRows(genes, scores, _join_fronts(blocks, fronts, algorithm.population) if fronts else [])


def _join_fronts(
    blocks: list[Ints], fronts: list[list[tuple[Individual, Ints]]], max_points: int
) -> list[Ints]:
    """Join the blocks' fronts into one, by taking the same relative position along each."""
    joined: list[Ints] = []
    for progress in np.linspace(0, 1, min(max_points, max(map(len, fronts)))):
        genes = np.zeros(sum(map(len, blocks)), np.uint8)
        for rows, front in zip(blocks, fronts, strict=True):
            genes[rows] = front[round(progress * (len(front) - 1))][1]
        joined.append(genes)
    return joined


def _renumber_classes(y: Labels) -> Labels:
    if y.regression:
        return y
    present, codes = np.unique(y.values, return_inverse=True)
    return Labels(codes, len(present))
