"""Which rows are set aside to measure with."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.guard.keys import Keys, uniform

SHARE = 0.24
"""Of the rows, until the cap. A sixth of them tell models when to stop, and the others measure."""
CAP = 60_000
_RARE_CLASS_ROWS = 600
_MAX_PREDICTIONS = 3_000_000
_SIDE, _ROW = 1 << 32, 2 << 32


@dataclass(frozen=True)
class Arrivals:
    """The rows of a sample, as the reserve sees them."""

    y: Labels
    keys: Keys
    """Equal for twins, or with a group split for a group."""
    old: Mask
    """In the reserve already."""
    new: Mask
    """Not seen by an earlier run. Only these may join: survivors would flatter the measurement."""
    share: float
    population: Floats
    """The rows that the source has ever had, for each class; one number for regression."""
    salt: int

    @property
    def strata(self) -> Ints:
        return np.zeros(len(self.keys), np.intp) if self.y.regression else np.maximum(self.y.values, 0)

    @property
    def cap(self) -> int:
        return min(CAP, _MAX_PREDICTIONS // len(self.population))

    @property
    def rate(self) -> float:
        """The share of all rows that the reserve holds."""
        return min(SHARE * self.share, self.cap / max(self.population.sum(), 1))


@dataclass(frozen=True)
class Reserve:
    rows: Mask
    held: Mask
    """No selector or model is fitted on these: the reserve, and its twins, groups or period."""
    weights: Floats


def by_content(rows: Arrivals) -> Reserve:
    wanted = min(_RARE_CLASS_ROWS, rows.cap / len(rows.population)) / np.maximum(rows.population, 1)
    rates = np.clip(wanted, rows.rate, SHARE * rows.share)
    rate = rates[rows.strata]
    old = _thinned(rows, rates)
    drawn = uniform(rows.keys, rows.salt + _SIDE) < rate / rows.share
    trained_on = np.isin(rows.keys, rows.keys[~rows.new & ~old])
    chosen = old | (rows.new & rows.y.known & ((drawn & ~trained_on) | np.isin(rows.keys, rows.keys[old])))
    return Reserve(chosen, np.isin(rows.keys, rows.keys[chosen]), rates.min() / rate)


def by_group(rows: Arrivals) -> Reserve:
    """The cap thins the rows of the groups that are set aside, since it is groups that make a sample fair."""
    side = uniform(rows.keys, rows.salt + _SIDE) < SHARE
    drawn = uniform(np.arange(len(side)), rows.salt + _ROW) < rows.rate / (SHARE * rows.share)
    old = _thinned(rows, np.full(len(rows.population), rows.rate))
    chosen = old | (side & rows.new & rows.y.known & drawn)
    return Reserve(chosen, side | np.isin(rows.keys, rows.keys[chosen]), np.ones(len(side)))


def by_time(rows: Arrivals, times: Floats) -> Reserve:
    """The newest rows. One instant is never split, and rows without a time never join."""
    chosen = rows.old
    able = np.flatnonzero((rows.old | rows.new) & rows.y.known & ~np.isnan(times))
    if rows.new.any() and len(able):
        count = int(np.clip(rows.rate * rows.population.sum(), 1, len(able)))
        start = np.sort(times[able])[-count]
        later = times[able][times[able] > start]
        if start == np.nanmin(times) and len(later):
            start = later.min()
        newest = able[times[able] >= start]
        chosen = np.zeros(len(times), bool)
        chosen[newest[np.argsort(uniform(rows.keys[newest], rows.salt + _ROW))[: rows.cap]]] = True
    period = times >= np.nanmin(times[chosen], initial=np.inf)
    return Reserve(chosen, period | np.isin(rows.keys, rows.keys[chosen]), np.ones(len(times)))


def _thinned(rows: Arrivals, rates: Floats) -> Mask:
    """The old reserve, less the rows that must make way so that every age of data has its share."""
    if not rows.new.any():
        return rows.old
    known, size = rows.y.known, len(rates)
    arrived = np.bincount(rows.strata[rows.new & known], minlength=size) / rows.share
    quota = rates * np.maximum(rows.population - arrived, 0)
    count = np.bincount(rows.strata[rows.old & known], minlength=size)
    # The margin is the chance variation of a draw by hash, which is no reason to release rows.
    chance = np.where(count > quota + 4 * np.sqrt(quota) + 10, quota / np.maximum(count, 1), 1)
    fresh_draw = uniform(rows.keys, rows.salt + _ROW + int(rows.population.sum()))
    return rows.old & (fresh_draw < chance[rows.strata])
