"""Finds outliers by the interquartile range (Tukey's fences)."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Labels, Matrix
from retention_agent.policy.units import Names
from retention_agent.selectors.base import Context, Fit, Scores, Selector


class Iqr(Selector):
    """Forgets rows with a number far outside its column's quartiles (Tukey's fences; Tukey 1977).

    A column whose quartiles are equal, such as a flag, has no outliers.
    """

    selector: Literal["iqr"] = "iqr"
    axis: Literal["rows"] = "rows"
    factor: Annotated[float, Field(ge=0)] = 1.5
    """Without `fraction`, a row goes when it is this many interquartile ranges beyond a quartile."""
    columns: Names = ()
    """The columns to look at. Default: every numeric input."""

    def named_columns(self) -> tuple[str, ...]:
        return self.columns

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        numeric = {feature.name: i for i, feature in enumerate(x.features) if feature.kind == "number"}
        quartiles = {}
        for name in self.columns or numeric:
            if name not in numeric:
                raise UsageError(f"iqr: {name!r} is not a numeric input column: take it out of `columns`")
            values = x.values[:, numeric[name]].astype(float)
            values = values[~np.isnan(values)]
            low, high = np.quantile(values, [0.25, 0.75]) if len(values) else (0, 0)
            if low < high:
                quartiles[numeric[name]] = low, high
        scorer = partial(self._score, quartiles)
        return Fit(rows=scorer(x, y), scorer=scorer)

    def _score(self, quartiles: dict[int, tuple[float, float]], x: Matrix, y: Labels | None) -> Scores:
        excess = np.zeros(len(x))
        for column, (low, high) in quartiles.items():
            values = x.values[:, column].astype(float)
            excess = np.fmax(excess, np.maximum(low - values, values - high) / (high - low))
        # The margin keeps a value that lies on the fence, wherever float32 has rounded it to.
        return Scores(excess, excess > self.factor + 1e-5)
