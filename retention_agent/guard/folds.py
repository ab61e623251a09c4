"""Which rows train, stop and test a model: the reserve, or cross-validation where it is too small."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Mask, subsample
from retention_agent.guard.keys import Keys, mix, uniform

_FOLDS = 4
_FEWEST_UNITS = 20
_MAX_TUNING_ROWS = 5000
_TUNING = 3 << 32


@dataclass(frozen=True)
class Fold:
    train: Mask
    """A model may be trained on these."""
    tuning: Ints
    test: Ints
    hidden: Mask
    """No selector may see these."""


def rows_to_certify(max_loss: float) -> int:
    """With fewer independent rows the margin of a bound alone would use up the budget."""
    return int(np.clip(10 / max(max_loss, 1e-9), 300, 5000))


def reserve_fold(reserve: Mask, held: Mask, usable: Mask, keys: Keys) -> Fold:
    tuning = uniform(keys, _TUNING) < 1 / 6
    return Fold(usable & ~held, _few(reserve & tuning), np.flatnonzero(reserve & ~tuning), held)


def can_certify(fold: Fold, keys: Keys, max_loss: float, grouped: bool) -> bool:
    units, needed = len(np.unique(keys[fold.test])), rows_to_certify(max_loss)
    enough = units >= (_FEWEST_UNITS if grouped else needed) and len(fold.test) >= needed
    return enough and len(fold.tuning) > 0 and bool(fold.train.any())


def cross_folds(testable: Mask, usable: Mask, keys: Keys, times: Floats | None, seed: int) -> list[Fold]:
    """Rows with one key stay together. With `times`, each period is tested on what came before it."""
    if times is None:
        repeats = int(np.clip(round(3000 / max(usable.sum(), 1)), 1, 3))
        tests = [test for repeat in range(repeats) for test in _dealt(keys, testable, seed + repeat)]
        splits = [(test, np.isin(keys, keys[test])) for test in tests]
    else:
        timed = testable & ~np.isnan(times)
        if not timed.any():
            return []
        starts = np.unique(np.quantile(times[timed], [0.4, 0.55, 0.7, 0.85], method="higher"))
        periods = zip(starts, [*starts[1:], np.inf], strict=True)
        splits = [(timed & (times >= start) & (times < end), times >= start) for start, end in periods]
    folds = []
    for number, (test, hidden) in enumerate(splits):
        tuning = testable & ~hidden & (uniform(keys, _TUNING + seed + number) < 0.12)
        # A handful of rows would stop a model at random, and it would miss them in training.
        tuning &= tuning.sum() >= 40
        train = usable & ~hidden & ~np.isin(keys, keys[tuning])
        if test.any() and train.any():
            folds.append(Fold(train, _few(tuning), np.flatnonzero(test), hidden))
    return folds


def _dealt(keys: Keys, testable: Mask, salt: int) -> list[Mask]:
    place = np.full(len(keys), -1)
    place[testable] = np.unique(mix(keys[testable], salt), return_inverse=True)[1] % _FOLDS
    return [place == number for number in range(_FOLDS)]


def _few(tuning: Mask) -> Ints:
    rows = np.flatnonzero(tuning)
    return rows[subsample(len(rows), _MAX_TUNING_ROWS)]
