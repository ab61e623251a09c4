"""Seeded random draws for scoring rows."""

import zlib

import numpy as np

from retention_agent.features.matrix import Floats, Labels, Mask, Matrix
from retention_agent.selectors.thresholds import rank_within


def batch_rng(x: Matrix, seed: int) -> np.random.Generator:
    """A generator seeded by `seed` and the batch's content, so batches don't all lose the same positions."""
    return np.random.default_rng([seed, len(x), zlib.crc32(x.values[:1000].tobytes())])


def stratified_uniform(x: Matrix, y: Labels | None, seed: int, staying: Mask | None = None) -> Floats:
    """A random number from 0 to 1 for each row, evenly spaced within each class or decile of the target.

    Any threshold therefore gives a stratified sample. The `staying` rows form strata of their own.
    """
    rng = batch_rng(x, seed)
    strata = np.zeros(len(x), np.intp) if y is None else y.binned(10).values + 1
    if staying is not None:
        strata = strata * 2 + staying
    order = rng.permutation(len(x))
    sizes = np.bincount(strata)
    ranks = np.empty(len(x))
    ranks[order] = rank_within(strata[order])
    return (ranks + rng.random(len(sizes))[strata]) / sizes[strata]
