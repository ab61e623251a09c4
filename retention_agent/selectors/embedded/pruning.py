"""A network that sheds rows and inputs as it trains."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, subsample
from retention_agent.selectors.embedded.difficulty import Difficulty
from retention_agent.selectors.helpers.network import Network, bounded
from retention_agent.selectors.helpers.training import Tensor, Trainer

_BATCH, _RATE, _DECAY = 128, 0.01, 0.05
_EPOCHS, _FEWEST_STEPS, _MAX_STEPS = 30, 400, 4000
_RAMP = (0.0, 0.0, 0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.0, 1.0)
"""For each round, how far the selection applies. The first errors say nothing about a row yet."""
_SPARSITY = 0.7
_PROBED_ROWS = 1000


class PruningNetwork:
    def __init__(
        self, torch: Any, points: Floats, y: Labels, hidden: tuple[int, ...], steps: int | None, seed: int
    ) -> None:
        """In regression, `y` is standardised."""
        self.torch, self.points, self.y, self.rng = torch, bounded(points), y, np.random.default_rng(seed)
        steps = steps or int(np.clip(_EPOCHS * len(points) // _BATCH, _FEWEST_STEPS, _MAX_STEPS))
        self.round_steps = -(-steps // len(_RAMP))
        sizes = [points.shape[1], *hidden, max(1, y.classes)]
        self.trainer = Trainer(torch, sizes, (len(hidden),), self.round_steps * len(_RAMP), self.rng)
        self.table = self.trainer.tensor(self.points)
        self.targets = self.trainer.tensor(y.values.astype(np.float32 if y.regression else np.int64))

    def train(self, rows: "RowPruning | None", columns: "ColumnPruning | None") -> Network:
        y, count = self.y, len(self.points)
        # Rare classes are drawn more often, so that the network does not write them off as noise.
        chances = np.ones(count) if y.regression else np.bincount(y.values)[y.values] ** -0.5
        luck = self.rng.random(count)
        for ramp in _RAMP:
            weights: Floats = np.ones(count)
            if ramp and columns:
                self._silence(columns.update(self.trainer.network(), self.points, ramp))
            if ramp and rows:
                weights = 1 - ramp * (1 - rows.weights(self.trainer.network()(self.points), y))
                weights = weights if rows.soft else 1.0 * (luck < weights)
            drawn = chances * weights + 1e-12
            batches = self.rng.choice(count, (self.round_steps, _BATCH), p=drawn / drawn.sum())
            self.trainer.train(batches, self._loss, _RATE, _DECAY)
        if columns:
            self._silence(columns.update(self.trainer.network(), self.points, 1.0))
        return self.trainer.network()

    def _silence(self, coordinates: Mask) -> None:
        self.points[:, coordinates] = 0
        self.table[:, self.trainer.tensor(coordinates)] = 0
        self.trainer.reset_inputs(coordinates)

    def _loss(self, rows: Tensor) -> Tensor:
        functions = self.torch.nn.functional
        outputs, targets = self.trainer.forward(self.table.index_select(0, rows)), self.targets[rows]
        loss = (
            functions.huber_loss(outputs[:, 0], targets)
            if self.y.regression
            else functions.cross_entropy(outputs, targets)
        )
        # A group lasso starves the inputs that help only by chance, whose pull falls as the root of the rows.
        return loss + _SPARSITY / len(self.points) ** 0.5 * self.trainer.first_weights.norm(dim=1).sum()


@dataclass(frozen=True)
class RowPruning:
    easy: float
    noise: float
    soft: bool
    """Weight the rows, where otherwise they would be dropped."""

    def weights(self, outputs: Floats, y: Labels) -> Floats:
        difficulty = Difficulty.fit(outputs, y, self.easy, self.noise)
        return difficulty.weights(difficulty.errors(outputs, y), y)


class ColumnPruning:
    """A column's signal is how far the outputs move without it, as a share of the strongest column's."""

    def __init__(self, source: Ints, forgettable: Mask, least: float) -> None:
        self.source, self.forgettable, self.least = source, forgettable, least
        self.signal, self.dropped = np.zeros(len(forgettable)), np.zeros(len(forgettable), bool)

    def update(self, network: Network, points: Floats, ramp: float) -> Mask:
        """The coordinates of all columns dropped so far. Each keeps the signal that it was dropped at."""
        some, first = points[subsample(len(points), _PROBED_ROWS)], network.layers[0].weights
        sums, live = some @ first, np.flatnonzero(~self.dropped)
        outputs = network.from_sums(sums)
        for column in live:
            own = self.source == column
            self.signal[column] = (
                (network.from_sums(sums - some[:, own] @ first[own]) - outputs).std(axis=0).mean()
            )
        self.signal[live] /= max(self.signal[live].max(initial=0), 1e-30)
        self.dropped |= self.forgettable & (self.signal < ramp * self.least)
        return self.dropped[self.source]
