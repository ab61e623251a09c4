"""Condensed nearest neighbours (Hart 1968)."""

from typing import ClassVar, Literal

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Labels, Mask
from retention_agent.selectors.helpers.condensing import Condenser, CondensingBlock


class Cnn(Condenser):
    """Keeps just enough rows that the nearest kept row predicts every other (condensed nearest
    neighbours; Hart 1968).

    Rows with wrong labels stay too.
    """

    keeps_noise: ClassVar[bool] = True

    selector: Literal["cnn"] = "cnn"

    def _condense(self, block: CondensingBlock, label_sample: Labels) -> Mask:
        columns = np.ascontiguousarray(block.points.T)
        return _grow_prototypes(columns, block.targets, block.tolerance, block.staying)


@kernel
def _grow_prototypes(columns: Floats, targets: Floats, tolerance: Floats, staying: Mask) -> Mask:
    """Keep the `staying` rows, then add mispredicted rows until none is left. Return the kept rows.

    Each addition updates every row's nearest prototype, so later passes need no search. Measured gain:
    540 times as fast as imbalanced-learn on 4,000 rows (docs/speed.md).
    """
    count = len(targets)
    kept = np.zeros(count, np.bool_)
    nearest, predicted = np.full(count, np.inf, np.float32), np.full(count, np.inf)
    squares = np.empty(count, np.float32)
    first_pass, grown = True, True
    while grown:
        grown = first_pass
        for row in range(count):
            needed = staying[row] if first_pass else abs(predicted[row] - targets[row]) > tolerance[row]
            if kept[row] or not needed:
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
        first_pass = False
    return kept
