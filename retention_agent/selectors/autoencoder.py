"""Scores rows or columns by an autoencoder's reconstruction error."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from retention_agent.features.matrix import Floats, Labels, Matrix, subsample
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.network import Network, NetworkInputs, clip_inputs
from retention_agent.selectors.helpers.training import Tensor, Trainer, import_torch

_BATCH_ROWS, _LEARNING_RATE = 256, 0.01
_EPOCHS, _MIN_STEPS, _MAX_STEPS = 20, 200, 2000


class Autoencoder(Selector):
    """Forgets the rows that an autoencoder reconstructs worst (Vasani et al. 2022, Digital Data
    Forgetting).

    Without `fraction`, a row goes when its error is more than three interquartile ranges above the upper
    quartile. It needs the extra `neural`.
    """

    selector: Literal["autoencoder"] = "autoencoder"
    axis: Literal["rows", "columns"] = "rows"
    """Rows are ranked by reconstruction error, and columns by the share of their variance that is lost."""
    drop: Literal["outliers", "typical"] = "outliers"
    """`typical` forgets the best reconstructed first, for data whose anomalies are the valuable part."""
    bottleneck: PositiveInt = 1
    """The width of the middle layer: how many numbers each row is compressed to."""
    hidden: tuple[PositiveInt, ...] = Field((64, 32), max_length=8)
    """The widths of the layers before the bottleneck. Those after it mirror them."""
    steps: PositiveInt | None = None
    """Training batches of 256 rows. Default: 20 passes over the rows, but from 200 to 2,000 batches."""

    def has_rule(self) -> bool:
        return self.axis == "rows" and self.drop == "outliers"

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        inputs = NetworkInputs.fit(x, context.scale)
        sample = subsample(len(x), inputs.max_training_rows(context.memory), context.seed)
        points = inputs.transform(x.rows(sample))
        sign = 1 if self.drop == "outliers" else -1
        scorer = _ReconstructionScorer(inputs, self._train(points, context.seed), sign)
        squares: Floats = np.zeros(points.shape[1])
        for batch in inputs.batches(len(points)):
            squares += np.square(scorer.network(points[batch]) - points[batch]).sum(axis=0) / len(points)
        details = {"loss": float(np.mean(squares))}
        if self.axis == "columns":
            variance = inputs.dense.per_column(points.var(axis=0, dtype=np.float64))
            unexplained = np.minimum(inputs.dense.per_column(squares) / np.maximum(variance, 1e-30), 2)
            # Constant columns go first, whatever `drop` is.
            return Fit(columns=Scores(np.where(variance > 1e-20, sign * unexplained, 3)), details=details)
        rows = scorer(x, None)
        if self.has_rule():
            low, high = np.quantile(rows.values, [0.25, 0.75])
            # The floor keeps a slightly worse row from being an outlier when most errors are near 0.
            fence = max(high + 3 * (high - low), 0.25 * np.sqrt(points.var(axis=0).sum()))
            scorer, rows = replace(scorer, fence=fence), Scores(rows.values, rows.values > fence)
        return Fit(rows=rows, scorer=scorer, details=details)

    def _train(self, points: Floats, seed: int) -> Network:
        torch, rng = import_torch("autoencoder"), np.random.default_rng(seed)
        count, width = points.shape
        steps = self.steps or int(np.clip(_EPOCHS * count // _BATCH_ROWS, _MIN_STEPS, _MAX_STEPS))
        sizes = [width, *self.hidden, self.bottleneck, *self.hidden[::-1], width]
        trainer = Trainer(torch, sizes, (len(self.hidden), len(sizes) - 2), steps, rng)
        table = trainer.tensor(clip_inputs(points))

        def loss(rows: Tensor) -> Tensor:
            batch = table.index_select(0, rows)
            # Under a squared loss the network would spend its bottleneck on the outliers, and hide them.
            return torch.nn.functional.huber_loss(trainer.forward(batch), batch)

        trainer.train(rng.integers(count, size=(steps, _BATCH_ROWS)), loss, _LEARNING_RATE)
        return trainer.network()


@dataclass(frozen=True)
class _ReconstructionScorer:
    """Scores rows by their distance from their reconstruction, times `sign`. Rejects beyond `fence`."""

    inputs: NetworkInputs
    network: Network
    sign: int
    fence: float | None = None

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        distances = np.empty(len(x))
        for batch in self.inputs.batches(len(x)):
            points = self.inputs.transform(x.rows(batch))
            distances[batch] = np.linalg.norm(self.network(points) - points, axis=1)
        return Scores(self.sign * distances, None if self.fence is None else distances > self.fence)
