"""The third decremental reduction procedure (Wilson and Martinez 2000)."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.helpers.condensing import Condenser, CondensingBlock
from retention_agent.selectors.helpers.neighbour_votes import ReferenceSet

_SPARE_NEIGHBOURS = 16


class Drop3(Condenser):
    """Forgets wrong labels, then each row that its neighbours are predicted as well without (DROP3;
    Wilson and Martinez 2000).

    Rows far from any other class are tried first, so those at the borders tend to stay.
    """

    selector: Literal["drop3"] = "drop3"
    k: Annotated[int, Field(ge=1, le=100)] = 3
    """The number of neighbours that vote."""

    def _condense(self, block: CondensingBlock, label_sample: Labels) -> Mask:
        neighbours = Neighbours(block.points)
        neighbourhood = ReferenceSet(neighbours, block.labels, self.k).leave_one_out()
        if block.labels.regression:
            noise = np.abs(block.targets - neighbourhood.neighbour_labels.mean(axis=1)) > 3 * block.tolerance
        else:
            # The paper asks only k neighbours, and so loses good border rows where classes overlap.
            wider = ReferenceSet(neighbours, block.labels, 2 * self.k + 1).leave_one_out()
            noise = neighbourhood.outvoted() & wider.outvoted()
        kept = ~noise | block.staying
        if kept.sum() <= self.k + 1:
            return np.ones(len(kept), bool)
        remaining = np.flatnonzero(kept)
        points, targets, tolerance = block.points, block.targets, block.tolerance
        candidates = remaining[Neighbours(points[remaining]).query(points, self.k + _SPARE_NEIGHBOURS)[1]]
        columns = np.ascontiguousarray(points[remaining].T)
        enemy_distances = _nearest_enemy_distances(columns, targets[remaining], tolerance[remaining])
        order = remaining[np.argsort(-enemy_distances, kind="stable")]
        _drop_rows(points, targets, tolerance, candidates, order[~block.staying[order]], kept, self.k)
        return kept


@kernel
def _squared_distances(columns: Floats, point: Floats, out: Floats) -> None:
    out[:] = 0
    for j in range(len(point)):
        column, centre = columns[j], point[j]
        for other in range(len(out)):
            out[other] += (column[other] - centre) * (column[other] - centre)


@kernel
def _nearest_enemy_distances(columns: Floats, targets: Floats, tolerance: Floats) -> Floats:
    """The squared distance from each row to the nearest that would predict it wrongly."""
    nearest = np.full(len(targets), np.inf, np.float32)
    squares = np.empty(len(targets), np.float32)
    for row in range(len(targets)):
        _squared_distances(columns, columns[:, row].copy(), squares)
        minimum = nearest[row]
        for other in range(len(targets)):
            if squares[other] < minimum and abs(targets[other] - targets[row]) > tolerance[row]:
                minimum = squares[other]
        nearest[row] = minimum
    return nearest


@kernel
def _predicts_correctly(row: int, neighbours: Ints, skip: int, targets: Floats, tolerance: Floats) -> bool:
    """Whether `neighbours`, without the one at `skip`, predict the row's target.

    A tied vote counts as wrong, because a model may break it either way.
    """
    best, prediction = 0, 0.0
    for i in range(len(neighbours)):
        if i == skip:
            continue
        if tolerance[row] > 0:
            prediction += targets[neighbours[i]] / (len(neighbours) - 1)
            continue
        votes = 0
        for j in range(len(neighbours)):
            votes += j != skip and targets[neighbours[j]] == targets[neighbours[i]]
        if votes > best or (votes == best and targets[neighbours[i]] != targets[row]):
            best, prediction = votes, targets[neighbours[i]]
    return abs(prediction - targets[row]) <= tolerance[row]


@kernel
def _compact_candidates(row: int, candidates: Ints, kept: Mask) -> int:
    """Move the candidates that are still kept to the front, and count them."""
    count = 0
    for other in candidates:
        if other >= 0 and other != row and kept[other]:
            candidates[count] = other
            count += 1
    candidates[count:] = -1
    return count


@kernel
def _refill_candidates(row: int, candidates: Ints, squares: Floats, remaining: Ints, kept: Mask) -> None:
    """Refill a row's candidates, in order, from its squared distances to `live`."""
    best = np.full(len(candidates), np.inf, np.float32)
    candidates[:] = -1
    for i in range(len(remaining)):
        if squares[i] < best[-1] and kept[remaining[i]] and remaining[i] != row:
            slot = len(candidates) - 1
            while slot and best[slot - 1] > squares[i]:
                best[slot], candidates[slot] = best[slot - 1], candidates[slot - 1]
                slot -= 1
            best[slot], candidates[slot] = squares[i], remaining[i]


@kernel
def _drop_rows(
    points: Floats, targets: Floats, tolerance: Floats, candidates: Ints, order: Ints, kept: Mask, k: int
) -> None:
    """Drop each row in turn if as many of its associates are predicted without it as with it.

    A row's associates, dropped or not, have it among their k + 1 nearest kept rows. They form a
    linked list through `link`, whose entries are numbered associate x (k + 1) + a slot.
    """
    head, link = np.full(len(kept), -1), np.full(len(kept) * (k + 1), -1)
    for row in range(len(kept)):
        _compact_candidates(row, candidates[row], kept)
        for slot in range(k + 1):
            entry, neighbour = row * (k + 1) + slot, candidates[row, slot]
            link[entry], head[neighbour] = head[neighbour], entry
    remaining = np.flatnonzero(kept)
    kept_count = len(remaining)
    columns, squares = points[remaining].T.copy(), np.empty(kept_count, np.float32)
    for row in order:
        gain, entry = 0, head[row]
        while entry >= 0:
            associate = entry // (k + 1)
            neighbours = candidates[associate, : k + 1]
            slot = 0
            while neighbours[slot] != row:
                slot += 1
            gain += int(_predicts_correctly(associate, neighbours, slot, targets, tolerance))
            gain -= int(_predicts_correctly(associate, neighbours, k, targets, tolerance))
            entry = link[entry]
        if gain < 0 or kept_count <= k + 2:
            continue
        kept[row], kept_count, entry = False, kept_count - 1, head[row]
        if kept_count < 0.8 * len(remaining):
            remaining = np.flatnonzero(kept)
            columns = points[remaining].T.copy()
        while entry >= 0:
            associate, next_entry = entry // (k + 1), link[entry]
            if _compact_candidates(associate, candidates[associate], kept) <= k:
                # The first k are linked already, so the search must not swap them for tied ones.
                kept[candidates[associate, :k]] = False
                _squared_distances(columns, points[associate], squares[: len(remaining)])
                _refill_candidates(associate, candidates[associate, k:], squares, remaining, kept)
                kept[candidates[associate, :k]] = True
            new_neighbour = candidates[associate, k]
            link[entry], head[new_neighbour] = head[new_neighbour], entry
            entry = next_entry
