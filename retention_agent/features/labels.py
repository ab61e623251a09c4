"""Encodes the target column as class codes or numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Ints, Labels
from retention_agent.features.values import (
    Column,
    ValueKind,
    encode_text,
    infer_kind,
    stable_hash,
    to_numbers,
)
from retention_agent.policy.model import Task

MAX_CLASSES = 1000
_MAX_INTEGER_CLASSES = 30


@dataclass(frozen=True)
class LabelEncoder:
    """Maps a target column to `Labels`. It is fitted on a sample and applied to any later rows."""

    task: Task
    kind: ValueKind
    names: tuple[str, ...] = ()
    """The classes in the order of their codes."""

    @property
    def hashes(self) -> tuple[str, ...]:
        """A hash of each class name, for the guard's state, which must hold no row's text."""
        return tuple(map(stable_hash, self.names))

    @classmethod
    def fit(cls, column: Column, task: Task | None = None) -> LabelEncoder:
        """Learn the classes of a column, and infer the task if none is given.

        Text, booleans and up to 30 different whole numbers are inferred to be classes.
        """
        kind = "number" if column.null_count == len(column) else infer_kind(column)
        if kind is None:
            raise UsageError(f"the target holds {column.type} values: choose a column of labels or numbers")
        task = task or _infer_task(column, kind)
        if task == "regression":
            if kind == "text":
                raise UsageError(
                    "the target holds text, but `task: regression` needs numbers: set `task: classification`"
                )
            return cls(task, kind)
        codes, names = _class_codes(column, kind)
        used = [names[code] for code in np.unique(codes[codes >= 0])]
        if len(used) > MAX_CLASSES:
            advice = "choose another target" if kind == "text" else "set `task: regression`"
            raise UsageError(
                f"the target has {len(used):,} classes, above the limit of {MAX_CLASSES:,}: {advice}"
            )
        return cls(task, kind, tuple(sorted(used) if kind == "text" else used))

    def transform(self, column: Column) -> Labels:
        """Encode a column. A class that the fit did not see counts as no label, so its rows stay."""
        if self.task == "regression":
            values = to_numbers(column)
            return Labels(np.where(np.isfinite(values), values, np.nan))
        codes, names = _class_codes(column, self.kind)
        code_of = {name: code for code, name in enumerate(self.names)}
        fitted_codes = np.array([*(code_of.get(name, -1) for name in names), -1], np.int32)
        return Labels(fitted_codes[codes], max(1, len(code_of)))


def _infer_task(column: Column, kind: ValueKind) -> Task:
    if kind in ("text", "boolean"):
        return "classification"
    values = to_numbers(column)
    finite = values[np.isfinite(values)]
    distinct = np.unique(finite)
    few_values = len(distinct) <= min(_MAX_INTEGER_CLASSES, len(finite) / 2)
    integer_classes = few_values and bool((distinct == np.floor(distinct)).all())
    return "classification" if kind == "number" and (integer_classes or len(distinct) <= 2) else "regression"


def _class_codes(column: Column, kind: ValueKind) -> tuple[Ints, list[str]]:
    """Each row's position in a list of class names, or -1, and that list.

    `1` and `1.0` are one class, as are `True` and `true`.
    """
    if kind == "text":
        encoded = encode_text(column)
        return encoded.codes, encoded.distinct.to_pylist()
    values = to_numbers(column) + 0.0
    distinct = np.unique(values[np.isfinite(values)])
    codes = np.where(np.isfinite(values), np.searchsorted(distinct, values), -1)
    boolean_names = {0.0: "false", 1.0: "true"} if kind == "boolean" else {}
    return codes, [boolean_names.get(value) or repr(value).removesuffix(".0") for value in distinct.tolist()]
