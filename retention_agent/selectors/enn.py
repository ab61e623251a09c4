"""Edited nearest neighbours (Wilson 1972)."""

from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix, subsample
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.neighbour_votes import (
    Neighbourhood,
    NeighbourScorer,
    ReferenceSet,
    default_k,
    sample_within_memory,
)


class Enn(Selector):
    """Forgets rows whose label is probably wrong (edited nearest neighbours; Wilson 1972).

    A row goes when its nearest neighbours vote for another class, or when its numeric target is far
    from theirs.
    """

    supervised: ClassVar[bool] = True

    selector: Literal["enn"] = "enn"
    axis: Literal["rows"] = "rows"
    k: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The number of neighbours. Default: 3, or 9 for a numeric target."""
    alpha: Annotated[float, Field(gt=0)] = 3.0
    """For a numeric target, a row goes when it is over this many standard deviations from its neighbours'
    mean."""
    bins: Annotated[int, Field(ge=2, le=1000)] | None = None
    """Cut a numeric target into this many classes of equal size, and vote on those."""
    distance_weights: bool = False
    """Weight each neighbour's vote by the inverse of its distance."""
    attribute_weights: bool = False
    """Weight each column by its association with the target, so that useless ones count for little."""
    exact: bool = False
    """Find the exact neighbours in large tables too. By default the search finds about 99.5% of them."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        bin_sample = y.rows(subsample(len(x), 100_000, context.seed))
        if self.bins:
            y = y.binned(self.bins, bin_sample)
        dense = Dense.fit(x, context.scale)
        reference_rows = sample_within_memory(np.flatnonzero(y.known), dense, context)
        points, labels = dense.transform(x.rows(reference_rows)), y.rows(reference_rows)
        coordinate_weights = None
        if self.attribute_weights:
            coordinate_weights = _coordinate_relevance(points, labels)
            points *= coordinate_weights
        k = self.k or default_k(y)
        reference = ReferenceSet(Neighbours(points, self.exact), labels, k, self.distance_weights)
        scorer = NeighbourScorer(dense, reference, self._score_neighbourhood, coordinate_weights)
        scores = scorer.score(x, y, reference_rows)
        weights = 0.5 ** ((scores.values / self.alpha) ** 2) if y.regression else 1 - scores.values
        score_unseen = partial(_score_binned, scorer, self.bins, bin_sample) if self.bins else scorer
        return Fit(rows=scores, scorer=score_unseen, weights=np.nan_to_num(weights, nan=1))

    def _score_neighbourhood(self, neighbourhood: Neighbourhood) -> tuple[Floats, Mask]:
        if neighbourhood.labels.regression:
            residual = neighbourhood.standardised_residual()
            return residual, residual > self.alpha
        return 1 - neighbourhood.agreement(), neighbourhood.outvoted()


def _score_binned(
    scorer: NeighbourScorer, bins: int, bin_sample: Labels, x: Matrix, y: Labels | None
) -> Scores:
    return scorer(x, y and y.binned(bins, bin_sample))


def _coordinate_relevance(points: Floats, labels: Labels) -> Floats:
    """Cramer's V between each coordinate's deciles and the target, which also sees curved relations."""
    rows = subsample(len(points), 50_000)
    target = labels.rows(rows).binned(10)
    strengths = np.zeros(points.shape[1], np.float32)
    for i in range(len(strengths) if len(rows) else 0):
        deciles = Labels(points[rows, i]).binned(10).values
        observed = np.bincount(deciles * target.classes + target.values, minlength=10 * target.classes)
        observed = observed.reshape(10, -1)
        expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(rows)
        dof = (np.count_nonzero(observed.any(axis=1)) - 1) * (np.count_nonzero(observed.any(axis=0)) - 1)
        chi_squared = ((observed - expected) ** 2 / np.maximum(expected, 1e-9)).sum()
        strengths[i] = np.sqrt(max(0, chi_squared - dof))
    return strengths / strengths.max() if strengths.any() else strengths + 1
