"""The part that each row of a sample plays: selected from, set aside, or tested on."""

from dataclasses import dataclass

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Floats, Labels, Mask
from retention_agent.features.values import numbers
from retention_agent.guard import reserve_split as reserves
from retention_agent.guard.dataset import LearningData
from retention_agent.guard.folds import Fold, can_certify, cross_folds, reserve_fold
from retention_agent.guard.keys import Keys, content_keys, twin_keys
from retention_agent.guard.metrics import Truth


@dataclass(frozen=True)
class Splits:
    reserve: Mask
    """What the ledger keeps."""
    held: Mask
    """The selectors that are really applied are not fitted on these."""
    open: Mask
    """Learned steps may take these."""
    folds: tuple[Fold, ...] = ()
    truth: Truth | None = None
    """For the test rows of all folds, one after the other. None if nothing can be measured."""
    certified: bool = False
    tuning: Truth | None = None


def make_splits(problem: LearningData) -> Splits:
    sample, policy, y = problem.sample, problem.policy, problem.y
    deleting = policy.action == "delete"
    if y is None:
        return Splits(
            sample.reserve & ~problem.ordered, sample.reserve, sample.eligible & ~(sample.reserve & deleting)
        )
    keys, times = _keys(problem), _times(problem)
    chosen = _choose(problem, y, keys, times)
    usable = sample.hot & y.known
    folds = [reserve_fold(chosen.rows & y.known, chosen.held, usable, keys)]
    certified = can_certify(folds[0], keys, policy.guard.max_loss, policy.guard.split.group is not None)
    rows, held, weights = chosen.rows, chosen.held, chosen.weights
    if not certified:
        # Survivors of earlier runs are a biased sample: they may train a model but not test it.
        # A rule's effect is only reported, and for that they are better than no figure.
        strict = problem.forgotten and problem.steps and sample.eligible.any()
        fair = y.known & (~sample.seen | sample.eligible | rows if strict else sample.hot)
        folds, weights = cross_folds(fair, usable, keys, times, problem.memory.salt), np.ones(len(keys))
        if not sample.seen.any():
            rows = held = np.zeros(len(keys), bool)
    staying = rows & deleting
    if times is not None and any(step.fraction == "max" for step in problem.steps.values()):
        # No model is trained on the newest rows, so nothing would show the cost of thinning them.
        staying = staying | (held & certified)
    rows = rows & ~problem.ordered & ~(problem.repeats & ~sample.reserve & deleting)
    if not folds:
        return Splits(rows, held, sample.eligible & ~staying)
    test = np.concatenate([fold.test for fold in folds])
    truth, tuning = (Truth(y.rows(part), weights[part], keys[part]) for part in (test, folds[0].tuning))
    return Splits(rows, held, sample.eligible & ~staying, tuple(folds), truth, certified, tuning)


def _choose(problem: LearningData, y: Labels, keys: Keys, times: Floats | None) -> reserves.Reserve:
    sample = problem.sample
    new = sample.hot & ~sample.seen & ~sample.reserve
    rows = reserves.Arrivals(
        y, keys, sample.reserve, new, sample.share, population(problem, y), problem.memory.salt
    )
    if times is not None:
        return reserves.by_time(rows, times)
    return reserves.by_group(rows) if problem.policy.guard.split.group else reserves.by_content(rows)


def population(problem: LearningData, y: Labels) -> Floats:
    """The labelled rows of each class, with those that selectors have taken."""
    if y.regression:
        return np.array([problem.count(y.known) + problem.forgotten])
    hot = problem.by_class(y.known)
    del hot[""]
    counts = np.array(list(hot.values()) or [0.0])
    taken = np.array([problem.memory.forgotten.get(key, 0.0) for key in hot] or [0.0])
    under_another_target = problem.forgotten - taken.sum()
    return counts + taken + under_another_target * counts / max(counts.sum(), 1)


def _keys(problem: LearningData) -> Keys:
    table, group = problem.sample.table, problem.policy.guard.split.group
    if group is None:
        stamps = [
            f.name for f in problem.x.features if f.kind == "time" or f.name in problem.sample.partitions
        ]
        return twin_keys(table, problem.names, stamps)
    keys = content_keys(table, [group])
    if len(keys) > 1 and keys.min() == keys.max():
        raise UsageError(
            f"{problem.policy.where('guard.split.group')}: all rows are in one group of {group!r}, "
            "so none can be set aside: name another column, or use `split: random`"
        )
    return keys


def _times(problem: LearningData) -> Floats | None:
    table, name = problem.sample.table, problem.policy.guard.split.time
    if name is None:
        return None
    times = numbers(table[name]) if name in table.column_names else np.array([])
    if len(np.unique(times[~np.isnan(times)])) < 2:
        raise UsageError(
            f"{problem.policy.where('guard.split.time')}: {name!r} does not hold two different dates, times "
            "or numbers, so no rows are the newest: name another column, or use `split: random`"
        )
    return times
