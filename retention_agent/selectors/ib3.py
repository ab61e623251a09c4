"""Instance-based learning with noise tolerance (Aha, Kibler and Albert 1991)."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Labels, Mask
from retention_agent.policy.units import Share
from retention_agent.selectors.helpers.condensing import Condenser, CondensingBlock

Confidence = Annotated[Share, Field(gt=0, lt=1)]


class Ib3(Condenser):
    """Keeps the rows that predict their neighbours better than chance (IB3; Aha, Kibler and Albert 1991).

    It stores each row that the stored rows mispredict, and tracks how often that row then predicts
    others.
    """

    selector: Literal["ib3"] = "ib3"
    accept: Confidence = 0.9
    """The confidence with which a stored row's accuracy must exceed its class's frequency for it to be
    kept."""
    reject: Confidence = 0.7
    """The confidence with which that accuracy must fall below the frequency for the row to be dropped
    early."""

    def _condense(self, block: CondensingBlock, label_sample: Labels) -> Mask:
        from statistics import NormalDist

        targets, ordered = block.targets, np.sort(label_sample.values)
        above = np.searchsorted(ordered, targets + block.tolerance, "right")
        base_rate = (above - np.searchsorted(ordered, targets - block.tolerance)) / len(ordered)
        accept, reject = (NormalDist().inv_cdf((1 + level) / 2) for level in (self.accept, self.reject))
        stored, accepted = _run_ib3(
            block.points, targets, block.tolerance, base_rate, block.staying, accept, reject
        )
        # A very common or very rare class can't beat its base rate, so its stored rows all stay.
        classes = np.zeros(len(targets)) if block.labels.regression else targets
        return accepted | (stored & ~np.isin(classes, classes[accepted]))


@kernel
def _wilson_bound(share: float, trials: float, z: float) -> float:
    """Wilson's score interval: the upper end, or the lower for a negative `z`."""
    margin = z * np.sqrt(share * (1 - share) / trials + z * z / (4 * trials * trials))
    return (share + z * z / (2 * trials) + margin) / (1 + z * z / trials)


@kernel
def _exceeds(share: float, trials: float, other_share: float, other_trials: float, z: float) -> bool:
    """Whether the first share's confidence interval lies wholly above the other's."""
    return _wilson_bound(share, trials, -z) > _wilson_bound(other_share, other_trials, z)


@kernel
def _run_ib3(
    points: Floats,
    targets: Floats,
    tolerance: Floats,
    base_rate: Floats,
    staying: Mask,
    accept: float,
    reject: float,
) -> tuple[Mask, Mask]:
    """Return which rows are stored, and which of those are accepted.

    It makes two passes, so that rows stored late are tested too.
    """
    count = len(targets)
    stored, accepted = staying.copy(), staying.copy()
    hits, trials, squares = np.zeros(count), np.zeros(count), np.empty(count, np.float32)
    store = np.argsort(~staying)
    size = int(staying.sum())
    for step in range(2 * count):
        row = step % count
        nearest, radius = -1, np.float32(np.inf)
        for other in store[:size]:
            square = np.float32(0)
            for j in range(points.shape[1]):
                square += (points[row, j] - points[other, j]) * (points[row, j] - points[other, j])
            squares[other] = square
            if accepted[other] and square < radius and other != row:
                nearest, radius = other, square
        if nearest < 0 and size:
            nearest = store[step % size]  # as good as a random choice, since the rows are shuffled
            radius = squares[nearest]
        for slot in range(size - 1, -1, -1):
            other = store[slot]
            if squares[other] > radius or other == row or staying[other]:
                continue
            trials[other] += 1
            hits[other] += abs(targets[other] - targets[row]) <= tolerance[row]
            hit_rate, seen = hits[other] / trials[other], min(step + 1.0, count)
            accepted[other] = _exceeds(hit_rate, trials[other], base_rate[other], seen, accept)
            if _exceeds(base_rate[other], seen, hit_rate, trials[other], reject):
                size -= 1
                stored[other], store[slot] = False, store[size]
        wrong = nearest < 0 or abs(targets[nearest] - targets[row]) > tolerance[row]
        if wrong and not stored[row] and not trials[row]:
            stored[row], store[size] = True, row
            size += 1
    return stored, accepted
