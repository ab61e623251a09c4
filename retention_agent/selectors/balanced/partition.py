"""Draws a balanced sample by dealing rows into groups with equal sums, and picking one group at random.

Whatever the dealing does, each row is in the picked group with the same chance.
"""

from typing import NamedTuple

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Ints

_MAX_GROUPS, _LANES = 10, 5
_MIN_BALANCED_ROWS = 10
_NEGLIGIBLE = 0.01
"""Most classes are out of the question for most rows, and such small residuals are not worth their time."""


class Terms(NamedTuple):
    """What each row adds to the sums that are balanced: a scaled value of `outputs` in each of its cells,
    and the product of each of its `inputs` with each of the last outputs."""

    outputs: Floats
    """Of shape (rows, outputs)."""
    cells: Ints
    """Of shape (rows, partitions): the row's cell in each partition, such as its leaf in a tree."""
    cell_starts: Ints
    cell_outputs: Ints
    """For each partition, the position of its first sum in `cell_scales`, and the output that it sums."""
    cell_scales: Floats
    input_starts: Ints
    input_columns: Ints
    input_values: Floats
    """The inputs, as a matrix in compressed sparse rows."""
    input_scales: Floats
    """Of shape (inputs, the last outputs)."""


def draw_balanced(terms: Terms, order: Ints, share: float, passes: int, rng: np.random.Generator) -> Ints:
    """A `share` of the rows in `order`, spread evenly along it, whose sums are close to that share of all."""
    if min(share, 1 - share) * len(order) < _MIN_BALANCED_ROWS:
        return order[np.diff(np.floor(np.arange(len(order) + 1) * share + rng.random())) > 0]
    if share > 0.5:
        return order[~np.isin(order, draw_balanced(terms, order, 1 - share, passes, rng))]
    count = min(int(1 / share + 1e-9), _MAX_GROUPS)
    blocks = -(-len(order) // count)
    groups = rng.permuted(np.tile(np.arange(count), (blocks, 1)), axis=1)
    _deal(terms, order, groups, rng.permutation(blocks), passes if count > 2 else 2)
    picked = order[groups.ravel()[: len(order)] == rng.integers(count)]
    return draw_balanced(terms, picked, min(1.0, share * count), 2, rng)


@kernel
def _deal(terms: Terms, order: Ints, groups: Ints, visits: Ints, passes: int) -> None:
    """Permutes each block's `groups`, one for each row, to lower the groups' squared sums."""
    count = groups.shape[1]
    width = -(-count // _LANES) * _LANES
    sums = np.zeros((len(terms.cell_scales) + terms.input_scales.size, width), np.float32)
    flat, (one, two, three, four) = sums.ravel(), (np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4))
    longest = terms.cells.shape[1] + np.diff(terms.input_starts).max() * terms.input_scales.shape[1]
    slots, values = np.empty((count, longest), np.uint32), np.empty((count, longest), np.float32)
    sizes, costs = np.zeros(count, np.int64), np.zeros((count, width), np.float32)
    for visit in range(passes * len(visits)):
        block = visits[visit % len(visits)]
        group, first = groups[block], block * count
        for i in range(count):
            sizes[i] = (
                _row_terms(terms, order[first + i], slots[i], values[i]) if first + i < len(order) else 0
            )
            for j in range(sizes[i] if visit >= len(visits) else 0):
                sums[slots[i, j], group[i]] -= values[i, j]
        for i in range(count):
            for k in range(0, count, _LANES):
                # Five scalars stay in registers, and their sums are neighbours in memory.
                a = b = c = d = e = np.float32(0)
                for j in range(sizes[i]):
                    value, at = values[i, j], np.uint64(slots[i, j] * width + k)
                    a, b, c = a + value * flat[at], b + value * flat[at + one], c + value * flat[at + two]
                    d, e = d + value * flat[at + three], e + value * flat[at + four]
                costs[i, k], costs[i, k + 1], costs[i, k + 2], costs[i, k + 3], costs[i, k + 4] = (
                    a,
                    b,
                    c,
                    d,
                    e,
                )
        for _ in range(3):
            for i in range(count):
                for k in range(i):
                    if costs[i, group[k]] + costs[k, group[i]] < costs[i, group[i]] + costs[k, group[k]]:
                        group[i], group[k] = group[k], group[i]
        for i in range(count):
            for j in range(sizes[i]):
                sums[slots[i, j], group[i]] += values[i, j]


@kernel
def _row_terms(terms: Terms, row: int, slots: Ints, values: Floats) -> int:
    """Writes which sums a row adds to, and how much. Returns their number."""
    size, outputs = 0, terms.outputs[row]
    for j in range(terms.cells.shape[1]):
        output = outputs[terms.cell_outputs[j]]
        if abs(output) > _NEGLIGIBLE:
            slots[size] = terms.cell_starts[j] + terms.cells[row, j]
            values[size] = output * terms.cell_scales[slots[size]]
            size += 1
    width = terms.input_scales.shape[1]
    for k in range(width):
        output = outputs[len(outputs) - width + k]
        for at in range(
            terms.input_starts[row], terms.input_starts[row + 1] if abs(output) > _NEGLIGIBLE else 0
        ):
            column = terms.input_columns[at]
            slots[size] = len(terms.cell_scales) + column * width + k
            values[size] = output * terms.input_values[at] * terms.input_scales[column, k]
            size += 1
    return size
