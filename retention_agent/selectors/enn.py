"""Edited nearest neighbours (Wilson 1972): rows that their neighbours contradict."""

from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix, subsample
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.neighbour_votes import (
    REGRESSION_NEIGHBOURS,
    Panel,
    Reference,
    Vicinity,
    affordable,
)


class Enn(Selector):
    """Forgets label noise: rows that their neighbours outvote, or whose target is far from theirs."""

    supervised: ClassVar[bool] = True

    selector: Literal["enn"] = "enn"
    axis: Literal["rows"] = "rows"
    k: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The number of neighbours. Default: 3, or 9 for regression."""
    alpha: Annotated[float, Field(gt=0)] = 3.0
    """Regression: a row goes when its residual exceeds this many of its neighbours' standard deviations."""
    bins: Annotated[int, Field(ge=2, le=1000)] | None = None
    """Regression: cut the target into this many equally filled classes, and vote instead."""
    distance_weights: bool = False
    """Give each neighbour a say in inverse proportion to its distance."""
    attribute_weights: bool = False
    """Stretch each column by how much it says about the target, so that useless ones count for little."""
    exact: bool = False
    """Find the true neighbours in large tables too. By default the search settles for about 99.5% of them."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        like = y.rows(subsample(len(x), 100_000, context.seed))
        if self.bins:
            y = y.binned(self.bins, like)
        dense = Dense.fit(x, context.scale)
        members = affordable(np.flatnonzero(y.known), dense, context)
        points, labels = dense.transform(x.rows(members)), y.rows(members)
        stretch = None
        if self.attribute_weights:
            stretch = _relevance(points, labels)
            points *= stretch
        k = self.k or (REGRESSION_NEIGHBOURS if y.regression else 3)
        reference = Reference(Neighbours(points, self.exact), labels, k, self.distance_weights)
        panel = Panel(dense, reference, self._verdict, stretch)
        scores = panel.score(x, y, members)
        weights = 0.5 ** ((scores.values / self.alpha) ** 2) if y.regression else 1 - scores.values
        scorer = partial(_score_binned, panel, self.bins, like) if self.bins else panel
        return Fit(rows=scores, scorer=scorer, weights=np.nan_to_num(weights, nan=1))

    def _verdict(self, vicinity: Vicinity) -> tuple[Floats, Mask]:
        if vicinity.own.regression:
            surprise = vicinity.surprise()
            return surprise, surprise > self.alpha
        return 1 - vicinity.agreement(), vicinity.outvoted()


def _score_binned(panel: Panel, bins: int, like: Labels, x: Matrix, y: Labels | None) -> Scores:
    return panel(x, y and y.binned(bins, like))


def _relevance(points: Floats, labels: Labels) -> Floats:
    """Cramer's V between each coordinate's deciles and the target, which also sees curved relations."""
    rows = subsample(len(points), 50_000)
    target = labels.rows(rows).binned(10)
    strengths = np.zeros(points.shape[1], np.float32)
    for i in range(len(strengths) if len(rows) else 0):
        deciles = Labels(points[rows, i]).binned(10).values
        seen = np.bincount(deciles * target.classes + target.values, minlength=10 * target.classes)
        seen = seen.reshape(10, -1)
        expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / len(rows)
        chance = (np.count_nonzero(seen.any(axis=1)) - 1) * (np.count_nonzero(seen.any(axis=0)) - 1)
        strengths[i] = np.sqrt(max(0, ((seen - expected) ** 2 / np.maximum(expected, 1e-9)).sum() - chance))
    return strengths / strengths.max() if strengths.any() else strengths + 1
