"""The opposite of editing: rows that their neighbours already vouch for."""

from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix
from retention_agent.features.neighbours import Neighbours
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.neighbour_votes import Panel, Reference, Vicinity, affordable
from retention_agent.selectors.random import batch_generator


class Interior(Selector):
    """Forgets rows deep inside their class, or whose target is what their neighbours predict."""

    supervised: ClassVar[bool] = True

    selector: Literal["interior"] = "interior"
    axis: Literal["rows"] = "rows"
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    """The number of neighbours. A row is interior when all of them share its class."""
    alpha: Annotated[float, Field(gt=0)] = 0.5
    """Regression: a row is interior when its residual is below this many of their standard deviations."""
    spare: Share = 0.1
    """The share of interior rows that stay, at random, so that no region is left empty."""
    exact: bool = False
    """Find the true neighbours in large tables too. By default the search settles for about 99.5% of them."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        dense = Dense.fit(x, context.scale)
        members = affordable(np.flatnonzero(y.known), dense, context)
        neighbours = Neighbours(dense.transform(x.rows(members)), self.exact)
        panel = Panel(dense, Reference(neighbours, y.rows(members), self.k), self._verdict)
        scores = self._spared(panel.score(x, y, members), x, context.seed)
        return Fit(rows=scores, scorer=partial(self._score, panel, context.seed))

    def _verdict(self, vicinity: Vicinity) -> tuple[Floats, Mask]:
        if vicinity.own.regression:
            surprise = vicinity.surprise()
            return 1 / (1 + surprise), surprise < self.alpha
        agreement = vicinity.agreement()
        return agreement, agreement == 1

    def _score(self, panel: Panel, seed: int, x: Matrix, y: Labels | None) -> Scores:
        return self._spared(panel(x, y), x, seed)

    def _spared(self, scores: Scores, x: Matrix, seed: int) -> Scores:
        """Spared rows go last under a `fraction` too."""
        assert scores.rejected is not None
        spared = scores.rejected & (batch_generator(x, seed).random(len(x)) < self.spare)
        return Scores(np.where(spared, -1, scores.values), scores.rejected & ~spared)
