"""A trained network and its inputs as NumPy arrays, so that scoring rows needs no torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Matrix, subsample

_REACH = 5.0
"""In standard deviations. A network sees no value beyond it, so that one row can't wreck the training."""
_BATCH_VALUES = 1_000_000
_TRAINING_ROWS = 200_000


@dataclass(frozen=True)
class NetworkInputs:
    """Centred coordinates of about unit size. Without scaling, the columns keep their proportions."""

    dense: Dense
    centre: Floats
    unit: float

    @classmethod
    def fit(cls, x: Matrix, scale: bool) -> NetworkInputs:
        dense = Dense.fit(x, scale, flag_missing=True)
        some = dense.transform(x.rows(subsample(len(x), 2000))).astype(np.float64)
        unit = 1.0 if scale else float(some.std(axis=0).max(initial=0)) or 1.0
        return cls(dense, some.mean(axis=0).astype(np.float32), unit)

    def transform(self, x: Matrix) -> Floats:
        points = self.dense.transform(x)
        points -= self.centre
        points /= self.unit
        return points

    def batches(self, count: int) -> Iterator[slice]:
        """At least one, and each small enough for its activations to stay in memory."""
        step = _BATCH_VALUES // max(64, self.dense.width)
        return (slice(start, start + step) for start in range(0, max(1, count), step))

    def most_rows(self, memory: int) -> int:
        """How many rows to train on."""
        return int(np.clip(memory // (24 * max(1, self.dense.width)), 1000, _TRAINING_ROWS))


def bounded(points: Floats) -> Floats:
    return np.clip(points, -_REACH, _REACH)


@dataclass(frozen=True)
class Layer:
    weights: Floats
    bias: Floats
    rectified: bool


@dataclass(frozen=True)
class Network:
    layers: tuple[Layer, ...]

    def __call__(self, points: Floats) -> Floats:
        return self.from_sums(bounded(points) @ self.layers[0].weights)

    def from_sums(self, sums: Floats) -> Floats:
        """The outputs, given the first layer's weighted sums."""
        for position, layer in enumerate(self.layers):
            sums = (sums @ layer.weights if position else sums) + layer.bias
            if layer.rectified:
                np.maximum(sums, 0, out=sums)
        return sums
