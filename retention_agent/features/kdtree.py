"""A k-d tree for more than a few columns: tight boxes, and wide leaves that are scanned with SIMD."""

from typing import NamedTuple

import numpy as np

from retention_agent.features.kernels import kernel
from retention_agent.features.matrix import Floats, Ints

LEAF = 64
STRIDE = 8
"""The number of coordinates must be a multiple of this."""


class KdTree(NamedTuple):
    children: Ints
    """A node's first child, which its second follows; for a leaf, -1 - its number."""
    low: Floats
    high: Floats
    leaves: Floats
    """Leaves x coordinates x `LEAF`. Only the last is padded, with infinity."""
    order: Ints
    """The points' positions, leaf by leaf."""


@kernel
def build(points: Floats) -> tuple[Ints, Floats, Floats, Floats, Ints]:
    """The fields of a `Tree`. A node is cut near the mean of its widest coordinate, between leaves."""
    count, width = points.shape
    leaf_count = (count + LEAF - 1) // LEAF
    children, spans = np.empty(2 * leaf_count - 1, np.int64), np.empty((2 * leaf_count - 1, 2), np.int64)
    order, made = np.arange(count), 1
    spans[0, 0], spans[0, 1] = 0, count
    for node in range(len(children)):
        start, end = spans[node, 0], spans[node, 1]
        if end - start <= LEAF:
            children[node] = -1 - start // LEAF
            continue
        middle = start + _split(points, order[start:end])
        spans[made, 0], spans[made, 1], spans[made + 1, 0], spans[made + 1, 1] = start, middle, middle, end
        children[node], made = made, made + 2
    leaves = np.full((leaf_count, width, LEAF), np.inf, np.float32)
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
    widest, widest_spread, seen = 0, -1.0, (count + step - 1) // step
    for j in range(points.shape[1]):
        if squares[j] - sums[j] ** 2 / seen > widest_spread:
            widest, widest_spread = j, squares[j] - sums[j] ** 2 / seen
    values, below = np.empty(count, np.float32), 0
    for i in range(count):
        values[i] = points[rows[i], widest]
        below += values[i] < sums[widest] / seen
    # No side gets under an eighth, which bounds the depth.
    below = min(max(below, count // 8), count - count // 8)
    size = LEAF * min(max(1, (below + LEAF // 2) // LEAF), (count - 1) // LEAF)
    pivot = _select(values.copy(), size)
    ties = size
    for i in range(count):
        ties -= values[i] < pivot
    before, left, right = rows.copy(), 0, size
    for i in range(count):
        goes_left = (values[i] < pivot) | ((values[i] == pivot) & (ties > 0))
        ties -= values[i] == pivot
        rows[left if goes_left else right] = before[i]
        left, right = left + goes_left, right + 1 - goes_left
    return size


@kernel
def _select(values: Floats, rank: int) -> float:
    """Quickselect that overwrites `values`, with no branch on them."""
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
    """In float64, so that equal points stay equal. BLAS would leave threads spinning beside the search."""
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
def homes(tree: KdTree, queries: Floats) -> Ints:
    """A leaf near each query. Queries in that order find the leaves that they need in the cache."""
    children, low, high = tree.children, tree.low, tree.high
    found = np.empty(len(queries), np.int32)
    for row in range(len(queries)):
        child = children[0]
        while child >= 0:
            child = children[
                child + (_gap(low, high, child + 1, queries, row) < _gap(low, high, child, queries, row))
            ]
        found[row] = -1 - child
    return found


@kernel
def _gap(low: Floats, high: Floats, node: int, queries: Floats, row: int) -> np.float32:
    """The squared distance from a query to a node's box."""
    total = np.float32(0)
    for j in range(queries.shape[1]):
        under, over = low[node, j] - queries[row, j], queries[row, j] - high[node, j]
        gap = under if under > over else over
        gap = gap if gap > 0 else np.float32(0)
        total += gap * gap
    return total


@kernel
def search(tree: KdTree, queries: Floats, rows: Ints, haste: float, squares: Floats, found: Ints) -> int:
    """Fill in `rows` of `squares` and `found`, and return the number of points scanned.

    A box is skipped when its squared distance, times `haste`, is no less than the k-th best: 1 is exact.
    """
    children, low, high, leaves, order = tree
    last, scanned = squares.shape[1] - 1, 0
    stack, gaps, sums = np.empty(512, np.int64), np.empty(512, np.float32), np.empty(LEAF, np.float32)
    for row in rows:
        squares[row], found[row] = np.inf, 0
        stack[0], gaps[0], depth, bound = 0, 0, 1, np.float32(np.inf)
        while depth:
            depth -= 1
            if gaps[depth] * haste >= bound:
                continue
            child = children[stack[depth]]
            if child >= 0:
                first, second = _gap(low, high, child, queries, row), _gap(low, high, child + 1, queries, row)
                stack[depth], stack[depth + 1] = child + (first <= second), child + (first > second)
                gaps[depth], gaps[depth + 1] = max(first, second), min(first, second)
                depth += 2
                continue
            leaf, near = -1 - child, 1
            scanned += LEAF
            for slot in range(LEAF):
                sums[slot] = 0
            for block in range(queries.shape[1] // STRIDE):
                near = 0
                for slot in range(LEAF):
                    total = sums[slot]
                    for j in range(STRIDE):
                        step = leaves[leaf, block * STRIDE + j, slot] - queries[row, block * STRIDE + j]
                        total += step * step
                    sums[slot] = total
                    near |= total <= bound
                if not near:
                    break
            for slot in range(min(LEAF, len(order) - leaf * LEAF) if near else 0):
                if sums[slot] > bound:
                    continue
                # Of equally near points the earlier wins, as in a plain scan.
                point, square, rank = order[leaf * LEAF + slot], sums[slot], last + 1
                while rank and (square, point) < (squares[row, rank - 1], found[row, rank - 1]):
                    rank -= 1
                    if rank < last:
                        squares[row, rank + 1], found[row, rank + 1] = squares[row, rank], found[row, rank]
                if rank <= last:
                    squares[row, rank], found[row, rank] = square, point
                    bound = squares[row, last]
    return scanned
