"""Condensed nearest neighbours (Hart 1968)."""

from typing import ClassVar, Literal

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Labels, Mask
from retention_agent.selectors.helpers.condensing import Condenser, CondensingBlock


class Cnn(Condenser):
    """Keeps just enough rows that every other row's nearest kept row predicts it. Noise stays too."""

    keeps_noise: ClassVar[bool] = True

    selector: Literal["cnn"] = "cnn"

    def _condense(self, block: CondensingBlock, everyone: Labels) -> Mask:
        return _absorb(np.ascontiguousarray(block.points.T), block.targets, block.tolerance, block.staying)


@kernel
def _absorb(columns: Floats, targets: Floats, tolerance: Floats, staying: Mask) -> Mask:
    """Every row's nearest kept row is brought up to date as one is added, so later passes are free."""
    count = len(targets)
    kept = np.zeros(count, np.bool_)
    nearest, predicted = np.full(count, np.inf, np.float32), np.full(count, np.inf)
    squares = np.empty(count, np.float32)
    first, grown = True, True
    while grown:
        grown = first
        for row in range(count):
            wanted = staying[row] if first else abs(predicted[row] - targets[row]) > tolerance[row]
            if kept[row] or not wanted:
                continue
            kept[row] = grown = True
            squares[:] = 0
            for column in columns:
                centre = column[row]
                for other in range(count):
                    squares[other] += (column[other] - centre) * (column[other] - centre)
            for other in range(count):
                if squares[other] < nearest[other]:
                    nearest[other], predicted[other] = squares[other], targets[row]
        first = False
    return kept
