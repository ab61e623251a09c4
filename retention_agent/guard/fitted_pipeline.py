"""A decision in a form that applies to the rows outside the sample."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import pyarrow as pa

from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Mask
from retention_agent.guard.interface import KEPT, Steps
from retention_agent.selectors.base import Scorer
from retention_agent.selectors.decide import Threshold


def reaching(taken_by: Steps, step: int) -> Mask:
    """The rows that the steps before this one leave."""
    return (taken_by == KEPT) | (taken_by > step)


@dataclass(frozen=True)
class Stage:
    step: int
    columns: Mask
    scorer: Scorer
    threshold: Threshold
    floor: float
    """The share of each batch that stays whatever its scores."""


@dataclass(frozen=True)
class FittedPipeline:
    encoder: Encoder
    target: tuple[str, LabelEncoder] | None
    stages: tuple[Stage, ...]
    final: bool

    @property
    def scores_rows(self) -> bool:
        return bool(self.stages)

    @property
    def columns(self) -> frozenset[str]:
        inputs = (feature.name for feature in self.encoder.features)
        return frozenset([*inputs, *(self.target[:1] if self.target else ())])

    def __call__(self, table: pa.Table, taken_by: Steps, seed: int) -> tuple[Steps, Mask]:
        judged = np.full(len(taken_by), self.final)
        x, y, taken_by = self.encoder.transform(table), None, taken_by.copy()
        if self.target is not None:
            name, labels = self.target
            y = labels.transform(
                table[name] if name in table.column_names else pa.nulls(len(x), pa.float64())
            )
        for stage in self.stages:
            rows = np.flatnonzero(reaching(taken_by, stage.step))
            if not len(rows):
                continue
            known = None if y is None else y.rows(rows)
            scores = stage.scorer(x.rows(rows).columns(stage.columns), known)
            forget = stage.threshold.apply(scores, known, seed + stage.step)
            least = ceil(stage.floor * len(rows))
            if (~forget).sum() < least:
                forget[np.argsort(scores.values, kind="stable")[:least]] = False
            taken_by[rows[forget]] = stage.step
        return taken_by, judged
