"""The one nearest-neighbour search. It picks a k-d tree or a full scan by the data's shape."""

from contextlib import nullcontext
from threading import Lock
from typing import Any

import numpy as np

from retention_agent.features import kdtree
from retention_agent.features.kernels import parallel_ranges
from retention_agent.features.matrix import Floats, Ints, subsample

_SMALL = 3000
_MANY_QUERIES = 15_000
_RECALL = 0.995
_MAX_SCANNED = 16_000
_SCAN_SPEEDUP = 2.5
"""How many times faster matrix products compare wide points than a tree's leaves do."""
_BLOCK_VALUES = 1_000_000
_choosing = Lock()


class Neighbours:
    """Euclidean neighbours among `points`, nearest first, as (distances, positions).

    Unless `exact`, a large search skips as much as still finds 99.5% of a sample's true neighbours,
    and more if that leaves over 16,000 points to scan for each query. Pickling leaves the tree out.
    """

    def __init__(self, points: Floats, exact: bool = False) -> None:
        self.points = _prepared(points)
        self.exact = exact
        self._purpose: tuple[int, int] | None = None
        """The first query's `k` and size. The search is made for it, in every process alike."""
        self._search: _Narrow | _Scan | _Rotated | None = None

    def __len__(self) -> int:
        return len(self.points)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_search": None}

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        """The neighbours of other points. There are fewer than `k` columns if there are fewer points."""
        k = min(k, len(self))
        distances, found = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int32)
        if not found.size:
            return distances, found
        with _choosing if self._search is None else nullcontext():
            self._purpose = self._purpose or (k, len(queries))
            search = self._search = self._search or self._choose(*self._purpose)
        step = max(4096, _BLOCK_VALUES // self.points.shape[1])
        for start in range(0, len(queries), step):
            block = slice(start, start + step)
            distances[block], found[block] = search.query(_prepared(queries[block]), k)
        return distances, found

    def own(self, k: int, rows: slice = slice(None)) -> tuple[Floats, Ints]:
        """Each point's neighbours among the others."""
        distances, found = self.query(self.points[rows], k + 1)
        if not found.size:
            return distances, found
        # Among exact copies a point need not come first, or be found at all.
        own = found == np.arange(*rows.indices(len(self)))[:, None]
        own[~own.any(axis=1), -1] = True
        shape = len(found), found.shape[1] - 1
        return distances[~own].reshape(shape), found[~own].reshape(shape)

    def _choose(self, k: int, queries: int) -> "_Narrow | _Scan | _Rotated":
        count, width = self.points.shape
        if width <= 3:
            return _Narrow(self.points)
        if count <= _SMALL and width <= 32:
            # Loading compiled code takes longer than a few queries do.
            return (
                _Rotated(self.points, k, True)
                if queries >= _MANY_QUERIES and count > 1
                else _Narrow(self.points)
            )
        if count <= _SMALL or count < 10 * width:
            return _Scan(self.points)
        tree = _Rotated(self.points, k, self.exact)
        return _Scan(self.points) if width > 32 and tree.scanned * _SCAN_SPEEDUP > count else tree


def _prepared(points: Floats) -> Floats:
    return np.ascontiguousarray(points if points.shape[1] else np.zeros((len(points), 1)), np.float32)


class _Narrow:
    def __init__(self, points: Floats) -> None:
        from pykdtree.kdtree import KDTree

        self.tree = KDTree(points)

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        distances, found = self.tree.query(queries, k=k)
        return distances.reshape(-1, k), found.reshape(-1, k)


class _Scan:
    def __init__(self, points: Floats) -> None:
        # faiss expands the square, which loses digits far from the origin.
        self.centre = np.median(points[subsample(len(points), 1000)], axis=0)
        self.points = points - self.centre

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        import faiss

        squares, found = faiss.knn(queries - self.centre, self.points, k)
        return np.sqrt(np.maximum(squares, 0)), found


class _Rotated:
    """A tree over the principal axes, along which boxes fit real data far more tightly."""

    def __init__(self, points: Floats, k: int, exact: bool) -> None:
        sample = points[subsample(len(points), 5000)].astype(float)
        self.centre = np.median(sample[::10], axis=0)
        axes = np.linalg.eigh(np.cov(sample, rowvar=False))[1][:, ::-1]
        self.axes = np.ascontiguousarray(np.pad(axes, ((0, 0), (0, -len(axes) % kdtree.STRIDE))))
        self.tree = kdtree.KdTree(*kdtree.build(self._rotate(points)))
        self.haste = 1.0
        probes = self._rotate(points[subsample(len(points), 256, seed=1)])
        # A probe's nearest point is itself, which says nothing about recall.
        truth, _, self.scanned = self._search(probes, min(k + 1, len(points)), self.haste)
        while not exact and self.haste < (1000 if self.scanned > _MAX_SCANNED else 3):
            squares, _, scanned = self._search(probes, truth.shape[1], self.haste * 1.5)
            affordable = self.scanned <= _MAX_SCANNED or len(points) <= _SCAN_SPEEDUP * _MAX_SCANNED
            if affordable and (squares[:, 1:] <= truth[:, -1:]).mean() < _RECALL:
                break
            self.haste, self.scanned = self.haste * 1.5, scanned

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        squares, found, _ = self._search(self._rotate(queries), k, self.haste)
        return np.sqrt(squares), found

    def _rotate(self, points: Floats) -> Floats:
        return kdtree.rotate(points, self.centre, self.axes)

    def _search(self, queries: Floats, k: int, haste: float) -> tuple[Floats, Ints, float]:
        """Squared distances, positions, and the mean number of points scanned."""
        squares, found = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int32)
        rows = np.argsort(kdtree.homes(self.tree, queries))
        parts = np.array_split(rows, 1 + len(rows) // 2048)
        scanned = parallel_ranges(
            lambda part: kdtree.search(self.tree, queries, part, haste, squares, found), parts
        )
        return squares, found, sum(scanned) / len(queries)
