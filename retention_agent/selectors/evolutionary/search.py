"""A memetic genetic algorithm: each child is bred by crossover, then improved by local search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from retention_agent.features.matrix import Floats, Ints

_PARETO_PENALTIES = (0.01, 3.0)
"""NSGA-II's first generation is spread between these multiples of the size penalty."""


@dataclass(frozen=True)
class Individual:
    genes: Ints
    accuracy: float
    share: float
    """The share of the rows or columns that it keeps."""
    penalty: float
    """The size penalty that its local search used: the accuracy that keeping everything would cost."""

    def fitness(self, penalty: float) -> float:
        """The accuracy less the size penalty.

        At a penalty of (1 - alpha) / alpha, it ranks as alpha x accuracy + (1 - alpha) x compression.
        """
        return self.accuracy - penalty * self.share


class Genome(Protocol):
    """The genetic operators for one kind of gene."""

    def random(self, penalty: float) -> Ints: ...

    def crossover(self, first: Ints, second: Ints) -> Ints: ...

    def mutate(self, genes: Ints, penalty: float, temperature: float) -> Individual:
        """Improve the genes by local search. `temperature` falls from 1 to 0 over the generations."""


@dataclass(frozen=True)
class GeneticAlgorithm:
    population: int
    generations: int
    penalty: float
    pareto: bool
    """True to choose survivors by NSGA-II's order (Deb et al. 2002), not by fitness."""

    def run(self, genome: Genome, seeds: Sequence[Ints], rng: np.random.Generator) -> list[Individual]:
        """Evolve `seeds` and random individuals, and return the last generation, best first."""
        low, high = _PARETO_PENALTIES if self.pareto else (1, 1)
        penalties = self.penalty * np.geomspace(low, high, self.population)
        starts = [*seeds, *(genome.random(penalty) for penalty in penalties[len(seeds) :])]
        members = self._survivors([genome.mutate(g, p, 1.0) for g, p in zip(starts, penalties, strict=False)])
        for temperature in np.linspace(1, 0, self.generations + 1)[1:]:
            children = [self._child(genome, members, temperature, rng) for _ in range(self.population)]
            members = self._survivors(members + children)
        return members

    def fittest(self, members: list[Individual]) -> Individual:
        return max(members, key=lambda member: member.fitness(self.penalty))

    def _child(
        self, genome: Genome, members: list[Individual], temperature: float, rng: np.random.Generator
    ) -> Individual:
        # Tournament selection: the list is sorted best first, so the lower of two positions wins.
        first, second = (members[rng.integers(len(members), size=2).min()] for _ in range(2))
        penalty = self.penalty
        if self.pareto:
            penalty = float(np.sqrt(first.penalty * second.penalty) * rng.lognormal(sigma=0.3))
        return genome.mutate(genome.crossover(first.genes, second.genes), penalty, temperature)

    def _survivors(self, members: list[Individual]) -> list[Individual]:
        if not self.pareto:
            return sorted(members, key=lambda member: -member.fitness(self.penalty))[: self.population]
        return [members[i] for i in nsga_order(_costs(members))[: self.population]]


def front_members(members: list[Individual]) -> list[Individual]:
    """The individuals on the Pareto front of size and accuracy, smallest first."""
    return [members[i] for i in pareto_front(_costs(members))]


def _costs(members: list[Individual]) -> Floats:
    return np.array([(member.share, -member.accuracy) for member in members])


def pareto_front(costs: Floats) -> Ints:
    """The rows of two costs that no other row dominates, sorted by the first. Equal rows count once."""
    order = np.lexsort((costs[:, 1], costs[:, 0]))
    second = costs[order, 1]
    return order[second < np.minimum.accumulate(np.append(np.inf, second[:-1]))]


def nsga_order(costs: Floats) -> Ints:
    """Sort the rows of `costs` by non-dominated front, and within a front the least crowded first."""
    remaining, order = np.arange(len(costs)), []
    while len(remaining):
        front = remaining[pareto_front(costs[remaining])]
        spans = np.abs(costs[front[-1]] - costs[front[0]])
        crowding_distance = np.full(len(front), np.inf)
        crowding_distance[1:-1] = (np.abs(costs[front[2:]] - costs[front[:-2]]) / spans).sum(axis=1)
        order.append(front[np.argsort(-crowding_distance, kind="stable")])
        remaining = np.setdiff1d(remaining, front)
    return np.concatenate(order)
