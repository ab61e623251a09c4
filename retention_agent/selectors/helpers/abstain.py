"""The result of a method that has too few labels, or no columns, to learn from: everything stays."""

import numpy as np

from retention_agent.features.matrix import Labels, Matrix
from retention_agent.selectors.base import Fit, Scores


def abstain(x: Matrix, axis: str) -> Fit:
    columns = None if axis == "rows" else _unjudged(len(x.features))
    if axis == "columns":
        return Fit(columns=columns)
    return Fit(_unjudged(len(x)), columns, _score_nothing, np.ones(len(x)))


def _unjudged(count: int) -> Scores:
    return Scores(np.full(count, np.nan), np.zeros(count, bool))


def _score_nothing(x: Matrix, y: Labels | None) -> Scores:
    return _unjudged(len(x))
