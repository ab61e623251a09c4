"""Estimates what a model gains from rows beyond those that it could be trained on.

Sizes are multiples of the sample's training rows.
"""

from dataclasses import dataclass

import numpy as np

DEFAULT_DECAY = 0.8


@dataclass(frozen=True)
class LearningCurve:
    last_gain: float
    """What the last fourfold growth of the rows added to the score."""
    decay: float = DEFAULT_DECAY
    """Each further doubling is taken to add this share of what the one before it added."""
    sizes: tuple[float, ...] = (1.0,)
    losses: tuple[float, ...] = (0.0,)
    """Where a model was trained beyond the sample: its measured loss at each size against the largest."""

    def gain(self, start: float, end: float) -> float:
        """What a model gains between two sizes: measured as far as `sizes` go, then extrapolated."""
        first, last = np.interp(np.log2([max(start, 1), max(end, 1)]), np.log2(self.sizes), self.losses)
        next_doubling = max(self.last_gain, 0) * self.decay**2 / (1 + self.decay)
        left = [self.decay ** np.log2(max(size / self.sizes[-1], 1)) for size in (start, end)]
        return float(max(first - last, 0) + next_doubling * max(left[0] - left[1], 0) / (1 - self.decay))


def estimate_decay(errors: list[float]) -> float:
    """The decay from the errors on a sixteenth, a quarter and all rows, drawn towards the default."""
    earlier, later = errors[0] - errors[1], errors[1] - errors[2]
    if min(earlier, later) <= 0:
        return DEFAULT_DECAY
    return float(np.clip((DEFAULT_DECAY * later / earlier) ** (1 / 3), 0.6, 0.9))
