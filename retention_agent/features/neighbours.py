"""Nearest-neighbour search, by a k-d tree or by brute force, whichever suits the data's shape."""

from contextlib import nullcontext
from threading import Lock
from typing import Any

import numpy as np

from retention_agent.features import kdtree
from retention_agent.features.kernels import parallel_map
from retention_agent.features.matrix import Floats, Ints, Mask, slices, subsample

_FEW_POINTS = 3000
_MANY_QUERIES = 15_000
_RECALL = 0.995
_MAX_SCANNED = 16_000
_SCAN_SPEEDUP = 2.5
"""How many times faster matrix products compare wide points than a tree's leaves do."""
_BLOCK_VALUES = 1_000_000
_index_lock = Lock()


class Neighbours:
    """Finds Euclidean neighbours among `points`. Results are (distances, positions), nearest first.

    Unless `exact`, a large search prunes as much as still finds 99.5% of a sample's true neighbours, and
    more if that leaves over 16,000 points to scan for each query. Pickling leaves the index out.
    """

    def __init__(self, points: Floats, exact: bool = False) -> None:
        self.points = _as_float32(points)
        self.exact = exact
        self._first_query: tuple[int, int] | None = None
        """The first query's `k` and size. The index is tuned to it, so all processes build the same."""
        self._index: _PlainTree | _BruteForce | _RotatedTree | None = None

    def __len__(self) -> int:
        return len(self.points)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_index": None}

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        """The `k` nearest points to each query, or all the points if there are fewer."""
        k = min(k, len(self))
        distances, indices = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int32)
        if not indices.size:
            return distances, indices
        with _index_lock if self._index is None else nullcontext():
            self._first_query = self._first_query or (k, len(queries))
            index = self._index = self._index or self._build_index(*self._first_query)
        for block in slices(len(queries), max(4096, _BLOCK_VALUES // self.points.shape[1])):
            distances[block], indices[block] = index.query(_as_float32(queries[block]), k)
        return distances, indices

    def own(self, k: int, rows: slice = slice(None)) -> tuple[Floats, Ints]:
        """The `k` nearest other points to each of the points in `rows`."""
        distances, indices = self.query(self.points[rows], k + 1)
        if not indices.size:
            return distances, indices
        is_self = indices == np.arange(*rows.indices(len(self)))[:, None]
        return drop_self(distances, is_self), drop_self(indices, is_self)

    def _build_index(self, k: int, queries: int) -> "_PlainTree | _BruteForce | _RotatedTree":
        count, width = self.points.shape
        if width <= 3:
            return _PlainTree(self.points)
        if count <= _FEW_POINTS and width <= 32:
            # Loading compiled code takes longer than a few queries do.
            few_queries = queries < _MANY_QUERIES or count <= 1
            return _PlainTree(self.points) if few_queries else _RotatedTree(self.points, k, exact=True)
        if count <= _FEW_POINTS or count < 10 * width:
            return _BruteForce(self.points)
        tree = _RotatedTree(self.points, k, self.exact)
        return _BruteForce(self.points) if width > 32 and tree.scanned * _SCAN_SPEEDUP > count else tree


def drop_self(neighbours: np.ndarray, is_self: Mask) -> np.ndarray:
    """Remove each point from its own row of neighbours, or else remove the row's last entry.

    Among exact copies a point need not come first, or be found at all.
    """
    keep = ~is_self
    keep[keep.all(axis=1), -1:] = False
    return neighbours[keep].reshape(len(neighbours), -1)


def _as_float32(points: Floats) -> Floats:
    """Contiguous float32 points, with one column of zeros if they have no coordinates."""
    return np.ascontiguousarray(points if points.shape[1] else np.zeros((len(points), 1)), np.float32)


class _PlainTree:
    """pykdtree's k-d tree, for few points or few coordinates."""

    def __init__(self, points: Floats) -> None:
        from pykdtree.kdtree import KDTree

        self.tree = KDTree(points)

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        distances, indices = self.tree.query(queries, k=k)
        return distances.reshape(-1, k), indices.reshape(-1, k)


class _BruteForce:
    """Compares each query with every point, through faiss."""

    def __init__(self, points: Floats) -> None:
        # faiss expands the square, which loses digits far from the origin.
        self.centre = np.median(points[subsample(len(points), 1000)], axis=0)
        self.points = points - self.centre

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        import faiss

        squares, indices = faiss.knn(queries - self.centre, self.points, k)
        return np.sqrt(np.maximum(squares, 0)), indices


class _RotatedTree:
    """A k-d tree over the principal axes, along which bounding boxes fit real data far more tightly.

    Unless `exact`, the prune factor is raised for as long as a sample of the points keeps its recall.
    """

    def __init__(self, points: Floats, k: int, exact: bool) -> None:
        sample = points[subsample(len(points), 5000)].astype(float)
        self.centre = np.median(sample[::10], axis=0)
        axes = np.linalg.eigh(np.cov(sample, rowvar=False))[1][:, ::-1]
        self.axes = np.ascontiguousarray(np.pad(axes, ((0, 0), (0, -len(axes) % kdtree.STRIDE))))
        self.tree = kdtree.KdTree(*kdtree.build(self._rotate(points)))
        self.prune_factor = 1.0
        probes = self._rotate(points[subsample(len(points), 256, seed=1)])
        # A probe's nearest point is itself, which says nothing about recall.
        exact_distances, _, self.scanned = self._search(probes, min(k + 1, len(points)), self.prune_factor)
        while not exact and self.prune_factor < (1000 if self.scanned > _MAX_SCANNED else 3):
            squares, _, scanned = self._search(probes, exact_distances.shape[1], self.prune_factor * 1.5)
            within_budget = self.scanned <= _MAX_SCANNED or len(points) <= _SCAN_SPEEDUP * _MAX_SCANNED
            if within_budget and (squares[:, 1:] <= exact_distances[:, -1:]).mean() < _RECALL:
                break
            self.prune_factor, self.scanned = self.prune_factor * 1.5, scanned

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        squares, indices, _ = self._search(self._rotate(queries), k, self.prune_factor)
        return np.sqrt(squares), indices

    def _rotate(self, points: Floats) -> Floats:
        return kdtree.rotate(points, self.centre, self.axes)

    def _search(self, queries: Floats, k: int, prune_factor: float) -> tuple[Floats, Ints, float]:
        """Return the squared distances, the positions, and the mean number of points scanned."""
        squares, indices = (np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int32))
        rows = np.argsort(kdtree.nearest_leaves(self.tree, queries))
        parts = np.array_split(rows, 1 + len(rows) // 2048)
        scanned = parallel_map(
            lambda part: kdtree.search(self.tree, queries, part, prune_factor, squares, indices), parts
        )
        return squares, indices, sum(scanned) / len(queries)
