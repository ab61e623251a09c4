"""Training in torch, on a GPU when there is one.

Networks this small spend their time on overheads, not arithmetic. So the rows stay on the device
and a batch is one gather, and all parameters live in one tensor, which Adam updates in one go.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Ints, Mask
from retention_agent.selectors.helpers.network import Layer, Network

Tensor = Any

_MOMENTUM, _MEMORY = 0.9, 0.99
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
    """A stack of ReLU layers. All randomness comes from NumPy, so torch's own seed is left alone."""

    def __init__(
        self, torch: Any, sizes: Sequence[int], linear: Sequence[int], steps: int, rng: np.random.Generator
    ) -> None:
        """`linear` lists the layers without a ReLU. The learning rate rises and falls over `steps`."""
        self.torch, self.steps, self.done = torch, steps, 0
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.shapes = list(pairwise(sizes))
        self.rectified = [position not in linear for position in range(len(self.shapes))]
        parts = [
            part
            for inputs, outputs in self.shapes
            for part in (rng.normal(0, max(1, inputs) ** -0.5, inputs * outputs), rng.normal(0, 0.1, outputs))
        ]
        self.lengths = [len(part) for part in parts]
        self.parameters = self.tensor(np.concatenate(parts).astype(np.float32))
        self.leaves = [part.detach().requires_grad_() for part in self._shaped(self.parameters)]
        self.mean, self.square = torch.zeros_like(self.parameters), torch.zeros_like(self.parameters)

    def _shaped(self, flat: Tensor) -> list[Tensor]:
        parts = list(flat.split(self.lengths))
        parts[::2] = [part.view(shape) for part, shape in zip(parts[::2], self.shapes, strict=True)]
        return parts

    def tensor(self, array: np.ndarray) -> Tensor:
        return self.torch.as_tensor(array, device=self.device)

    @property
    def first_weights(self) -> Tensor:
        return self.leaves[0]

    def reset_inputs(self, inputs: Mask) -> None:
        """Zero the weights of these inputs, and their momentum, so that they stay zero if the inputs do."""
        for flat in (self.parameters, self.mean):
            self._shaped(flat)[0][self.tensor(inputs)] = 0

    def forward(self, batch: Tensor) -> Tensor:
        for weights, bias, rectified in zip(self.leaves[::2], self.leaves[1::2], self.rectified, strict=True):
            batch = self.torch.addmm(bias, batch, weights)
            batch = batch.relu_() if rectified else batch
        return batch

    def train(self, batches: Ints, loss: Callable[[Tensor], Tensor], rate: float, decay: float = 0.0) -> None:
        """One step of AdamW for each line of row positions."""
        torch = self.torch
        for rows in self.tensor(batches):
            with torch.enable_grad():
                gradient = torch.cat([g.reshape(-1) for g in torch.autograd.grad(loss(rows), self.leaves)])
            self.done += 1
            progress = self.done / (self.steps + 1)
            step = rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
            unbiased = (1 - _MEMORY**self.done) ** 0.5 / (1 - _MOMENTUM**self.done)
            self.mean.lerp_(gradient, 1 - _MOMENTUM)
            # The constant keeps idle weights out of denormal numbers, which are very slow.
            self.mean.add_(1e-30)
            self.square.lerp_(gradient.square_().add_(1e-16), 1 - _MEMORY)
            self.parameters.mul_(1 - step * decay).addcdiv_(
                self.mean, self.square.sqrt(), value=-step * unbiased
            )

    def network(self) -> Network:
        parts = [part.cpu().numpy().copy() for part in self._shaped(self.parameters)]
        return Network(tuple(map(Layer, parts[::2], parts[1::2], self.rectified)))
