"""Finds rows or columns that are mostly empty."""

from typing import Literal

import numpy as np

from retention_agent.features.matrix import Floats, Labels, Matrix
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector


class Missing(Selector):
    """Forgets the rows or columns with the largest share of missing values. Only input columns count."""

    selector: Literal["missing"] = "missing"
    axis: Literal["rows", "columns"] = "rows"
    threshold: Share = 0.5
    """Without `fraction`, a row or column goes when more than this share of it is missing."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        if self.axis == "columns":
            return Fit(columns=self._scores(np.isnan(x.values).sum(axis=0) / max(1, len(x))))
        return Fit(rows=self._score_rows(x, y), scorer=self._score_rows)

    def _score_rows(self, x: Matrix, y: Labels | None) -> Scores:
        return self._scores(np.isnan(x.values).sum(axis=1) / max(1, len(x.features)))

    def _scores(self, shares: Floats) -> Scores:
        return Scores(shares, shares > self.threshold)
