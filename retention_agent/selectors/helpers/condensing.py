"""The base class of `cnn`, `ib3` and `drop3`, which keep a few prototype rows that predict the rest."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix
from retention_agent.features.neighbours import Neighbours
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.blocks import split_into_blocks
from retention_agent.selectors.helpers.neighbour_votes import (
    REGRESSION_NEIGHBOURS,
    Neighbourhood,
    NeighbourScorer,
    ReferenceSet,
    default_k,
    sample_within_memory,
)
from retention_agent.selectors.helpers.ranks import Ranks
from retention_agent.selectors.helpers.sampling import batch_rng


@dataclass(frozen=True)
class CondensingBlock:
    """One block of nearby rows, in a random order."""

    points: Floats
    labels: Labels
    tolerance: Floats
    """A prediction is right when it is this near the row's label; 0 for classes."""
    staying: Mask

    @property
    def targets(self) -> Floats:
        return self.labels.values.astype(float)


class Condenser(Selector):
    """Splits the rows into blocks and condenses each by itself, because the methods take quadratic time."""

    supervised: ClassVar[bool] = True
    keeps_noise: ClassVar[bool] = False

    axis: Literal["rows"] = "rows"
    alpha: Annotated[float, Field(gt=0)] = 1.0
    """For a numeric target, a prediction is right within this many standard deviations of the row's
    neighbours."""
    block: Annotated[int, Field(ge=100)] = 10_000
    """The most rows that are condensed together. Larger blocks keep slightly fewer rows and take longer."""

    @abstractmethod
    def _condense(self, block: CondensingBlock, label_sample: Labels) -> Mask:
        """Return which rows to keep. `label_sample` is drawn from all the blocks."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        dense = Dense.fit(x, context.scale)
        staying = context.staying_mask(len(x))
        known = np.random.default_rng(context.seed).permutation(np.flatnonzero(y.known))
        label_sample = y.rows(known[:100_000])
        kept = np.zeros(len(x), bool)
        for rows in split_into_blocks(known, lambda batch: dense.transform(x.rows(batch)), self.block):
            block = self._make_block(dense.transform(x.rows(rows)), y.rows(rows), staying[rows])
            kept[rows] = self._condense(block, label_sample) | block.staying if len(rows) > 1 else True
        prototypes = sample_within_memory(np.flatnonzero(kept), dense, context)
        neighbours = Neighbours(dense.transform(x.rows(prototypes)))
        reference = ReferenceSet(neighbours, y.rows(prototypes), default_k(y))
        scorer = NeighbourScorer(dense, reference, self._score_neighbourhood)
        rejected = y.known & ~kept
        unseen_scores = scorer.score(x, y, prototypes).values
        # Prototypes are forgotten last. Within them and within the rest, rows rank as unseen rows would.
        order = 2 * rejected + np.where(y.known, np.nan_to_num(unseen_scores), np.nan)
        scores = _to_ranks(Scores(order, rejected), Ranks.fit(order), x, context.seed)
        return Fit(rows=scores, scorer=partial(_score_unseen, scorer, Ranks.fit(unseen_scores), context.seed))

    def _make_block(self, points: Floats, labels: Labels, staying: Mask) -> CondensingBlock:
        tolerance: Floats = np.zeros(len(points))
        if labels.regression and len(points) > 1:
            reference = ReferenceSet(Neighbours(points), labels, REGRESSION_NEIGHBOURS)
            tolerance = self.alpha * reference.leave_one_out().standard_deviation()
        return CondensingBlock(points, labels, tolerance, staying)

    def _score_neighbourhood(self, neighbourhood: Neighbourhood) -> tuple[Floats, Mask]:
        """Reject an unseen row if the prototypes predict it, or if it is so far off that it is noise."""
        if neighbourhood.labels.regression:
            residual = neighbourhood.standardised_residual()
            agreement: Floats = 1 / (1 + residual)
            predicted, noise = residual <= self.alpha, residual > 3 * self.alpha
        else:
            agreement = neighbourhood.agreement()
            predicted = neighbourhood.neighbour_labels[:, 0] == neighbourhood.labels.values
            noise = agreement == 0
        rejected = predicted if self.keeps_noise else predicted | noise
        return rejected + 0.5 * agreement.round(6), rejected


def _score_unseen(scorer: NeighbourScorer, ranks: Ranks, seed: int, x: Matrix, y: Labels | None) -> Scores:
    return _to_ranks(scorer(x, y), ranks, x, seed)


def _to_ranks(scores: Scores, ranks: Ranks, x: Matrix, seed: int) -> Scores:
    """Convert scores to ranks, with random ties, so one threshold takes as much of fitted as of unseen
    rows."""
    return Scores(ranks.transform(scores.values, batch_rng(x, seed).random(len(x))), scores.rejected)
