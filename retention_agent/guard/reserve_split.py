"""Chooses the reserve: the rows that are held out, in every run, to measure accuracy on."""

from dataclasses import dataclass

import numpy as np

from retention_agent.features.matrix import Floats, Ints, Labels, Mask
from retention_agent.guard.row_hashes import Hashes, uniform

RESERVE_SHARE = 0.24
"""Of the rows, until the cap. A sixth of them tell models when to stop, and the others measure."""
MAX_RESERVE_ROWS = 60_000
_RARE_CLASS_ROWS = 600
_MAX_PREDICTIONS, _MIN_CAP = 3_000_000, 3000
_SIDE_SALT, _ROW_SALT = 1 << 32, 2 << 32


@dataclass(frozen=True)
class ReserveInput:
    """What the choice needs to know about the rows of a sample."""

    y: Labels
    hashes: Hashes
    """Equal for duplicates, or with a group split for a group."""
    old: Mask
    """In the reserve already."""
    new: Mask
    """Not seen by an earlier run. Only these may join: survivors would flatter the measurement."""
    share: float
    """The share of the source that was sampled."""
    population: Floats
    """The rows that the source has ever had, for each class; one number for regression."""
    salt: int
    labelled: Mask
    """The rows with a value of any target."""
    capacity: float = np.inf
    """How many rows fit in memory."""
    fair_among: Mask | None = None
    """Where the reserve stays in a fair sample, the rows that all have the same chance to join it."""

    @property
    def joining(self) -> Mask:
        return self.new & (self.labelled if self.fair_among is None else self.fair_among)

    @property
    def strata(self) -> Ints:
        return np.zeros(len(self.hashes), np.intp) if self.y.regression else np.maximum(self.y.values, 0)

    @property
    def cap(self) -> int:
        fitting = max(RESERVE_SHARE * self.capacity, _MIN_CAP)
        return int(min(MAX_RESERVE_ROWS, _MAX_PREDICTIONS // len(self.population), fitting))

    @property
    def rate(self) -> float:
        """The share of all rows that the reserve holds."""
        return min(RESERVE_SHARE * self.share, self.cap / max(self.population.sum(), 1))


@dataclass(frozen=True)
class ReserveSplit:
    rows: Mask
    held_out: Mask
    """No selector or model is fitted on these: the reserve, and its duplicates, groups or period."""
    weights: Floats
    """Each row's weight in a metric, which is below 1 for a class that is over-sampled."""


def split_by_content(rows: ReserveInput) -> ReserveSplit:
    """Draws new rows by their hash, with a higher rate for rare classes."""
    wanted = min(_RARE_CLASS_ROWS, rows.cap / len(rows.population)) / np.maximum(rows.population, 1)
    rates = np.clip(wanted, rows.rate, RESERVE_SHARE * rows.share if rows.fair_among is None else rows.rate)
    rate = rates[rows.strata]
    old = _shrink_old_reserve(rows, rates)
    drawn = uniform(rows.hashes, rows.salt + _SIDE_SALT) < rate / rows.share
    trained_on = np.isin(rows.hashes, rows.hashes[~rows.new & ~old])
    chosen = old | (rows.joining & ((drawn & ~trained_on) | np.isin(rows.hashes, rows.hashes[old])))
    return ReserveSplit(chosen, np.isin(rows.hashes, rows.hashes[chosen]), rates.min() / rate)


def split_by_group(rows: ReserveInput) -> ReserveSplit:
    """Holds out whole groups. Above the cap it keeps fewer rows of each, since the groups are the sample."""
    side = uniform(rows.hashes, rows.salt + _SIDE_SALT) < RESERVE_SHARE
    drawn = uniform(np.arange(len(side)), rows.salt + _ROW_SALT) < rows.rate / (RESERVE_SHARE * rows.share)
    old = _shrink_old_reserve(rows, np.full(len(rows.population), rows.rate))
    chosen = old | (side & rows.joining & drawn)
    return ReserveSplit(chosen, side | np.isin(rows.hashes, rows.hashes[chosen]), np.ones(len(side)))


def split_by_time(rows: ReserveInput, times: Floats) -> ReserveSplit:
    """Holds out the newest rows. One instant is never split, and rows without a time never join."""
    chosen = rows.old
    able = np.flatnonzero((rows.old | rows.new) & rows.labelled & ~np.isnan(times))
    if rows.new.any() and len(able):
        count = int(np.clip(rows.rate * rows.population.sum(), 1, len(able)))
        start = np.sort(times[able])[-count]
        later = times[able][times[able] > start]
        if start == np.nanmin(times) and len(later):
            start = later.min()
        newest = able[times[able] >= start]
        chosen = np.zeros(len(times), bool)
        chosen[newest[np.argsort(uniform(rows.hashes[newest], rows.salt + _ROW_SALT))[: rows.cap]]] = True
    period = times >= np.nanmin(times[chosen], initial=np.inf)
    return ReserveSplit(chosen, period | np.isin(rows.hashes, rows.hashes[chosen]), np.ones(len(times)))


def _shrink_old_reserve(rows: ReserveInput, rates: Floats) -> Mask:
    """The old reserve, cut to its quota so that old and new data are in proportion."""
    if not rows.new.any():
        return rows.old
    known, size = rows.labelled, len(rates)
    arrived = np.bincount(rows.strata[rows.new & known], minlength=size) / rows.share
    quota = rates * np.maximum(rows.population - arrived, 0)
    count = np.bincount(rows.strata[rows.old & known], minlength=size)
    # The margin is the chance variation of a draw by hash, which is no reason to release rows.
    chance = np.where(count > quota + 4 * np.sqrt(quota) + 10, quota / np.maximum(count, 1), 1)
    fresh_draw = uniform(rows.hashes, rows.salt + _ROW_SALT + int(rows.population.sum()))
    return rows.old & (fresh_draw < chance[rows.strata])
