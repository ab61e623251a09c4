"""The result of a selector that has too few labels, or no columns, to learn from."""

import numpy as np

from retention_agent.features.matrix import Labels, Matrix
from retention_agent.selectors.base import Fit, Scores


def abstain(x: Matrix, axis: str) -> Fit:
    """A fit that scores nothing, so that every row and column stays."""
    columns = None if axis == "rows" else _no_scores(len(x.features))
    if axis == "columns":
        return Fit(columns=columns)
    return Fit(_no_scores(len(x)), columns, _score_nothing, np.ones(len(x)))


def _no_scores(count: int) -> Scores:
    return Scores(np.full(count, np.nan), np.zeros(count, bool))


def _score_nothing(x: Matrix, y: Labels | None) -> Scores:
    return _no_scores(len(x))
