"""Assigns each row of the sample its roles: selectable, in the reserve, and for training or testing."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from retention_agent.features.matrix import Floats, Labels, Mask
from retention_agent.features.sparse import is_prose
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
    certifiable: bool = False
    """The one fold tests on a reserve that is large enough for a bound. If not, the folds cross-validate."""
    weights: Floats | None = None
    unit_hashes: Hashes | None = None
    test_labels: HeldOutLabels | None = None
    """One target's, for the test rows of each fold in turn. None if it can't be measured."""
    tuning_labels: HeldOutLabels | None = None

    def for_labels(self, y: Labels | None) -> "Splits":
        """The splits of one target: the same, but for the rows that lack its label."""
        if y is None or self.weights is None or self.unit_hashes is None:
            return self
        known = y.known
        folds = [
            Fold(f.train & known, f.tuning[known[f.tuning]], f.test[known[f.test]], f.held_out)
            for f in self.folds
        ]
        folds = [fold for fold in folds if len(fold.test) and fold.train.any()]
        if not folds or (self.certifiable and not len(folds[0].tuning)):
            return replace(self, folds=())
        parts = np.concatenate([fold.test for fold in folds]), folds[0].tuning
        test, tuning = (
            HeldOutLabels(y.rows(part), self.weights[part], self.unit_hashes[part]) for part in parts
        )
        return replace(self, folds=tuple(folds), test_labels=test, tuning_labels=tuning)


def make_splits(data: EncodedSample, state: GuardState) -> Splits:
    """The splits for all targets together. `Splits.for_labels` gives those of one."""
    sample, guard, y = data.sample, data.policy.guard, data.y
    deleting = data.policy.action == "delete"
    if y is None:
        selectable = sample.eligible & ~(sample.reserve & deleting)
        return Splits(sample.reserve & ~data.taken_by_rules, sample.reserve, selectable)

    hashes, times = _unit_hashes(data), _split_times(data)
    new = sample.hot & ~sample.seen & ~sample.reserve
    labelled, fair = data.labelled, data.draws_fair_sample
    population = _population(data, y, state)
    population[0] += data.count(labelled & ~y.known)
    rows = ReserveInput(
        y,
        hashes,
        sample.reserve,
        new,
        sample.share,
        population,
        state.salt,
        labelled,
        sample.capacity,
        data.in_labelled_file if fair and deleting else None,
    )
    if times is not None:
        split = split_by_time(rows, times)
    else:
        split = split_by_group(rows) if guard.split.group else split_by_content(rows)

    reserve, held_out, weights, usable = split.rows, split.held_out, split.weights, sample.hot & labelled
    folds = [reserve_fold(reserve & labelled, held_out, usable, hashes)]
    certifiable = can_certify(folds[0], hashes, guard.max_loss, guard.split.group is not None)
    if not certifiable:
        # Survivors of earlier runs are a biased sample: they may train a model but not test it.
        # A rule's effect is only reported, and for that they are better than no figure.
        strict = state.rows_forgotten and data.steps and sample.eligible.any()
        testable = labelled & (~sample.seen | sample.eligible | reserve if strict else sample.hot)
        folds = cross_validation_folds(testable, usable, hashes, times, state.salt)
        weights = np.ones(len(hashes))
        if not sample.seen.any():
            reserve = held_out = np.zeros(len(hashes), bool)

    selectable = sample.eligible & ~(reserve & deleting)
    if fair:
        selectable &= data.in_labelled_file
    elif times is not None and certifiable and any(step.fraction == "max" for step in data.steps.values()):
        # No model is trained on the newest rows, so nothing would show the cost of choosing among them.
        selectable &= ~held_out
    reserve = reserve & ~data.taken_by_rules & ~(data.taken_as_duplicates & ~sample.reserve & deleting)
    return Splits(reserve, held_out, selectable, tuple(folds), certifiable, weights, hashes)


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
        contents = (n for n in data.input_names if pa.types.is_list(table[n].type) or is_prose(table[n]))
        stamps = [f.name for f in data.x.features if f.kind == "time" or f.name in data.sample.partitions]
        return duplicate_hashes(table, list(dict.fromkeys([*data.feature_names, *contents])), stamps)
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
