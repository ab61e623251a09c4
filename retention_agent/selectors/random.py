"""Stratified random sampling, the baseline for every other selector."""

from functools import partial
from typing import ClassVar, Literal

from retention_agent.features.matrix import Labels, Mask, Matrix
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.sampling import stratified_uniform


class Random(Selector):
    """Forgets rows at random: the same share of every class, or of every tenth of a numeric target."""

    reads_features: ClassVar[bool] = False

    selector: Literal["random"] = "random"
    axis: Literal["rows"] = "rows"

    def has_rule(self) -> bool:
        return False

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        return Fit(rows=_score(context.seed, x, y, context.staying), scorer=partial(_score, context.seed))


def _score(seed: int, x: Matrix, y: Labels | None, staying: Mask | None = None) -> Scores:
    return Scores(stratified_uniform(x, y, seed, staying))
