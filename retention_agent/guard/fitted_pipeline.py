"""Fitted selectors with their thresholds, which workers apply to the rows outside the sample."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import pyarrow as pa

from retention_agent.features.matrix import Mask
from retention_agent.guard.row_encoder import RowEncoder
from retention_agent.guard.sample import StepIndices, reaches_step
from retention_agent.selectors.base import Scorer
from retention_agent.selectors.thresholds import Threshold


@dataclass(frozen=True)
class FittedStep:
    position: int
    columns: Mask
    scorer: Scorer
    threshold: Threshold
    min_share: float
    """The share of each batch that stays whatever its scores."""


@dataclass(frozen=True)
class FittedPipeline:
    """It can be pickled. Without `steps` it takes no row, so none need be read."""

    encoder: RowEncoder
    steps: tuple[FittedStep, ...]
    final: bool
    """Whether the rows outside the sample count as judged."""
    spares_unlabelled_files: bool = False

    def has_label(self, table: pa.Table) -> bool:
        return any(labels.known.any() for labels in self.encoder.labels(table))

    def apply(self, table: pa.Table, taken_by: StepIndices, seed: int) -> StepIndices:
        """A copy of `taken_by` with the rows that selectors take. The table has the encoder's columns."""
        (x, y), taken_by = self.encoder.transform(table), taken_by.copy()
        for step in self.steps:
            rows = np.flatnonzero(reaches_step(taken_by, step.position))
            if not len(rows):
                continue
            row_labels = None if y is None else y.rows(rows)
            scores = step.scorer(x.rows(rows).columns(step.columns), row_labels)
            forget = step.threshold.apply(scores, row_labels, seed + step.position)
            min_rows = ceil(step.min_share * len(rows))
            if (~forget).sum() < min_rows:
                forget[np.argsort(scores.values, kind="stable")[:min_rows]] = False
            taken_by[rows[forget]] = step.position
        return taken_by
