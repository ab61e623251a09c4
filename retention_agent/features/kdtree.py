"""A k-d tree for more than a few columns, with tight bounding boxes and wide leaves scanned with SIMD.

Measured gain: `enn` is 11 times as fast as with a library's search.
"""

from typing import NamedTuple

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Ints

LEAF_SIZE = 64
STRIDE = 8
"""The number of coordinates must be a multiple of this."""


class KdTree(NamedTuple):
    children: Ints
    """For each node, its first child, which the second follows; for a leaf, -1 - the leaf's number."""
    low: Floats
    """With `high`, the corners of each node's bounding box."""
    high: Floats
    leaves: Floats
    """The points, as leaves x coordinates x `LEAF_SIZE`. The last leaf is padded with infinity."""
    order: Ints
    """The points' positions, leaf by leaf."""


@kernel
def build(points: Floats) -> tuple[Ints, Floats, Floats, Floats, Ints]:
    """Return the fields of a `KdTree`.

    A node is split near the mean of its widest coordinate, at a multiple of `LEAF_SIZE` points.
    """
    count, width = points.shape
    leaf_count = (count + LEAF_SIZE - 1) // LEAF_SIZE
    children, spans = np.empty(2 * leaf_count - 1, np.int64), np.empty((2 * leaf_count - 1, 2), np.int64)
    order, node_count = np.arange(count), 1
    spans[0, 0], spans[0, 1] = 0, count
    for node in range(len(children)):
        start, end = spans[node, 0], spans[node, 1]
        if end - start <= LEAF_SIZE:
            children[node] = -1 - start // LEAF_SIZE
            continue
        middle = start + _split(points, order[start:end])
        spans[node_count, 0], spans[node_count, 1] = start, middle
        spans[node_count + 1, 0], spans[node_count + 1, 1] = middle, end
        children[node], node_count = node_count, node_count + 2
    leaves = np.full((leaf_count, width, LEAF_SIZE), np.inf, np.float32)
    low = np.full((len(children), width), np.inf, np.float32)
    high = np.full((len(children), width), -np.inf, np.float32)
    for node in range(len(children) - 1, -1, -1):
        child = children[node]
        if child >= 0:
            for j in range(width):
                low[node, j] = min(low[child, j], low[child + 1, j])
                high[node, j] = max(high[child, j], high[child + 1, j])
            continue
        for slot in range(spans[node, 1] - spans[node, 0]):
            for j in range(width):
                value = leaves[-1 - child, j, slot] = points[order[spans[node, 0] + slot], j]
                low[node, j], high[node, j] = min(low[node, j], value), max(high[node, j], value)
    return children, low, high, leaves, order


@kernel
def _split(points: Floats, rows: Ints) -> int:
    """Partition `rows` in place, keeping their order on each side, and return the size of the first."""
    count, step = len(rows), 1 + len(rows) // 128
    sums, squares = np.zeros(points.shape[1]), np.zeros(points.shape[1])
    for i in range(0, count, step):
        for j in range(points.shape[1]):
            sums[j] += points[rows[i], j]
            squares[j] += float(points[rows[i], j]) ** 2
    widest, widest_spread, sample_size = 0, -1.0, (count + step - 1) // step
    for j in range(points.shape[1]):
        if squares[j] - sums[j] ** 2 / sample_size > widest_spread:
            widest, widest_spread = j, squares[j] - sums[j] ** 2 / sample_size
    values, below = np.empty(count, np.float32), 0
    for i in range(count):
        values[i] = points[rows[i], widest]
        below += values[i] < sums[widest] / sample_size
    # No side gets under an eighth, which bounds the depth.
    below = min(max(below, count // 8), count - count // 8)
    size = LEAF_SIZE * min(max(1, (below + LEAF_SIZE // 2) // LEAF_SIZE), (count - 1) // LEAF_SIZE)
    pivot = _quickselect(values.copy(), size)
    ties = size
    for i in range(count):
        ties -= values[i] < pivot
    original, left, right = rows.copy(), 0, size
    for i in range(count):
        goes_left = (values[i] < pivot) | ((values[i] == pivot) & (ties > 0))
        ties -= values[i] == pivot
        rows[left if goes_left else right] = original[i]
        left, right = left + goes_left, right + 1 - goes_left
    return size


@kernel
def _quickselect(values: Floats, rank: int) -> float:
    """The value of the given rank. It overwrites `values`, and its inner loops have no branches."""
    count = len(values)
    while True:
        pivot, below, above, kept = values[(count * 40503 >> 16)], 0, 0, 0
        for i in range(count):
            below += values[i] < pivot
            above += values[i] > pivot
        if below <= rank < count - above:
            return pivot
        sign = np.float32(1 if rank < below else -1)
        for i in range(count):
            values[kept] = value = values[i]
            kept += sign * value < sign * pivot
        rank, count = rank if rank < below else rank - (count - above), kept


@kernel
def rotate(points: Floats, centre: Floats, axes: Floats) -> Floats:
    """Centre the points and project them on `axes`.

    It sums in float64, so that equal points stay equal. BLAS would leave threads spinning beside the
    search.
    """
    out, sums = np.empty((len(points), axes.shape[1]), np.float32), np.empty(axes.shape[1])
    for row in range(len(points)):
        sums[:] = 0
        for i in range(len(centre)):
            step = points[row, i] - centre[i]
            for j in range(len(sums)):
                sums[j] += step * axes[i, j]
        for j in range(len(sums)):
            out[row, j] = sums[j]
    return out


@kernel
def nearest_leaves(tree: KdTree, queries: Floats) -> Ints:
    """A leaf near each query. Queries sorted by it find the leaves that they need in the CPU's cache."""
    children, low, high = tree.children, tree.low, tree.high
    found = np.empty(len(queries), np.int32)
    for row in range(len(queries)):
        child = children[0]
        while child >= 0:
            first = _box_distance(low, high, child, queries, row)
            second = _box_distance(low, high, child + 1, queries, row)
            child = children[child + (second < first)]
        found[row] = -1 - child
    return found


@kernel
def _box_distance(low: Floats, high: Floats, node: int, queries: Floats, row: int) -> np.float32:
    """The squared distance from a query to a node's box."""
    total = np.float32(0)
    for j in range(queries.shape[1]):
        under, over = low[node, j] - queries[row, j], queries[row, j] - high[node, j]
        gap = under if under > over else over
        gap = gap if gap > 0 else np.float32(0)
        total += gap * gap
    return total


@kernel
def search(
    tree: KdTree, queries: Floats, rows: Ints, prune_factor: float, squares: Floats, found: Ints
) -> int:
    """Fill in the neighbours of `rows` in `squares` and `found`, and return the number of points scanned.

    A box is skipped when its squared distance, times `prune_factor`, is no less than the k-th best. A
    factor of 1 gives the exact answer.
    """
    children, low, high, leaves, order = tree
    last, scanned = squares.shape[1] - 1, 0
    stack, distances = np.empty(512, np.int64), np.empty(512, np.float32)
    sums = np.empty(LEAF_SIZE, np.float32)
    for row in rows:
        squares[row], found[row] = np.inf, 0
        stack[0], distances[0], depth, bound = 0, 0, 1, np.float32(np.inf)
        while depth:
            depth -= 1
            if distances[depth] * prune_factor >= bound:
                continue
            child = children[stack[depth]]
            if child >= 0:
                first = _box_distance(low, high, child, queries, row)
                second = _box_distance(low, high, child + 1, queries, row)
                stack[depth], stack[depth + 1] = child + (first <= second), child + (first > second)
                distances[depth], distances[depth + 1] = max(first, second), min(first, second)
                depth += 2
                continue
            leaf, any_within = -1 - child, 1
            scanned += LEAF_SIZE
            for slot in range(LEAF_SIZE):
                sums[slot] = 0
            for block in range(queries.shape[1] // STRIDE):
                any_within = 0
                for slot in range(LEAF_SIZE):
                    total = sums[slot]
                    for j in range(STRIDE):
                        step = leaves[leaf, block * STRIDE + j, slot] - queries[row, block * STRIDE + j]
                        total += step * step
                    sums[slot] = total
                    any_within |= total <= bound
                if not any_within:
                    break
            for slot in range(min(LEAF_SIZE, len(order) - leaf * LEAF_SIZE) if any_within else 0):
                if sums[slot] > bound:
                    continue
                # Of equally near points the earlier wins, as in a plain scan.
                point, square, rank = order[leaf * LEAF_SIZE + slot], sums[slot], last + 1
                while rank and (square, point) < (squares[row, rank - 1], found[row, rank - 1]):
                    rank -= 1
                    if rank < last:
                        squares[row, rank + 1], found[row, rank + 1] = squares[row, rank], found[row, rank]
                if rank <= last:
                    squares[row, rank], found[row, rank] = square, point
                    bound = squares[row, last]
    return scanned
