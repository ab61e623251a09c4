"""Semi-supervised label inference through a few anchor points (AnchorGraph; Liu et al. 2010)."""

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
    """Predicts a row's label from its `k` nearest anchors, within some of the coordinates."""

    coordinates: Ints
    anchors: Neighbours
    k: int
    anchor_labels: Floats
    """For each anchor, its weight for each class; in regression one column, its value."""
    centre: float | None = None
    """In regression, the mean label, from which the values are counted."""

    @classmethod
    def fit(
        cls, points: Floats, y: Labels, coordinates: Ints, anchors: int, k: int, seed: int
    ) -> tuple[AnchorGraph, Floats]:
        """Return the graph, and its prediction for each row, made without that row's own label."""
        from scipy.sparse import csr_array

        centres = _kmeans_centres(points[:, coordinates], anchors, seed)
        graph = cls(coordinates, Neighbours(centres), k, np.zeros((0, 0)))
        nearest, weights = graph._link_to_anchors(points)
        starts = np.arange(len(nearest) + 1) * nearest.shape[1]
        z = csr_array((weights.ravel(), nearest.ravel(), starts), shape=(len(nearest), len(centres)))
        known = np.flatnonzero(y.known)
        centre = float(y.values[known].mean()) if y.regression else None
        targets = (
            y.values[known, None] - centre
            if y.regression
            else 1.0 * (y.values[known, None] == np.arange(y.classes))
        )
        overlap = z.T @ z
        laplacian = overlap - overlap @ overlap.multiply(1 / np.maximum(z.sum(axis=0), 1e-12)[:, None])
        system = (z[known].T @ z[known] + _SMOOTHNESS * laplacian).toarray()
        inverse = np.linalg.inv(system + _RIDGE * np.eye(len(centres)))
        anchor_labels = inverse @ (z[known].T @ targets)
        inferred = z @ anchor_labels
        # The fit is linear in the labels, so leaving one out has a closed form.
        own_anchors, own_weights = nearest[known], weights[known]
        own_inverse = inverse[own_anchors[:, :, None], own_anchors[:, None, :]]
        leverage = np.einsum("ia,iab,ib->i", own_weights, own_inverse, own_weights)[:, None]
        inferred[known] = (inferred[known] - leverage * targets) / np.maximum(1 - leverage, 1e-9)
        # Smoothing favours large classes. Dividing by the root of each class's mass evens that out.
        class_scale = (
            1.0 if y.regression else np.maximum(np.maximum(z @ anchor_labels, 0).sum(axis=0), 1e-9) ** -0.5
        )
        graph = replace(graph, anchor_labels=anchor_labels * class_scale, centre=centre)
        return graph, graph._to_labels(inferred * class_scale)

    def predict(self, points: Floats) -> Floats:
        nearest, weights = self._link_to_anchors(points)
        return self._to_labels(np.einsum("ia,iac->ic", weights, self.anchor_labels[nearest]))

    def _to_labels(self, inferred: Floats) -> Floats:
        return inferred.argmax(axis=1) if self.centre is None else inferred[:, 0] + self.centre

    def _link_to_anchors(self, points: Floats) -> tuple[Ints, Floats]:
        """Each point's `k` nearest anchors, and their Gaussian weights, which add up to 1."""
        distances, nearest = self.anchors.query(points[:, self.coordinates], self.k + 1)
        squares = distances.astype(np.float64) ** 2
        # In wide data all anchors are nearly equally far, so the kernel's width is each row's own.
        excess = squares - squares[:, :1]
        weights = np.exp(-2 * excess[:, : self.k] / np.maximum(excess[:, -1:], 1e-30))
        return nearest[:, : self.k], weights / weights.sum(axis=1, keepdims=True)


def _kmeans_centres(points: Floats, count: int, seed: int) -> Floats:
    import faiss

    mean = points.mean(axis=0)
    kmeans = faiss.Kmeans(
        points.shape[1],
        min(count, len(points)),
        niter=5,
        seed=seed,
        min_points_per_centroid=1,
        max_points_per_centroid=20,
    )
    kmeans.train(np.ascontiguousarray(points - mean))
    return kmeans.centroids + mean
