"""A stratified sample: the baseline for every other selector."""

import zlib
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from retention_agent.features.matrix import Labels, Mask, Matrix
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.decide import rank_within


class Random(Selector):
    """Forgets the same share of every class, or of every tenth of a numeric target."""

    reads_features: ClassVar[bool] = False

    selector: Literal["random"] = "random"
    axis: Literal["rows"] = "rows"

    def has_rule(self) -> bool:
        return False

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        return Fit(rows=_score(context.seed, x, y, context.staying), scorer=partial(_score, context.seed))


def batch_generator(x: Matrix, seed: int) -> np.random.Generator:
    """Repeatable, yet different for each batch, so that equal batches don't lose the same positions."""
    return np.random.default_rng([seed, len(x), zlib.crc32(x.values[:1000].tobytes())])


def _score(seed: int, x: Matrix, y: Labels | None, staying: Mask | None = None) -> Scores:
    """Each stratum's rows are spread evenly from 0 to 1 in a random order, so any cut is stratified."""
    generator = batch_generator(x, seed)
    strata = np.zeros(len(x), np.intp) if y is None else y.binned(10).values + 1
    if staying is not None:
        strata = strata * 2 + staying
    order = generator.permutation(len(x))
    sizes = np.bincount(strata)
    ranks = np.empty(len(x))
    ranks[order] = rank_within(strata[order])
    return Scores((ranks + generator.random(len(sizes))[strata]) / sizes[strata])
