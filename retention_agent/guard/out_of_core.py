"""Continues the linear model's training on the rows outside the sample, in one pass.

A sample of a large source holds each id or rare word a few times at most, and shows little of what they
teach. So workers sum the gradient and the curvature of each such input over all other rows, and each weight
then takes one Newton step. Sums need no order and no coordination. Each row falls in one of a few random
bands, so the same pass gives the model at several sizes of the source.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from retention_agent.features.linear_model import LinearModel, fit_linear_model
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.metrics import squared_errors
from retention_agent.guard.row_encoder import RowEncoder

_MAX_BANDS = 8
_STEP_LENGTHS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.3, 1.7)
"""Inputs that occur together overshoot, and strong effects undershoot, so the tuning rows choose the step."""


@dataclass(frozen=True)
class _NewtonSums:
    """Sums the gradient and curvature of the `inputs`' weights. It runs on the workers."""

    encoder: RowEncoder
    target: int
    columns: Ints
    model: LinearModel
    inputs: Ints
    band_ends: Floats

    def __call__(self, table: pa.Table, seed: int) -> sparse.csr_array:
        x, labels = self.encoder.transform(table, self.target)
        assert labels is not None
        bands = np.searchsorted(self.band_ends, np.random.default_rng(seed).random(len(x)))
        return self.of(x.columns(self.columns), labels, bands)

    def of(self, x: Matrix, y: Labels, bands: Ints) -> sparse.csr_array:
        """Of shape (2 x bands x outputs, inputs)."""
        design = self.model.encoder.transform(x)
        _, residuals, curvatures = self.model.derivatives(design.times(self.model.weights), y)
        values, outputs = design.indicators[:, self.inputs], residuals.shape[1]
        slots = (bands[:, None] * outputs + np.arange(outputs)).ravel()
        starts, shape = np.arange(len(x) + 1) * outputs, (len(x), len(self.band_ends) * outputs)
        by_band = [
            sparse.csr_array((each.ravel(), slots, starts), shape).T for each in (residuals, curvatures)
        ]
        return sparse.vstack([by_band[0] @ values, by_band[1] @ values.power(2)], "csr")


def predict_at_larger_sizes(evaluator: Evaluator) -> Iterator[tuple[float, Floats]]:
    """The linear model's predictions for the test rows, by multiples of the sample up to the whole source."""
    data, fold, subset = evaluator.data, evaluator.splits.folds[0], evaluator.after_rules
    assert data.sample.sum_unsampled is not None and data.x.extras.sparse is not None
    x, y, train = data.x.columns(subset.columns[0]), evaluator.y, subset.rows[0]
    model = fit_linear_model(x.rows(train), y.rows(train))
    test, tuning = (model.encoder.transform(x.rows(rows)) for rows in (fold.test, fold.tuning))
    # Only the inputs that the measured rows have can change a prediction.
    inputs = np.union1d(test.indicators.indices, tuning.indicators.indices)
    inputs = inputs[inputs >= test.indicators.shape[1] - data.x.extras.sparse.values.shape[1]]

    total = 1 / data.sample.share
    sizes = np.geomspace(1, total, 1 + int(np.clip(np.ceil(2 * np.log2(total)), 1, _MAX_BANDS)))
    band_ends = np.append((sizes[1:-1] - 1) / (total - 1), 1)
    summer = _NewtonSums(
        data.row_encoder, data.position, np.flatnonzero(subset.columns[0]), model, inputs, band_ends
    )
    sums = summer.of(x.rows(train), y.rows(train), np.zeros(train.sum(), int)).toarray()
    for part in data.sample.sum_unsampled(data.row_encoder.columns, summer):
        found = part.tocoo()
        sums[found.row, found.col] += found.data
    gradients, curvatures = sums.reshape(2, len(band_ends), -1, len(inputs)).cumsum(axis=1)

    fitted = model.weights[test.dense.shape[1] + inputs]
    test_margins, tuning_margins, tuning_y = (
        test.times(model.weights),
        tuning.times(model.weights),
        y.rows(fold.tuning),
    )
    yield 1.0, model.from_margins(test_margins)
    for size, gradient, curvature in zip(sizes[1:], gradients, curvatures, strict=True):
        step = (gradient.T - fitted) / (curvature.T + 1)
        moved = tuning.indicators[:, inputs] @ step
        errors = [
            squared_errors(tuning_y, model.from_margins(tuning_margins + n * moved)).sum()
            for n in _STEP_LENGTHS
        ]
        length = _STEP_LENGTHS[int(np.argmin(errors))]
        yield float(size), model.from_margins(test_margins + length * (test.indicators[:, inputs] @ step))
