"""Trains small networks in torch, on a GPU when there is one.

Networks this small spend their time on overheads, not arithmetic. So the rows stay on the device and a
batch is one gather, and all parameters live in one tensor, which AdamW updates at once.
Measured gain: `autoencoder` reaches a plain DataLoader loop's error 3.2 times sooner (docs/speed.md).
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Ints, Mask
from retention_agent.selectors.helpers.network import Layer, Network

Tensor = Any

_BETA1, _BETA2 = 0.9, 0.99
_WARM_UP = 0.1


def import_torch(selector: str) -> Any:
    try:
        import torch
    except ImportError as error:
        raise UsageError(
            f"the selector {selector} needs PyTorch ({error}): install the extra `neural`, "
            "or run: pip install torch"
        ) from error
    return torch


class Trainer:
    """Trains a multilayer perceptron. All randomness comes from NumPy, so torch's seed is left alone."""

    def __init__(
        self, torch: Any, sizes: Sequence[int], linear: Sequence[int], steps: int, rng: np.random.Generator
    ) -> None:
        """`linear` lists the layers without a ReLU. The learning rate rises and falls over `steps`."""
        self.torch, self.steps, self.steps_done = torch, steps, 0
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.shapes = list(pairwise(sizes))
        self.relu = [position not in linear for position in range(len(self.shapes))]
        parts = [
            part
            for inputs, outputs in self.shapes
            for part in (rng.normal(0, max(1, inputs) ** -0.5, inputs * outputs), rng.normal(0, 0.1, outputs))
        ]
        self.lengths = [len(part) for part in parts]
        self.parameters = self.tensor(np.concatenate(parts).astype(np.float32))
        self.tensors = [part.detach().requires_grad_() for part in self._unflatten(self.parameters)]
        self.first_moment = torch.zeros_like(self.parameters)
        self.second_moment = torch.zeros_like(self.parameters)

    def _unflatten(self, flat: Tensor) -> list[Tensor]:
        parts = list(flat.split(self.lengths))
        parts[::2] = [part.view(shape) for part, shape in zip(parts[::2], self.shapes, strict=True)]
        return parts

    def tensor(self, array: np.ndarray) -> Tensor:
        return self.torch.as_tensor(array, device=self.device)

    @property
    def first_weights(self) -> Tensor:
        return self.tensors[0]

    def reset_inputs(self, inputs: Mask) -> None:
        """Zero the weights of these inputs, and their momentum, so that they stay zero if the inputs do."""
        for flat in (self.parameters, self.first_moment):
            self._unflatten(flat)[0][self.tensor(inputs)] = 0

    def forward(self, batch: Tensor) -> Tensor:
        for weights, bias, relu in zip(self.tensors[::2], self.tensors[1::2], self.relu, strict=True):
            batch = self.torch.addmm(bias, batch, weights)
            batch = batch.relu_() if relu else batch
        return batch

    def train(
        self, batches: Ints, loss: Callable[[Tensor], Tensor], learning_rate: float, weight_decay: float = 0.0
    ) -> None:
        """Take one AdamW step for each row of `batches`, which holds the positions of a batch's rows."""
        torch = self.torch
        for rows in self.tensor(batches):
            with torch.enable_grad():
                gradient = torch.cat([g.reshape(-1) for g in torch.autograd.grad(loss(rows), self.tensors)])
            self.steps_done += 1
            progress = self.steps_done / (self.steps + 1)
            step = learning_rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
            bias_correction = (1 - _BETA2**self.steps_done) ** 0.5 / (1 - _BETA1**self.steps_done)
            self.first_moment.lerp_(gradient, 1 - _BETA1)
            # The constant keeps idle weights out of denormal numbers, which are very slow.
            self.first_moment.add_(1e-30)
            self.second_moment.lerp_(gradient.square_().add_(1e-16), 1 - _BETA2)
            self.parameters.mul_(1 - step * weight_decay).addcdiv_(
                self.first_moment, self.second_moment.sqrt(), value=-step * bias_correction
            )

    def network(self) -> Network:
        """A NumPy copy of the network as it is now."""
        parts = [part.cpu().numpy().copy() for part in self._unflatten(self.parameters)]
        return Network(tuple(map(Layer, parts[::2], parts[1::2], self.relu)))
