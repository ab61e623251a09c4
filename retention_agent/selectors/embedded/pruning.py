"""Trains a network while it gradually drops rows and input columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, subsample
from retention_agent.selectors.embedded.difficulty import Difficulty
from retention_agent.selectors.helpers.network import Network, clip_inputs
from retention_agent.selectors.helpers.training import Tensor, Trainer

_BATCH_ROWS, _LEARNING_RATE, _WEIGHT_DECAY = 128, 0.01, 0.05
_EPOCHS, _MIN_STEPS, _MAX_STEPS = 30, 400, 4000
_RAMP = (0.0, 0.0, 0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.0, 1.0)
"""How strongly the pruning applies in each round. It starts at 0, as early errors say nothing about a row."""
_GROUP_LASSO = 0.7
_PROBE_ROWS = 1000


class PruningNetwork:
    """A network in training, with its rows. In regression, `y` must be standardised."""

    def __init__(
        self, torch: Any, points: Floats, y: Labels, hidden: tuple[int, ...], steps: int | None, seed: int
    ) -> None:
        self.torch, self.points, self.y, self.rng = torch, clip_inputs(points), y, np.random.default_rng(seed)
        steps = steps or int(np.clip(_EPOCHS * len(points) // _BATCH_ROWS, _MIN_STEPS, _MAX_STEPS))
        self.round_steps = -(-steps // len(_RAMP))
        sizes = [points.shape[1], *hidden, max(1, y.classes)]
        self.trainer = Trainer(torch, sizes, (len(hidden),), self.round_steps * len(_RAMP), self.rng)
        self.table = self.trainer.tensor(self.points)
        self.targets = self.trainer.tensor(y.values.astype(np.float32 if y.regression else np.int64))

    def train(self, rows: "RowPruning | None", columns: "ColumnPruning | None") -> Network:
        """Train in rounds, prune the rows and columns before each, and return the final network."""
        y, count = self.y, len(self.points)
        # Rare classes are drawn more often, so that the network does not write them off as noise.
        class_weights = np.ones(count) if y.regression else np.bincount(y.values)[y.values] ** -0.5
        uniform = self.rng.random(count)
        for ramp in _RAMP:
            weights: Floats = np.ones(count)
            if ramp and columns:
                self._zero_inputs(columns.update(self.trainer.network(), self.points, ramp))
            if ramp and rows:
                weights = 1 - ramp * (1 - rows.weights(self.trainer.network()(self.points), y))
                weights = weights if rows.soft else 1.0 * (uniform < weights)
            odds = class_weights * weights + 1e-12
            batches = self.rng.choice(count, (self.round_steps, _BATCH_ROWS), p=odds / odds.sum())
            self.trainer.train(batches, self._loss, _LEARNING_RATE, _WEIGHT_DECAY)
        if columns:
            self._zero_inputs(columns.update(self.trainer.network(), self.points, 1.0))
        return self.trainer.network()

    def _zero_inputs(self, coordinates: Mask) -> None:
        self.points[:, coordinates] = 0
        self.table[:, self.trainer.tensor(coordinates)] = 0
        self.trainer.reset_inputs(coordinates)

    def _loss(self, rows: Tensor) -> Tensor:
        functional = self.torch.nn.functional
        outputs, targets = self.trainer.forward(self.table.index_select(0, rows)), self.targets[rows]
        loss = (
            functional.huber_loss(outputs[:, 0], targets)
            if self.y.regression
            else functional.cross_entropy(outputs, targets)
        )
        # A group lasso zeroes the inputs that help only by chance, whose effect falls as 1 / sqrt(rows).
        return loss + _GROUP_LASSO / len(self.points) ** 0.5 * self.trainer.first_weights.norm(dim=1).sum()


@dataclass(frozen=True)
class RowPruning:
    """Weights the rows by the network's error on them."""

    easy: float
    noise: float
    soft: bool
    """True to train on weighted rows. False to keep each row with its weight as the probability."""

    def weights(self, outputs: Floats, y: Labels) -> Floats:
        difficulty = Difficulty.fit(outputs, y, self.easy, self.noise)
        return difficulty.weights(difficulty.errors(outputs, y), y)


class ColumnPruning:
    """Drops the columns whose signal is under `min_signal`.

    A column's signal is how far the outputs move without it, as a share of the strongest column's.
    """

    def __init__(self, source: Ints, forgettable: Mask, min_signal: float) -> None:
        self.source, self.forgettable, self.min_signal = source, forgettable, min_signal
        self.signal, self.dropped = np.zeros(len(forgettable)), np.zeros(len(forgettable), bool)

    def update(self, network: Network, points: Floats, ramp: float) -> Mask:
        """Measure the signals, drop the weak columns, and return the coordinates of all dropped so far.

        A dropped column keeps its last signal.
        """
        sample, first = points[subsample(len(points), _PROBE_ROWS)], network.layers[0].weights
        sums, remaining = sample @ first, np.flatnonzero(~self.dropped)
        outputs = network.from_sums(sums)
        for column in remaining:
            coordinates = self.source == column
            without = network.from_sums(sums - sample[:, coordinates] @ first[coordinates])
            self.signal[column] = (without - outputs).std(axis=0).mean()
        self.signal[remaining] /= max(self.signal[remaining].max(initial=0), 1e-30)
        self.dropped |= self.forgettable & (self.signal < ramp * self.min_signal)
        return self.dropped[self.source]
