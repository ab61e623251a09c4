"""The target column to labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Ints, Labels
from retention_agent.features.values import Column, Reading, numbers, reading, stable_hash, words
from retention_agent.policy.model import Task

MAX_CLASSES = 1000
_MAX_NUMBERED_CLASSES = 30


@dataclass(frozen=True)
class LabelEncoder:
    task: Task
    reading: Reading
    names: tuple[str, ...] = ()
    """The classes in the order of their codes."""

    @property
    def hashes(self) -> tuple[str, ...]:
        """What stands for the classes in the guard's record, which holds no row's text."""
        return tuple(map(stable_hash, self.names))

    @classmethod
    def fit(cls, column: Column, task: Task | None = None) -> LabelEncoder:
        """Without a task: text, booleans and up to 30 different whole numbers are classes."""
        kind = "number" if column.null_count == len(column) else reading(column)
        if kind is None:
            raise UsageError(f"the target holds {column.type} values: choose a column of labels or numbers")
        task = task or _infer_task(column, kind)
        if task == "regression":
            if kind == "text":
                raise UsageError(
                    "the target holds text, so it can't be regressed: set `task: classification`"
                )
            return cls(task, kind)
        codes, names = _classes(column, kind)
        used = [names[code] for code in np.unique(codes[codes >= 0])]
        if len(used) > MAX_CLASSES:
            advice = "choose another target" if kind == "text" else "set `task: regression`"
            raise UsageError(
                f"the target has {len(used):,} classes, above the limit of {MAX_CLASSES:,}: {advice}"
            )
        return cls(task, kind, tuple(sorted(used) if kind == "text" else used))

    def transform(self, column: Column) -> Labels:
        """A class that the fit did not see counts as no label, so its rows stay."""
        if self.task == "regression":
            values = numbers(column)
            return Labels(np.where(np.isfinite(values), values, np.nan))
        codes, names = _classes(column, self.reading)
        code = {word: position for position, word in enumerate(self.names)}
        known = np.array([*(code.get(name, -1) for name in names), -1], np.int32)
        return Labels(known[codes], max(1, len(code)))


def _infer_task(column: Column, kind: Reading) -> Task:
    if kind in ("text", "boolean"):
        return "classification"
    values = numbers(column)
    finite = values[np.isfinite(values)]
    distinct = np.unique(finite)
    few = len(distinct) <= min(_MAX_NUMBERED_CLASSES, len(finite) / 2)
    numbered = few and bool((distinct == np.floor(distinct)).all())
    return "classification" if kind == "number" and (numbered or len(distinct) <= 2) else "regression"


def _classes(column: Column, kind: Reading) -> tuple[Ints, list[str]]:
    """Each row's position in a list of names, or -1. `1` and `1.0` are one class, as are `True`, `true`."""
    if kind == "text":
        found = words(column)
        return found.codes, found.distinct.to_pylist()
    values = numbers(column) + 0.0
    distinct = np.unique(values[np.isfinite(values)])
    codes = np.where(np.isfinite(values), np.searchsorted(distinct, values), -1)
    spelt = {0.0: "false", 1.0: "true"} if kind == "boolean" else {}
    return codes, [spelt.get(value) or repr(value).removesuffix(".0") for value in distinct.tolist()]
