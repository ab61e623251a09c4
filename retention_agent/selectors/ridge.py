"""Ridge regression (Hoerl and Kennard 1970)."""

from typing import Literal

import numpy as np

from retention_agent.features.matrix import Floats
from retention_agent.selectors.base import Scores
from retention_agent.selectors.helpers.linear import LinearSelector, Moments


class Ridge(LinearSelector):
    """Forgets the columns with the smallest ridge regression coefficients (Hoerl and Kennard 1970).

    Correlated columns share their weight, so they tend to stay or go together.
    """

    selector: Literal["ridge"] = "ridge"

    def has_rule(self) -> bool:
        return False

    def _penalty_grid(self, moments: Moments) -> Floats:
        return (moments.xx.diagonal().mean() or 1) * np.geomspace(100, 1e-5, 22)

    def _coefficient_path(self, moments: Moments, strengths: Floats) -> list[Floats]:
        variances, directions = np.linalg.eigh(moments.xx)
        projected = directions.T @ moments.xy
        return [directions @ (projected / (np.maximum(variances, 0)[:, None] + s)) for s in strengths]

    def _scores(self, norms: Floats, correlations: Floats) -> Scores:
        return Scores(-norms)
