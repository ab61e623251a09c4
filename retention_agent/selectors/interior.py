"""Forgets the rows that their neighbours predict well: the opposite of `enn`."""

from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix
from retention_agent.features.neighbours import Neighbours
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.neighbour_votes import (
    Neighbourhood,
    NeighbourScorer,
    ReferenceSet,
    sample_within_memory,
)
from retention_agent.selectors.helpers.sampling import batch_rng


class Interior(Selector):
    """Forgets rows whose neighbours all share their class, or closely predict their numeric target."""

    supervised: ClassVar[bool] = True

    selector: Literal["interior"] = "interior"
    axis: Literal["rows"] = "rows"
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    """The number of neighbours. A row is interior when all of them share its class."""
    alpha: Annotated[float, Field(gt=0)] = 0.5
    """For a numeric target, a row is interior within this many standard deviations of its neighbours'
    mean."""
    spare: Share = 0.1
    """The share of interior rows that stay, at random, so that no region is left empty."""
    exact: bool = False
    """Find the exact neighbours in large tables too. By default the search finds about 99.5% of them."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        dense = Dense.fit(x, context.scale)
        reference_rows = sample_within_memory(np.flatnonzero(y.known), dense, context)
        neighbours = Neighbours(dense.transform(x.rows(reference_rows)), self.exact)
        reference = ReferenceSet(neighbours, y.rows(reference_rows), self.k)
        scorer = NeighbourScorer(dense, reference, self._score_neighbourhood)
        scores = self._spare_some(scorer.score(x, y, reference_rows), x, context.seed)
        return Fit(rows=scores, scorer=partial(self._score_unseen, scorer, context.seed))

    def _score_neighbourhood(self, neighbourhood: Neighbourhood) -> tuple[Floats, Mask]:
        if neighbourhood.labels.regression:
            residual = neighbourhood.standardised_residual()
            return 1 / (1 + residual), residual < self.alpha
        agreement = neighbourhood.agreement()
        return agreement, agreement == 1

    def _score_unseen(self, scorer: NeighbourScorer, seed: int, x: Matrix, y: Labels | None) -> Scores:
        return self._spare_some(scorer(x, y), x, seed)

    def _spare_some(self, scores: Scores, x: Matrix, seed: int) -> Scores:
        """Keep a random share `spare` of the rejected rows, and give them the lowest score."""
        assert scores.rejected is not None
        spared = scores.rejected & (batch_rng(x, seed).random(len(x)) < self.spare)
        return Scores(np.where(spared, -1, scores.values), scores.rejected & ~spared)
