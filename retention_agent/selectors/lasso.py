"""The lasso (Tibshirani 1996), with one penalty over all the classes' coefficients for a column."""

from typing import Literal

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats
from retention_agent.selectors.base import Scores
from retention_agent.selectors.helpers.linear import Linear, Moments


class Lasso(Linear):
    """Forgets the columns that a sparse linear model does without, then those with small coefficients."""

    selector: Literal["lasso"] = "lasso"

    def _strengths(self, moments: Moments) -> Floats:
        return (np.linalg.norm(moments.xy, axis=1).max() or 1) * np.geomspace(1.001, 1e-3, 25)

    def _path(self, moments: Moments, strengths: Floats) -> list[Floats]:
        coefficients, gradient = np.zeros_like(moments.xy.T, order="C"), moments.xy.T.copy()
        path = []
        for strength in strengths:
            _descend(moments.xx, gradient, coefficients, strength)
            path.append(coefficients.T.copy())
        return path

    def _scores(self, sizes: Floats, pull: Floats) -> Scores:
        # A model that uses no column has found no linear relation, which says nothing against any.
        return Scores(np.where(sizes > 0, -sizes, 1 / (1 + pull)), (sizes == 0) & sizes.any())


@kernel
def _descend(xx: Floats, gradient: Floats, coefficients: Floats, strength: float) -> None:
    """Coordinate descent in place. Both arrays are targets x coordinates."""
    targets, width = coefficients.shape
    alone = np.empty(targets)
    for _ in range(200):
        largest = 0.0
        for j in range(width):
            if xx[j, j] <= 0:
                continue
            norm = 0.0
            for t in range(targets):
                alone[t] = gradient[t, j] + xx[j, j] * coefficients[t, j]
                norm += alone[t] ** 2
            # The margin stops rounding from giving an exact copy of a column a tiny coefficient.
            shrink = (1 - strength / np.sqrt(norm)) / xx[j, j] if norm > 1.000001 * strength**2 else 0.0
            for t in range(targets):
                step = shrink * alone[t] - coefficients[t, j]
                if step != 0:
                    coefficients[t, j] = shrink * alone[t]
                    for i in range(width):
                        gradient[t, i] -= step * xx[j, i]
                    largest = max(largest, step * step * xx[j, j])
        if largest < 1e-8:
            return
