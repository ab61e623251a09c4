"""Scores as ranks from 0 to 1, so that scores on different scales can be compared."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from retention_agent.features.matrix import Floats


@dataclass(frozen=True)
class Ranks:
    ordered: Floats
    """Up to 10,000 of the scores that others are ranked against."""

    @classmethod
    def among(cls, scores: Floats) -> Self:
        ordered = np.sort(scores[~np.isnan(scores)])
        return cls(ordered[:: 1 + len(ordered) // 10_000].copy())

    def of(self, scores: Floats, place: Floats | float = 0.5) -> Floats:
        """`place` is where a score stands among those equal to it. NaN stays NaN."""
        below = np.searchsorted(self.ordered, scores)
        tied = np.searchsorted(self.ordered, scores, "right") - below
        return np.where(np.isnan(scores), np.nan, (below + place * tied) / max(1, len(self.ordered)))
