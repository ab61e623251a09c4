"""A trained network and its inputs as NumPy arrays, so that scoring rows needs no torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Matrix, slices, subsample

_MAX_DEVIATIONS = 5.0
"""Inputs are clipped to this many standard deviations, so that one row can't wreck the training."""
_BATCH_VALUES = 1_000_000
_MAX_TRAINING_ROWS = 200_000


@dataclass(frozen=True)
class NetworkInputs:
    """Turns a matrix into centred coordinates of about unit size.

    Without scaling, all columns are divided by the same unit, and so keep their proportions.
    """

    dense: Dense
    centre: Floats
    unit: float

    @classmethod
    def fit(cls, x: Matrix, scale: bool) -> NetworkInputs:
        dense = Dense.fit(x, scale, flag_missing=True)
        sample = dense.transform(x.rows(subsample(len(x), 2000))).astype(np.float64)
        unit = 1.0 if scale else float(sample.std(axis=0).max(initial=0)) or 1.0
        return cls(dense, sample.mean(axis=0).astype(np.float32), unit)

    def transform(self, x: Matrix) -> Floats:
        points = self.dense.transform(x)
        points -= self.centre
        points /= self.unit
        return points

    def batches(self, count: int) -> Iterator[slice]:
        """Slices of `count` rows, small enough for their activations to fit in memory. There is at least
        one."""
        return slices(max(1, count), _BATCH_VALUES // max(64, self.dense.width))

    def max_training_rows(self, memory: int) -> int:
        """How many rows to train on."""
        return int(np.clip(memory // (24 * max(1, self.dense.width)), 1000, _MAX_TRAINING_ROWS))


def clip_inputs(points: Floats) -> Floats:
    return np.clip(points, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)


@dataclass(frozen=True)
class Layer:
    weights: Floats
    bias: Floats
    relu: bool


@dataclass(frozen=True)
class Network:
    """A multilayer perceptron. Calling it gives the outputs for some points."""

    layers: tuple[Layer, ...]

    def __call__(self, points: Floats) -> Floats:
        return self.from_sums(clip_inputs(points) @ self.layers[0].weights)

    def from_sums(self, sums: Floats) -> Floats:
        """The outputs, given the first layer's weighted sums."""
        for position, layer in enumerate(self.layers):
            sums = (sums @ layer.weights if position else sums) + layer.bias
            if layer.relu:
                np.maximum(sums, 0, out=sums)
        return sums
