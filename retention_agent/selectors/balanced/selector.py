"""Balanced sampling, in the family of the cube method (Deville and Tillé 2004)."""

from functools import cache, partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from retention_agent.features.matrix import Labels, Mask, Matrix
from retention_agent.policy.units import Fraction
from retention_agent.selectors.balanced.partition import draw_balanced
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.sampling import batch_rng, stratified_uniform

if TYPE_CHECKING:
    from retention_agent.selectors.balanced.sums import SumsModel

_LARGE_SHARE = 0.35


class Balanced(Selector):
    """Keeps a fair sample that is closer to the whole table than a random one. `forget: auto` runs it.

    Every row has the same chance to stay, so shares, averages and probabilities need no weights. Of all such
    samples it draws one that matches the table in its averages and in what models learn from it. Each file
    and class keeps its share. It works without a target too. `fraction` defaults to `max`.
    """

    reads_features: ClassVar[bool] = False
    equal_chance: ClassVar[bool] = True

    selector: Literal["balanced"] = "balanced"
    axis: Literal["rows"] = "rows"
    fraction: Fraction | None = "max"
    """The share of the step's input to forget; `max` is as much as the guard allows."""

    def has_rule(self) -> bool:
        return False

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        from retention_agent.selectors.balanced.sums import SumsModel

        fit_model = cache(partial(SumsModel.fit, x, y, context))

        def at_fraction(fraction: float) -> Fit:
            model = fit_model(large=0 < fraction < 1 - _LARGE_SHARE and not context.sampled)
            scorer = partial(_score, model, 1 - fraction, context.seed)
            return Fit(scorer(x, y, context.staying), scorer=scorer, at_fraction=at_fraction)

        # With nothing to forget the scores are merely random, until the guard asks for a fraction.
        return at_fraction(self.fraction if isinstance(self.fraction, float) else 0.0)


def _score(
    model: "SumsModel", share: float, seed: int, x: Matrix, y: Labels | None, staying: Mask | None = None
) -> Scores:
    """Scores below `share` for the rows of a balanced sample of that share, and above it for the others."""
    kept, rng = np.ones(len(x), bool), batch_rng(x, seed)
    rows = np.arange(len(x)) if staying is None else np.flatnonzero(~staying)
    if share < 1 and len(rows):
        for batch in np.array_split(rows, -(-len(rows) // model.batch_rows)):
            terms, order = model.terms(x.rows(batch), None if y is None else y.rows(batch), share, rng)
            kept[batch] = False
            kept[batch[draw_balanced(terms, order, share, model.passes, rng)]] = True
    within = stratified_uniform(x, y, seed, ~kept)
    return Scores(np.where(kept, share * within, share + (1 - share) * within), judges_unlabelled=True)
