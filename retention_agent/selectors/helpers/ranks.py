"""Scores as ranks from 0 to 1, so that scores on different scales can be compared."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from retention_agent.features.matrix import Floats


@dataclass(frozen=True)
class Ranks:
    """The empirical distribution of some scores."""

    sorted_scores: Floats
    """Up to 10,000 of the scores that others are ranked against."""

    @classmethod
    def fit(cls, scores: Floats) -> Self:
        sorted_scores = np.sort(scores[~np.isnan(scores)])
        return cls(sorted_scores[:: 1 + len(sorted_scores) // 10_000].copy())

    def transform(self, scores: Floats, tie_position: Floats | float = 0.5) -> Floats:
        """Each score's rank, from 0 to 1; NaN stays NaN. `tie_position` places it among equal scores."""
        below = np.searchsorted(self.sorted_scores, scores)
        tied = np.searchsorted(self.sorted_scores, scores, "right") - below
        ranks = (below + tie_position * tied) / max(1, len(self.sorted_scores))
        return np.where(np.isnan(scores), np.nan, ranks)
