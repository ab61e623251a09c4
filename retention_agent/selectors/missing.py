"""Rows or columns that are mostly empty."""

from typing import Literal

import numpy as np

from retention_agent.features.matrix import Floats, Labels, Matrix
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector


class Missing(Selector):
    """Forgets the rows or columns with the largest share of missing values among the model's inputs."""

    selector: Literal["missing"] = "missing"
    axis: Literal["rows", "columns"] = "rows"
    threshold: Share = 0.5
    """Without `fraction`, what has more than this share missing goes."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        if self.axis == "columns":
            return Fit(columns=self._scores(np.isnan(x.values).sum(axis=0) / max(1, len(x))))
        return Fit(rows=self._rows(x, y), scorer=self._rows)

    def _rows(self, x: Matrix, y: Labels | None) -> Scores:
        return self._scores(np.isnan(x.values).sum(axis=1) / max(1, len(x.features)))

    def _scores(self, shares: Floats) -> Scores:
        return Scores(shares, shares > self.threshold)
