"""Forgetting by reconstruction error, after Vasani et al. 2022, Digital Data Forgetting."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from retention_agent.features.matrix import Floats, Labels, Matrix, subsample
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.network import Network, NetworkInputs, bounded
from retention_agent.selectors.helpers.training import Tensor, Trainer, import_torch

_BATCH, _RATE = 256, 0.01
_EPOCHS, _FEWEST_STEPS, _MAX_STEPS = 20, 200, 2000


class Autoencoder(Selector):
    """Squeezes each row through a deep network's bottleneck, and scores it by how far off it comes back.

    Without `fraction`, it forgets the rows whose distance is more than three interquartile ranges
    above the upper quartile. It needs the extra `neural`.
    """

    selector: Literal["autoencoder"] = "autoencoder"
    axis: Literal["rows", "columns"] = "rows"
    """Rows by their distance, or columns by the share of their variance that is not reconstructed."""
    drop: Literal["outliers", "typical"] = "outliers"
    """`typical` forgets the best reconstructed first, for data whose anomalies are the valuable part."""
    bottleneck: PositiveInt = 1
    """How many numbers each row is squeezed into."""
    hidden: tuple[PositiveInt, ...] = Field((64, 32), max_length=8)
    """The widths of the layers before the bottleneck. Those after it mirror them."""
    steps: PositiveInt | None = None
    """Training batches of 256 rows. Default: 20 passes over the rows, but from 200 to 2,000 batches."""

    def has_rule(self) -> bool:
        return self.axis == "rows" and self.drop == "outliers"

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        inputs = NetworkInputs.fit(x, context.scale)
        points = inputs.transform(x.rows(subsample(len(x), inputs.most_rows(context.memory), context.seed)))
        scorer = _Distance(inputs, self._train(points, context.seed), 1 if self.drop == "outliers" else -1)
        squares: Floats = np.zeros(points.shape[1])
        for batch in inputs.batches(len(points)):
            squares += np.square(scorer.network(points[batch]) - points[batch]).sum(axis=0) / len(points)
        details = {"loss": float(np.mean(squares))}
        if self.axis == "columns":
            lost, variance = (
                inputs.dense.per_column(v) for v in (squares, points.var(axis=0, dtype=np.float64))
            )
            unexplained = np.minimum(lost / np.maximum(variance, 1e-30), 2)
            # A constant column holds nothing, whichever end is dropped.
            return Fit(
                columns=Scores(np.where(variance > 1e-20, scorer.sign * unexplained, 3)), details=details
            )
        rows = scorer(x, None)
        if self.has_rule():
            low, high = np.quantile(rows.values, [0.25, 0.75])
            # Where most rows come back almost exactly, a slightly worse one is no outlier.
            fence = max(high + 3 * (high - low), 0.25 * np.sqrt(points.var(axis=0).sum()))
            scorer, rows = replace(scorer, fence=fence), Scores(rows.values, rows.values > fence)
        return Fit(rows=rows, scorer=scorer, details=details)

    def _train(self, points: Floats, seed: int) -> Network:
        torch, rng = import_torch("autoencoder"), np.random.default_rng(seed)
        count, width = points.shape
        steps = self.steps or int(np.clip(_EPOCHS * count // _BATCH, _FEWEST_STEPS, _MAX_STEPS))
        sizes = [width, *self.hidden, self.bottleneck, *self.hidden[::-1], width]
        trainer = Trainer(torch, sizes, (len(self.hidden), len(sizes) - 2), steps, rng)
        table = trainer.tensor(bounded(points))

        def loss(rows: Tensor) -> Tensor:
            batch = table.index_select(0, rows)
            # Under a squared loss the network would spend its bottleneck on the outliers, and hide them.
            return torch.nn.functional.huber_loss(trainer.forward(batch), batch)

        trainer.train(rng.integers(count, size=(steps, _BATCH)), loss, _RATE)
        return trainer.network()


@dataclass(frozen=True)
class _Distance:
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
