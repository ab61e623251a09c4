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
    """Stores the rows that it gets wrong, and keeps those that go on to predict better than chance."""

    selector: Literal["ib3"] = "ib3"
    accept: Confidence = 0.9
    """The confidence with which a stored row must beat its class's frequency to be kept."""
    reject: Confidence = 0.7
    """The confidence with which it must fall short of that frequency to be dropped early."""

    def _condense(self, block: CondensingBlock, everyone: Labels) -> Mask:
        from statistics import NormalDist

        targets, ordered = block.targets, np.sort(everyone.values)
        above = np.searchsorted(ordered, targets + block.tolerance, "right")
        chance = (above - np.searchsorted(ordered, targets - block.tolerance)) / len(ordered)
        accept, reject = (NormalDist().inv_cdf((1 + level) / 2) for level in (self.accept, self.reject))
        stored, accepted = _learn(
            block.points, targets, block.tolerance, chance, block.staying, accept, reject
        )
        # A class that is nearly everything, or nearly nothing, can't prove itself against chance.
        classes = np.zeros(len(targets)) if block.labels.regression else targets
        return accepted | (stored & ~np.isin(classes, classes[accepted]))


@kernel
def _bound(share: float, trials: float, z: float) -> float:
    """Wilson's score interval: the upper end, or the lower for a negative `z`."""
    margin = z * np.sqrt(share * (1 - share) / trials + z * z / (4 * trials * trials))
    return (share + z * z / (2 * trials) + margin) / (1 + z * z / trials)


@kernel
def _learn(
    points: Floats,
    targets: Floats,
    tolerance: Floats,
    chance: Floats,
    staying: Mask,
    accept: float,
    reject: float,
) -> tuple[Mask, Mask]:
    """Which rows are stored, and which of them accepted. A second pass gives late rows a record too."""
    count = len(targets)
    stored, accepted = staying.copy(), staying.copy()
    hits, trials, squares = np.zeros(count), np.zeros(count), np.empty(count, np.float32)
    store = np.argsort(~staying)
    size = int(staying.sum())
    for step in range(2 * count):
        row = step % count
        nearest, reach = -1, np.float32(np.inf)
        for other in store[:size]:
            square = np.float32(0)
            for j in range(points.shape[1]):
                square += (points[row, j] - points[other, j]) * (points[row, j] - points[other, j])
            squares[other] = square
            if accepted[other] and square < reach and other != row:
                nearest, reach = other, square
        if nearest < 0 and size:
            nearest = store[step % size]  # as good as a random choice, since the rows are shuffled
            reach = squares[nearest]
        for slot in range(size - 1, -1, -1):
            other = store[slot]
            if squares[other] > reach or other == row or staying[other]:
                continue
            trials[other] += 1
            hits[other] += abs(targets[other] - targets[row]) <= tolerance[row]
            record, seen = hits[other] / trials[other], min(step + 1.0, count)
            accepted[other] = _bound(record, trials[other], -accept) > _bound(chance[other], seen, accept)
            if _bound(record, trials[other], reject) < _bound(chance[other], seen, -reject):
                size -= 1
                stored[other], store[slot] = False, store[size]
        wrong = nearest < 0 or abs(targets[nearest] - targets[row]) > tolerance[row]
        if wrong and not stored[row] and not trials[row]:
            stored[row], store[size] = True, row
            size += 1
    return stored, accepted
