"""The third decremental reduction procedure (Wilson and Martinez 2000)."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.helpers.condensing import Condenser, CondensingBlock
from retention_agent.selectors.helpers.neighbour_votes import Reference

_SPARE_NEIGHBOURS = 16


class Drop3(Condenser):
    """Forgets noise, then, from the inside of a class out, each row that its neighbours can do without."""

    selector: Literal["drop3"] = "drop3"
    k: Annotated[int, Field(ge=1, le=100)] = 3
    """The number of neighbours that vote."""

    def _condense(self, block: CondensingBlock, everyone: Labels) -> Mask:
        neighbours = Neighbours(block.points)
        vicinity = Reference(neighbours, block.labels, self.k).within()
        if block.labels.regression:
            noise = np.abs(block.targets - vicinity.theirs.mean(axis=1)) > 3 * block.tolerance
        else:
            # The paper asks only k neighbours, and so loses good border rows where classes overlap.
            wider = Reference(neighbours, block.labels, 2 * self.k + 1).within()
            noise = vicinity.outvoted() & wider.outvoted()
        kept = ~noise | block.staying
        if kept.sum() <= self.k + 1:
            return np.ones(len(kept), bool)
        live = np.flatnonzero(kept)
        found = live[Neighbours(block.points[live]).query(block.points, self.k + _SPARE_NEIGHBOURS)[1]]
        columns = np.ascontiguousarray(block.points[live].T)
        order = live[
            np.argsort(-_enemy_squares(columns, block.targets[live], block.tolerance[live]), kind="stable")
        ]
        _drop(block.points, block.targets, block.tolerance, found, order[~block.staying[order]], kept, self.k)
        return kept


@kernel
def _squares(columns: Floats, point: Floats, out: Floats) -> None:
    out[:] = 0
    for j in range(len(point)):
        column, centre = columns[j], point[j]
        for other in range(len(out)):
            out[other] += (column[other] - centre) * (column[other] - centre)


@kernel
def _enemy_squares(columns: Floats, targets: Floats, tolerance: Floats) -> Floats:
    """The squared distance from each row to the nearest that would predict it wrongly."""
    nearest = np.full(len(targets), np.inf, np.float32)
    squares = np.empty(len(targets), np.float32)
    for row in range(len(targets)):
        _squares(columns, columns[:, row].copy(), squares)
        least = nearest[row]
        for other in range(len(targets)):
            if squares[other] < least and abs(targets[other] - targets[row]) > tolerance[row]:
                least = squares[other]
        nearest[row] = least
    return nearest


@kernel
def _right(row: int, near: Ints, skip: int, targets: Floats, tolerance: Floats) -> bool:
    """Whether `near`, but for the one at `skip`, predict the row. A tie fails: models break it any way."""
    best, prediction = 0, 0.0
    for i in range(len(near)):
        if i == skip:
            continue
        if tolerance[row] > 0:
            prediction += targets[near[i]] / (len(near) - 1)
            continue
        votes = 0
        for j in range(len(near)):
            votes += j != skip and targets[near[j]] == targets[near[i]]
        if votes > best or (votes == best and targets[near[i]] != targets[row]):
            best, prediction = votes, targets[near[i]]
    return abs(prediction - targets[row]) <= tolerance[row]


@kernel
def _advance(row: int, found: Ints, kept: Mask) -> int:
    """Move the candidates that are still kept to the front, and count them."""
    count = 0
    for other in found:
        if other >= 0 and other != row and kept[other]:
            found[count] = other
            count += 1
    found[count:] = -1
    return count


@kernel
def _search(row: int, found: Ints, squares: Floats, live: Ints, kept: Mask) -> None:
    """Refill a row's candidates, in order, from its squared distances to `live`."""
    best = np.full(len(found), np.inf, np.float32)
    found[:] = -1
    for i in range(len(live)):
        if squares[i] < best[-1] and kept[live[i]] and live[i] != row:
            slot = len(found) - 1
            while slot and best[slot - 1] > squares[i]:
                best[slot], found[slot] = best[slot - 1], found[slot - 1]
                slot -= 1
            best[slot], found[slot] = squares[i], live[i]


@kernel
def _drop(
    points: Floats, targets: Floats, tolerance: Floats, found: Ints, order: Ints, kept: Mask, k: int
) -> None:
    """Drop each row in turn if as many of its associates are predicted without it as with it.

    A row's associates, dropped or not, have it among their k + 1 nearest kept rows. They form a
    linked list through `link`, whose entries are numbered associate x (k + 1) + a slot.
    """
    head, link = np.full(len(kept), -1), np.full(len(kept) * (k + 1), -1)
    for row in range(len(kept)):
        _advance(row, found[row], kept)
        for slot in range(k + 1):
            link[row * (k + 1) + slot], head[found[row, slot]] = head[found[row, slot]], row * (k + 1) + slot
    live = np.flatnonzero(kept)
    columns, squares, left = points[live].T.copy(), np.empty(len(live), np.float32), len(live)
    for row in order:
        gain, entry = 0, head[row]
        while entry >= 0:
            associate = entry // (k + 1)
            near = found[associate, : k + 1]
            slot = 0
            while near[slot] != row:
                slot += 1
            gain += int(_right(associate, near, slot, targets, tolerance))
            gain -= int(_right(associate, near, k, targets, tolerance))
            entry = link[entry]
        if gain < 0 or left <= k + 2:
            continue
        kept[row], left, entry = False, left - 1, head[row]
        if left < 0.8 * len(live):
            live = np.flatnonzero(kept)
            columns = points[live].T.copy()
        while entry >= 0:
            associate, following = entry // (k + 1), link[entry]
            if _advance(associate, found[associate], kept) <= k:
                # The first k are linked already, so the search must not swap them for tied ones.
                kept[found[associate, :k]] = False
                _squares(columns, points[associate], squares[: len(live)])
                _search(associate, found[associate, k:], squares, live, kept)
                kept[found[associate, :k]] = True
            newcomer = found[associate, k]
            link[entry], head[newcomer] = head[newcomer], entry
            entry = following
