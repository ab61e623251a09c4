"""The one nearest-neighbour search: a k-d tree for narrow data, faiss for wide data."""

from typing import Any

import numpy as np

from retention_agent.features.matrix import Floats, Ints, subsample

_TREE_WIDTH = 16
_FLAT_ROWS = 10_000
_RECALL = 0.99
_PROBE_ROWS = 500
_QUERY_ROWS = 65_536


class Neighbours:
    """Euclidean neighbours among `points`, nearest first, as (distances, positions).

    Unless `exact`, large wide data is searched in the nearest clusters only: as many of them as
    it takes to find 99% of the true neighbours of a sample. Pickling keeps only the points.
    """

    def __init__(self, points: Floats, exact: bool = False) -> None:
        self.points = _prepared(points)
        self.exact = exact
        self._search: _Tree | _Faiss | None = None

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
        if self._search is None:
            narrow = self.points.shape[1] <= _TREE_WIDTH
            self._search = _Tree(self.points) if narrow else _Faiss(self.points, self.exact)
        for start in range(0, len(queries), _QUERY_ROWS):
            block = slice(start, start + _QUERY_ROWS)
            distances[block], found[block] = self._search.query(_prepared(queries[block]), k)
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


def _prepared(points: Floats) -> Floats:
    return np.ascontiguousarray(points if points.shape[1] else np.zeros((len(points), 1)), np.float32)


class _Tree:
    def __init__(self, points: Floats) -> None:
        from pykdtree.kdtree import KDTree

        self.tree = KDTree(points, leafsize=32)

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        distances, found = self.tree.query(queries, k=k)
        return distances.reshape(-1, k), found.reshape(-1, k)


class _Faiss:
    def __init__(self, points: Floats, exact: bool) -> None:
        import faiss

        # faiss expands the square, which loses digits far from the origin.
        self.centre = points.mean(axis=0, dtype=np.float64).astype(np.float32)
        points = points - self.centre
        count, width = points.shape
        self.probes: dict[int, int] = {}
        self.clustered = not exact and count > _FLAT_ROWS
        self.index = faiss.IndexFlatL2(width)
        if self.clustered:
            self.index = faiss.index_factory(width, f"IVF{int(np.sqrt(count))},Flat")
            self.index.cp.niter, self.index.cp.max_points_per_centroid = 5, 40
            self.index.train(points)
            self.sample = points[subsample(count, _PROBE_ROWS)]
        self.index.add(points)

    def query(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        queries = queries - self.centre
        if self.clustered:
            self.index.nprobe = self.probes.get(k) or self.probes.setdefault(k, self._enough_probes(k))
        squares, found = self.index.search(queries, k)
        short = found[:, -1] < 0
        if short.any():
            self.index.nprobe = self.index.nlist
            squares[short], found[short] = self.index.search(queries[short], k)
        return np.sqrt(np.maximum(squares, 0)), found

    def _enough_probes(self, k: int) -> int:
        self.index.nprobe = self.index.nlist
        farthest = self.index.search(self.sample, k + 1)[0][:, -1:]
        self.index.nprobe = 1
        while (self.index.search(self.sample, k + 1)[0][:, 1:] <= farthest).mean() < _RECALL:
            self.index.nprobe += max(1, self.index.nprobe // 2)
        return int(self.index.nprobe)
