"""Finds columns that hardly vary."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.matrix import MAX_MAGNITUDE, Feature, Floats, Labels, Matrix
from retention_agent.selectors.base import Context, Fit, Scores, Selector


class Variance(Selector):
    """Forgets the columns with the least variance after scaling each to run from 0 to 1."""

    selector: Literal["variance"] = "variance"
    axis: Literal["columns"] = "columns"
    threshold: Annotated[float, Field(ge=0)] = 0.0
    """Without `fraction`, columns with at most this variance go: by default the constant ones."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        variances = np.array([_variance(x.values[:, i], f, context.scale) for i, f in enumerate(x.features)])
        return Fit(columns=Scores(-variances, variances <= self.threshold), details={"variances": variances})


def _variance(column: Floats, feature: Feature, scale: bool) -> float:
    present = np.abs(column) < MAX_MAGNITUDE
    values = column[present].astype(float)
    if not len(values):
        return 0.0
    span = np.ptp(values)
    if not span:
        # A column with one value and gaps, such as `yes` or nothing, varies as a flag does.
        return float(present.var())
    if feature.kind == "category":
        # Half the Gini impurity, which for two levels is the variance of 0 and 1.
        return float(1 - ((np.bincount(values.astype(int)) / len(values)) ** 2).sum()) / 2
    return float(values.var() / span**2 if scale else values.var())
