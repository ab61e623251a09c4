"""Finds exact duplicates among rows or columns."""

from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
from blake3 import blake3
from pydantic import model_validator

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Labels, Mask, Matrix, canonical_bits
from retention_agent.policy.units import Names
from retention_agent.selectors.base import Context, Fit, Scores, Selector


class Duplicates(Selector):
    """Forgets rows or columns that repeat an earlier one exactly, in any file. It forgets nothing else."""

    lossless: ClassVar[bool] = True

    selector: Literal["duplicates"] = "duplicates"
    axis: Literal["rows", "columns"] = "rows"
    keys: Names = ()
    """Rows are duplicates when they agree in these columns. Default: all columns, the target included."""

    @property
    def repeatable(self) -> bool:
        return True

    @property
    def removes_duplicate_rows(self) -> bool:
        return self.axis == "rows"

    def named_columns(self) -> tuple[str, ...]:
        return self.keys

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.keys and self.axis == "columns":
            raise ValueError("`keys` says when two rows are the same: take it out, or use `axis: rows`")
        if self.fraction is not None:
            raise ValueError("duplicates forgets every repeat and nothing else: take out `fraction`")
        return self

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        if self.axis == "columns":
            return Fit(columns=_repeated_columns(x))
        hashes = self._row_hashes(x, y)
        seen, first = np.unique(hashes, return_index=True)
        return Fit(rows=_scores(_mask_except(first, len(x))), scorer=partial(self._score_unseen, seen))

    def _score_unseen(self, seen: np.ndarray, x: Matrix, y: Labels | None) -> Scores:
        hashes = self._row_hashes(x, y)
        known = np.searchsorted(seen, hashes, "right") > np.searchsorted(seen, hashes)
        return _scores(known | _mask_except(np.unique(hashes, return_index=True)[1], len(x)))

    def _row_hashes(self, x: Matrix, y: Labels | None) -> np.ndarray:
        """A 128-bit hash of each row's key columns."""
        names = [feature.name for feature in x.features]
        if unknown := [key for key in self.keys if key not in names]:
            raise UsageError(f"duplicates: `keys` names {unknown[0]!r}, which is not an input column")
        columns = [x.values[:, names.index(name)] for name in self.keys] or list(x.values.T)
        if y is not None and not self.keys:
            columns.append(y.values)
        state = np.tile(np.array([1, 2], np.uint64), (len(x), 1))
        for column in columns:
            state ^= canonical_bits(column)[:, None]
            for shift, multiplier in (
                (30, 0xBF58476D1CE4E5B9),
                (27, 0x94D049BB133111EB),
                (31, 0x9E3779B97F4A7C15),
            ):
                state ^= state >> np.uint64(shift)
                state *= np.uint64(multiplier)
        return state.view("S16").ravel()


def _repeated_columns(x: Matrix) -> Scores:
    first: dict[tuple[str, bytes], int] = {}
    # Of two equal columns, one that has to stay is the original.
    for i in sorted(range(len(x.features)), key=lambda i: x.features[i].forgettable):
        first.setdefault((x.features[i].digest, blake3(canonical_bits(x.values[:, i]).tobytes()).digest()), i)
    return _scores(_mask_except(np.array(list(first.values()), int), len(x.features)))


def _mask_except(positions: np.ndarray, count: int) -> Mask:
    others = np.ones(count, bool)
    others[positions] = False
    return others


def _scores(repeats: Mask) -> Scores:
    return Scores(repeats.astype(float), repeats)
