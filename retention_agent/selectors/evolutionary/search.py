"""A memetic genetic algorithm: each child is bred, then mutated gene by gene for as long as that pays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from retention_agent.features.matrix import Floats, Ints

_PARETO_PRICES = (0.01, 3.0)
"""The first members of a front are bred at these multiples of the price, and between them."""


@dataclass(frozen=True)
class Individual:
    genes: Ints
    accuracy: float
    share: float
    """Of the rows or columns, kept."""
    price: float
    """What the member's mutations took the whole table to be worth, in accuracy."""

    def fitness(self, price: float) -> float:
        """At a price of (1 - alpha) / alpha, ranks as alpha x accuracy + (1 - alpha) x compression."""
        return self.accuracy - price * self.share


class Genome(Protocol):
    def random(self, price: float) -> Ints: ...

    def cross(self, mother: Ints, father: Ints) -> Ints: ...

    def mutate(self, genes: Ints, price: float, vigour: float) -> Individual:
        """`vigour` falls from 1 to 0 over the generations."""


@dataclass(frozen=True)
class Evolution:
    population: int
    generations: int
    price: float
    pareto: bool
    """Survive by NSGA-II's order (Deb et al. 2002), not by fitness."""

    def run(self, problem: Genome, seeds: Sequence[Ints], rng: np.random.Generator) -> list[Individual]:
        """The last generation, best first."""
        low, high = _PARETO_PRICES if self.pareto else (1, 1)
        prices = self.price * np.geomspace(low, high, self.population)
        starts = [*seeds, *(problem.random(price) for price in prices[len(seeds) :])]
        members = self._survivors([problem.mutate(g, p, 1.0) for g, p in zip(starts, prices, strict=False)])
        for vigour in np.linspace(1, 0, self.generations + 1)[1:]:
            children = [self._child(problem, members, vigour, rng) for _ in range(self.population)]
            members = self._survivors(members + children)
        return members

    def _child(
        self, problem: Genome, members: list[Individual], vigour: float, rng: np.random.Generator
    ) -> Individual:
        # Members are in order of merit, so the lower of two positions wins a tournament.
        mother, father = (members[rng.integers(len(members), size=2).min()] for _ in range(2))
        price = self.price
        if self.pareto:
            price = float(np.sqrt(mother.price * father.price) * rng.lognormal(sigma=0.3))
        return problem.mutate(problem.cross(mother.genes, father.genes), price, vigour)

    def _survivors(self, members: list[Individual]) -> list[Individual]:
        if not self.pareto:
            return sorted(members, key=lambda member: -member.fitness(self.price))[: self.population]
        costs = np.array([(member.share, -member.accuracy) for member in members])
        return [members[i] for i in nsga_order(costs)[: self.population]]


def undominated(costs: Floats) -> Ints:
    """The rows of two costs that no other row beats in both, in order of the first. Ties count once."""
    order = np.lexsort((costs[:, 1], costs[:, 0]))
    second = costs[order, 1]
    return order[second < np.minimum.accumulate(np.append(np.inf, second[:-1]))]


def nsga_order(costs: Floats) -> Ints:
    """Front by front, and within a front the least crowded first."""
    left, order = np.arange(len(costs)), []
    while len(left):
        front = left[undominated(costs[left])]
        spans = np.abs(costs[front[-1]] - costs[front[0]])
        room = np.full(len(front), np.inf)
        room[1:-1] = (np.abs(costs[front[2:]] - costs[front[:-2]]) / spans).sum(axis=1)
        order.append(front[np.argsort(-room, kind="stable")])
        left = np.setdiff1d(left, front)
    return np.concatenate(order)
