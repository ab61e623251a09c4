"""Fitted selectors with their thresholds, which workers apply to the rows outside the sample."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import pyarrow as pa

from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Mask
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

    encoder: Encoder
    target: tuple[str, LabelEncoder] | None
    steps: tuple[FittedStep, ...]
    final: bool
    """Whether the rows outside the sample count as judged."""

    @property
    def columns(self) -> frozenset[str]:
        """The columns that `apply` reads."""
        inputs = (feature.name for feature in self.encoder.features)
        return frozenset([*inputs, *(self.target[:1] if self.target else ())])

    def apply(self, table: pa.Table, taken_by: StepIndices, seed: int) -> StepIndices:
        """A copy of `taken_by`, with the rows of the table that the selectors take."""
        x, y, taken_by = self.encoder.transform(table), None, taken_by.copy()
        if self.target is not None:
            name, labels = self.target
            y = labels.transform(
                table[name] if name in table.column_names else pa.nulls(len(x), pa.float64())
            )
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
