"""The lasso (Tibshirani 1996), with one penalty over all the classes' coefficients for a column."""

from typing import Literal

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats
from retention_agent.selectors.base import Scores
from retention_agent.selectors.helpers.linear import LinearSelector, Moments


class Lasso(LinearSelector):
    """Forgets the columns that a sparse linear model does not use (the lasso; Tibshirani 1996).

    With `fraction`, the unused columns go first, then those with the smallest coefficients.
    """

    selector: Literal["lasso"] = "lasso"

    def _penalty_grid(self, moments: Moments) -> Floats:
        return (np.linalg.norm(moments.xy, axis=1).max() or 1) * np.geomspace(1.001, 1e-3, 25)

    def _coefficient_path(self, moments: Moments, strengths: Floats) -> list[Floats]:
        coefficients, gradient = np.zeros_like(moments.xy.T, order="C"), moments.xy.T.copy()
        path = []
        for strength in strengths:
            _coordinate_descent(moments.xx, gradient, coefficients, strength)
            path.append(coefficients.T.copy())
        return path

    def _scores(self, norms: Floats, correlations: Floats) -> Scores:
        # If no column is used, the target has no linear relation to any, so none is rejected.
        return Scores(np.where(norms > 0, -norms, 1 / (1 + correlations)), (norms == 0) & norms.any())


@kernel
def _coordinate_descent(xx: Floats, gradient: Floats, coefficients: Floats, strength: float) -> None:
    """Update `coefficients` and `gradient` in place until convergence. Both are targets x coordinates."""
    targets, width = coefficients.shape
    unpenalised = np.empty(targets)
    for _ in range(200):
        max_change = 0.0
        for j in range(width):
            if xx[j, j] <= 0:
                continue
            norm = 0.0
            for t in range(targets):
                unpenalised[t] = gradient[t, j] + xx[j, j] * coefficients[t, j]
                norm += unpenalised[t] ** 2
            # The margin stops rounding from giving an exact copy of a column a tiny coefficient.
            shrink = (1 - strength / np.sqrt(norm)) / xx[j, j] if norm > 1.000001 * strength**2 else 0.0
            for t in range(targets):
                step = shrink * unpenalised[t] - coefficients[t, j]
                if step != 0:
                    coefficients[t, j] = shrink * unpenalised[t]
                    for i in range(width):
                        gradient[t, i] -= step * xx[j, i]
                    max_change = max(max_change, step * step * xx[j, j])
        if max_change < 1e-8:
            return
