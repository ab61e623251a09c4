"""Assigns each row of the sample its roles: selectable, in the reserve, and for training or testing."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Labels, Mask
from retention_agent.features.values import to_numbers
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.folds import Fold, can_certify, cross_validation_folds, reserve_fold
from retention_agent.guard.metrics import HeldOutLabels
from retention_agent.guard.reserve_split import ReserveInput, split_by_content, split_by_group, split_by_time
from retention_agent.guard.row_hashes import Hashes, content_hashes, duplicate_hashes
from retention_agent.guard.state import GuardState


@dataclass(frozen=True)
class Splits:
    reserve: Mask
    """The rows that the ledger stores as the reserve."""
    held_out: Mask
    """The rows that the applied selectors are not fitted on."""
    selectable: Mask
    """The rows that selectors may take."""
    folds: tuple[Fold, ...] = ()
    test_labels: HeldOutLabels | None = None
    """For the test rows of all folds, one fold after the other. None if nothing can be measured."""
    certifiable: bool = False
    """The one fold tests on a reserve that is large enough for a bound. If not, the folds cross-validate."""
    tuning_labels: HeldOutLabels | None = None


def make_splits(data: EncodedSample, state: GuardState) -> Splits:
    sample, guard, y = data.sample, data.policy.guard, data.y
    deleting = data.policy.action == "delete"
    if y is None:
        selectable = sample.eligible & ~(sample.reserve & deleting)
        return Splits(sample.reserve & ~data.taken_by_rules, sample.reserve, selectable)

    hashes, times = _unit_hashes(data), _split_times(data)
    new = sample.hot & ~sample.seen & ~sample.reserve
    rows = ReserveInput(y, hashes, sample.reserve, new, sample.share, _population(data, y, state), state.salt)
    if times is not None:
        split = split_by_time(rows, times)
    else:
        split = split_by_group(rows) if guard.split.group else split_by_content(rows)

    reserve, held_out, weights, usable = split.rows, split.held_out, split.weights, sample.hot & y.known
    folds = [reserve_fold(reserve & y.known, held_out, usable, hashes)]
    certifiable = can_certify(folds[0], hashes, guard.max_loss, guard.split.group is not None)
    if not certifiable:
        # Survivors of earlier runs are a biased sample: they may train a model but not test it.
        # A rule's effect is only reported, and for that they are better than no figure.
        strict = state.rows_forgotten and data.steps and sample.eligible.any()
        testable = y.known & (~sample.seen | sample.eligible | reserve if strict else sample.hot)
        folds = cross_validation_folds(testable, usable, hashes, times, state.salt)
        weights = np.ones(len(hashes))
        if not sample.seen.any():
            reserve = held_out = np.zeros(len(hashes), bool)

    selectable = sample.eligible & ~(reserve & deleting)
    if times is not None and certifiable and any(step.fraction == "max" for step in data.steps.values()):
        # No model is trained on the newest rows, so nothing would show the cost of thinning them.
        selectable &= ~held_out
    reserve = reserve & ~data.taken_by_rules & ~(data.taken_as_duplicates & ~sample.reserve & deleting)
    if not folds:
        return Splits(reserve, held_out, selectable)
    parts = np.concatenate([fold.test for fold in folds]), folds[0].tuning
    test, tuning = (HeldOutLabels(y.rows(part), weights[part], hashes[part]) for part in parts)
    return Splits(reserve, held_out, selectable, tuple(folds), test, certifiable, tuning)


def _population(data: EncodedSample, y: Labels, state: GuardState) -> Floats:
    """The labelled rows that the source has had of each class, with those that selectors have taken."""
    if y.regression:
        return np.array([data.count(y.known) + state.rows_forgotten])
    hot = data.count_by_class(y.known)
    del hot[""]
    counts = np.array(list(hot.values()) or [0.0])
    taken = np.array([state.forgotten.get(key, 0.0) for key in hot] or [0.0])
    under_another_target = state.rows_forgotten - taken.sum()
    return counts + taken + under_another_target * counts / max(counts.sum(), 1)


def _unit_hashes(data: EncodedSample) -> Hashes:
    """A hash that is equal for rows that must be on one side of a split: duplicates, or one group."""
    table, group = data.sample.table, data.policy.guard.split.group
    if group is None:
        stamps = [f.name for f in data.x.features if f.kind == "time" or f.name in data.sample.partitions]
        return duplicate_hashes(table, data.feature_names, stamps)
    hashes = content_hashes(table, [group])
    if len(hashes) > 1 and hashes.min() == hashes.max():
        raise data.policy.error(
            "guard.split.group",
            f"all rows are in one group of {group!r}, "
            "so none can be set aside: name another column, or use `split: random`",
        )
    return hashes


def _split_times(data: EncodedSample) -> Floats | None:
    table, name = data.sample.table, data.policy.guard.split.time
    if name is None:
        return None
    times = to_numbers(table[name]) if name in table.column_names else np.array([])
    if len(np.unique(times[~np.isnan(times)])) < 2:
        raise data.policy.error(
            "guard.split.time",
            f"{name!r} does not hold two different dates, times "
            "or numbers, so no rows are the newest: name another column, or use `split: random`",
        )
    return times
