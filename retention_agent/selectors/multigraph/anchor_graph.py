"""AnchorGraph label inference (Liu et al. 2010): rows learn their labels through a few anchors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels
from retention_agent.features.neighbours import Neighbours

_SMOOTHNESS = 0.02
_RIDGE = 1e-6
"""Keeps the system solvable where a part of the graph has no labelled row."""


@dataclass(frozen=True)
class AnchorGraph:
    coordinates: Ints
    anchors: Neighbours
    ties: int
    answers: Floats
    """For each anchor, its weight for each class; in regression one column, its value."""
    centre: float | None = None
    """In regression, the mean label, from which the values are counted."""

    @classmethod
    def fit(
        cls, points: Floats, y: Labels, coordinates: Ints, anchors: int, ties: int, seed: int
    ) -> tuple[AnchorGraph, Floats]:
        """The graph, and its answer for each row, inferred without that row's own label."""
        from scipy.sparse import csr_array

        centres = _centres(points[:, coordinates], anchors, seed)
        graph = cls(coordinates, Neighbours(centres), ties, np.zeros((0, 0)))
        near, strength = graph._tie(points)
        starts = np.arange(len(near) + 1) * near.shape[1]
        z = csr_array((strength.ravel(), near.ravel(), starts), shape=(len(near), len(centres)))
        known = np.flatnonzero(y.known)
        centre = float(y.values[known].mean()) if y.regression else None
        given = (
            y.values[known, None] - centre
            if y.regression
            else 1.0 * (y.values[known, None] == np.arange(y.classes))
        )
        shared = z.T @ z
        laplacian = shared - shared @ shared.multiply(1 / np.maximum(z.sum(axis=0), 1e-12)[:, None])
        system = (z[known].T @ z[known] + _SMOOTHNESS * laplacian).toarray()
        inverse = np.linalg.inv(system + _RIDGE * np.eye(len(centres)))
        answers = inverse @ (z[known].T @ given)
        inferred = z @ answers
        # The fit is linear in the labels, so leaving one out has a closed form.
        own, pull = near[known], strength[known]
        leverage = np.einsum("ia,iab,ib->i", pull, inverse[own[:, :, None], own[:, None, :]], pull)[:, None]
        inferred[known] = (inferred[known] - leverage * given) / np.maximum(1 - leverage, 1e-9)
        # Smoothing favours large classes. Dividing by the root of each class's mass evens that out.
        evened = 1.0 if y.regression else np.maximum(np.maximum(z @ answers, 0).sum(axis=0), 1e-9) ** -0.5
        graph = replace(graph, answers=answers * evened, centre=centre)
        return graph, graph._ballots(inferred * evened)

    def infer(self, points: Floats) -> Floats:
        near, strength = self._tie(points)
        return self._ballots(np.einsum("ia,iac->ic", strength, self.answers[near]))

    def _ballots(self, inferred: Floats) -> Floats:
        return inferred.argmax(axis=1) if self.centre is None else inferred[:, 0] + self.centre

    def _tie(self, points: Floats) -> tuple[Ints, Floats]:
        distances, near = self.anchors.query(points[:, self.coordinates], self.ties + 1)
        squares = distances.astype(np.float64) ** 2
        # In wide data all anchors are nearly equally far, so the kernel's width is each row's own.
        excess = squares - squares[:, :1]
        strength = np.exp(-2 * excess[:, : self.ties] / np.maximum(excess[:, -1:], 1e-30))
        return near[:, : self.ties], strength / strength.sum(axis=1, keepdims=True)


def _centres(points: Floats, count: int, seed: int) -> Floats:
    import faiss

    middle = points.mean(axis=0)
    means = faiss.Kmeans(
        points.shape[1],
        min(count, len(points)),
        niter=5,
        seed=seed,
        min_points_per_centroid=1,
        max_points_per_centroid=20,
    )
    means.train(np.ascontiguousarray(points - middle))
    return means.centroids + middle
