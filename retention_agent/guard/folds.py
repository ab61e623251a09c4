"""Training, tuning and test rows: one fold from the reserve, or cross-validation where that is too small."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Mask, subsample
from retention_agent.guard.row_hashes import Hashes, mix, uniform

_FOLDS = 4
_MIN_GROUPS = 20
_MAX_TUNING_ROWS = 5000
_TUNING_SALT = 3 << 32


@dataclass(frozen=True)
class Fold:
    train: Mask
    tuning: Ints
    """The rows on which a model stops early."""
    test: Ints
    held_out: Mask
    """The rows that no selector is fitted on in this fold."""


def rows_to_certify(max_loss: float) -> int:
    """The independent test rows that a bound needs. With fewer, its margin alone would exceed the budget."""
    return int(np.clip(10 / max(max_loss, 1e-9), 300, 5000))


def reserve_fold(reserve: Mask, held_out: Mask, usable: Mask, hashes: Hashes) -> Fold:
    """The fold that tunes on a sixth of the reserve and tests on the rest."""
    tuning = uniform(hashes, _TUNING_SALT) < 1 / 6
    return Fold(
        usable & ~held_out, _cap_tuning_rows(reserve & tuning), np.flatnonzero(reserve & ~tuning), held_out
    )


def can_certify(fold: Fold, hashes: Hashes, max_loss: float, grouped: bool) -> bool:
    units, needed = len(np.unique(hashes[fold.test])), rows_to_certify(max_loss)
    enough = units >= (_MIN_GROUPS if grouped else needed) and len(fold.test) >= needed
    return enough and len(fold.tuning) > 0 and bool(fold.train.any())


def cross_validation_folds(
    testable: Mask, usable: Mask, hashes: Hashes, times: Floats | None, seed: int
) -> list[Fold]:
    """Four folds, repeated on small tables, in which rows with one hash stay together.

    With `times`, each fold tests on a period and trains on what came before it.
    """
    if times is None:
        repeats = int(np.clip(round(3000 / max(usable.sum(), 1)), 1, 3))
        tests = [test for repeat in range(repeats) for test in _assign_folds(hashes, testable, seed + repeat)]
        splits = [(test, np.isin(hashes, hashes[test])) for test in tests]
    else:
        timed = testable & ~np.isnan(times)
        if not timed.any():
            return []
        starts = np.unique(np.quantile(times[timed], [0.4, 0.55, 0.7, 0.85], method="higher"))
        periods = zip(starts, [*starts[1:], np.inf], strict=True)
        splits = [(timed & (times >= start) & (times < end), times >= start) for start, end in periods]
    folds = []
    for number, (test, held_out) in enumerate(splits):
        tuning = testable & ~held_out & (uniform(hashes, _TUNING_SALT + seed + number) < 0.12)
        # A handful of rows would stop a model at random, and it would miss them in training.
        tuning &= tuning.sum() >= 40
        train = usable & ~held_out & ~np.isin(hashes, hashes[tuning])
        if test.any() and train.any():
            folds.append(Fold(train, _cap_tuning_rows(tuning), np.flatnonzero(test), held_out))
    return folds


def _assign_folds(hashes: Hashes, testable: Mask, salt: int) -> list[Mask]:
    place = np.full(len(hashes), -1)
    place[testable] = np.unique(mix(hashes[testable], salt), return_inverse=True)[1] % _FOLDS
    return [place == number for number in range(_FOLDS)]


def _cap_tuning_rows(tuning: Mask) -> Ints:
    rows = np.flatnonzero(tuning)
    return rows[subsample(len(rows), _MAX_TUNING_ROWS)]
