"""Keeping a few rows that stand for the rest: what `cnn`, `ib3` and `drop3` share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.neighbour_votes import (
    REGRESSION_NEIGHBOURS,
    Panel,
    Reference,
    Vicinity,
    affordable,
)
from retention_agent.selectors.helpers.ranks import Ranks
from retention_agent.selectors.random import batch_generator


@dataclass(frozen=True)
class CondensingBlock:
    """One cluster's rows, in a random order."""

    points: Floats
    labels: Labels
    tolerance: Floats
    """A prediction is right when it is this near the row's label; 0 for classes."""
    staying: Mask

    @property
    def targets(self) -> Floats:
        return self.labels.values.astype(float)


class Condenser(Selector):
    """These methods are quadratic, so a large input is clustered and each cluster condensed by itself."""

    supervised: ClassVar[bool] = True
    keeps_noise: ClassVar[bool] = False

    axis: Literal["rows"] = "rows"
    alpha: Annotated[float, Field(gt=0)] = 1.0
    """Regression: a prediction is right within this many standard deviations of the row's neighbours."""
    block: Annotated[int, Field(ge=100)] = 10_000
    """The most rows in one cluster. Larger clusters keep slightly fewer rows and take longer."""

    @abstractmethod
    def _condense(self, block: CondensingBlock, everyone: Labels) -> Mask:
        """The rows to keep. `everyone` is a sample of all the clusters' labels."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        dense = Dense.fit(x, context.scale)
        staying = np.zeros(len(x), bool) if context.staying is None else context.staying
        known = np.random.default_rng(context.seed).permutation(np.flatnonzero(y.known))
        everyone = y.rows(known[:100_000])
        kept = np.zeros(len(x), bool)
        for rows in _clusters(x, dense, known, self.block):
            block = self._block(dense.transform(x.rows(rows)), y.rows(rows), staying[rows])
            kept[rows] = self._condense(block, everyone) | block.staying if len(rows) > 1 else True
        prototypes = affordable(np.flatnonzero(kept), dense, context)
        neighbours = Neighbours(dense.transform(x.rows(prototypes)))
        k = REGRESSION_NEIGHBOURS if y.regression else 3
        panel = Panel(dense, Reference(neighbours, y.rows(prototypes), k), self._verdict)
        rejected = y.known & ~kept
        as_if_new = panel.score(x, y, prototypes).values
        # The kept rows go last. Within them and within the rest, the order is that for new rows.
        order = 2 * rejected + np.where(y.known, np.nan_to_num(as_if_new), np.nan)
        scores = _ranked(Scores(order, rejected), Ranks.among(order), x, context.seed)
        return Fit(rows=scores, scorer=partial(_score, panel, Ranks.among(as_if_new), context.seed))

    def _block(self, points: Floats, labels: Labels, staying: Mask) -> CondensingBlock:
        tolerance: Floats = np.zeros(len(points))
        if labels.regression and len(points) > 1:
            reference = Reference(Neighbours(points), labels, REGRESSION_NEIGHBOURS)
            tolerance = self.alpha * reference.within().spread()
        return CondensingBlock(points, labels, tolerance, staying)

    def _verdict(self, vicinity: Vicinity) -> tuple[Floats, Mask]:
        """A new row goes if the kept rows predict it, or if it is so far off that it must be noise."""
        if vicinity.own.regression:
            surprise = vicinity.surprise()
            depth: Floats = 1 / (1 + surprise)
            predicted, noise = surprise <= self.alpha, surprise > 3 * self.alpha
        else:
            depth = vicinity.agreement()
            predicted, noise = vicinity.theirs[:, 0] == vicinity.own.values, depth == 0
        rejected = predicted if self.keeps_noise else predicted | noise
        return rejected + 0.5 * depth.round(6), rejected


def _score(panel: Panel, ranks: Ranks, seed: int, x: Matrix, y: Labels | None) -> Scores:
    return _ranked(panel(x, y), ranks, x, seed)


def _ranked(scores: Scores, ranks: Ranks, x: Matrix, seed: int) -> Scores:
    """Fitted and new rows are judged differently, but as ranks one cut takes the same share of both."""
    return Scores(ranks.of(scores.values, batch_generator(x, seed).random(len(x))), scores.rejected)


def _clusters(x: Matrix, dense: Dense, rows: Ints, most: int) -> Iterator[Ints]:
    """Bisect by 2-means until each part is small enough. Rows keep their order."""
    if len(rows) <= most:
        if len(rows):
            yield rows
        return
    sample = dense.transform(x.rows(rows[subsample(len(rows), 2000)]))
    sample -= sample.mean(axis=0)
    direction = sample[np.argsort(np.linalg.norm(sample, axis=1))[len(sample) // 2]]
    for _ in range(5):
        side = sample @ direction > 0
        if side.any() and not side.all():
            direction = sample[side].mean(axis=0) - sample[~side].mean(axis=0)
    position = np.concatenate(
        [dense.transform(x.rows(part)) @ direction for part in np.array_split(rows, 1 + len(rows) // 8192)]
    )
    # Cutting at the median, not between the centres, bounds the depth whatever the data.
    side = np.zeros(len(rows), bool)
    side[np.argpartition(position, len(rows) // 2)[: len(rows) // 2]] = True
    yield from _clusters(x, dense, rows[side], most)
    yield from _clusters(x, dense, rows[~side], most)
