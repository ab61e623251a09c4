"""A sample as a feature matrix and labels, with estimates of row counts in the whole source."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix
from retention_agent.guard.sample import KEPT, Sample
from retention_agent.ledger.reserve_file import UNREAD
from retention_agent.policy.model import Metric, Policy, Task
from retention_agent.selectors.base import Selector


@contextmanager
def with_policy_location(policy: Policy, key: str) -> Iterator[None]:
    """Prefixes a `UsageError` from a lower layer with the line of the policy that it is about."""
    try:
        yield
    except UsageError as error:
        raise policy.error(key, str(error)) from error


@dataclass(frozen=True)
class EncodedSample:
    policy: Policy
    sample: Sample
    encoder: Encoder
    x: Matrix
    label_encoder: LabelEncoder | None
    y: Labels | None
    leaking_columns: tuple[str, ...] = ()
    """Columns that reveal the target, and that neither models nor selectors are shown."""

    @classmethod
    def of(cls, policy: Policy, sample: Sample, task: Task | None = None) -> EncodedSample:
        """Encodes the sample. `task` applies where the policy names none; without either it is inferred."""
        table, label_encoder, y = sample.table, None, None
        if policy.target is not None:
            with with_policy_location(policy, "target"):
                if policy.target not in table.column_names:
                    raise UsageError(f"no file has a column {policy.target!r}: name one that exists")
                if table[policy.target].type == UNREAD:
                    raise UsageError(
                        "the target holds bytes or nested values: choose a column of labels or numbers"
                    )
                label_encoder = LabelEncoder.fit(table[policy.target], policy.task or task)
                y = label_encoder.transform(table[policy.target])
        split = {name for name in (policy.guard.split.time, policy.guard.split.group) if name}
        excluded = {*policy.ignore, *([policy.target] if policy.target else [])}
        encoder = Encoder.fit(table, excluded, sample.fixed | sample.partitions | split)
        return cls(policy, sample, encoder, encoder.transform(table), label_encoder, y)

    @cached_property
    def steps(self) -> dict[int, Selector]:
        """The selectors that are fitted on the sample, by position in `policy.forget`."""
        return {
            position: step
            for position, step in enumerate(self.policy.forget)
            if isinstance(step, Selector) and not step.removes_duplicate_rows
        }

    @property
    def metric(self) -> Metric:
        regression = self.y is not None and self.y.regression
        metric = self.policy.guard.metric or ("r2" if regression else "accuracy")
        if regression != (metric == "r2"):
            raise self.policy.error(
                "guard.metric",
                f"{metric} does not measure "
                f"{'regression' if regression else 'classification'}: choose another metric, or set `task`",
            )
        return metric

    @cached_property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.x.features]

    @property
    def class_hashes(self) -> tuple[str, ...]:
        return self.label_encoder.hashes if self.label_encoder else ()

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        """The classes as results show them. Results outlive deletions, so a deleting policy numbers them."""
        names = self.label_encoder.names if self.label_encoder else ()
        if self.policy.deletes and not {name.lower() for name in names} <= {"true", "false", "0", "1"}:
            return tuple(f"class {number}" for number in range(1, len(names) + 1))
        return names

    def columns_except(self, excluded: Collection[str] = ()) -> Mask:
        """The features that are neither excluded nor leaking."""
        hidden = {*excluded, *self.leaking_columns}
        return np.array([name not in hidden for name in self.feature_names], bool)

    @cached_property
    def blanked_columns(self) -> set[str]:
        """The features in which a missing value may have been taken by an earlier run."""
        earlier = self.sample.seen & self.sample.hot
        return {
            name
            for column, name in enumerate(self.feature_names)
            if name in self.sample.blanked and np.isnan(self.x.values[earlier, column]).any()
        }

    @cached_property
    def taken_by_rules(self) -> Mask:
        rules = [position for position, step in enumerate(self.policy.forget) if step.is_rule]
        return np.isin(self.sample.taken_by, rules)

    @cached_property
    def taken_as_duplicates(self) -> Mask:
        return (self.sample.taken_by != KEPT) & ~self.taken_by_rules

    @cached_property
    def row_weights(self) -> Floats:
        """How many hot rows of the source each row represents. The stored reserve is sampled in full."""
        sample = self.sample
        return np.where(sample.reserve, 1, 1 / sample.share) * sample.hot

    def count(self, rows: Mask | None = None) -> float:
        """An estimate of the number of such rows in the source; by default, of all its hot rows."""
        return float(self.row_weights.sum() if rows is None else self.row_weights[rows].sum())

    def count_by_class(self, rows: Mask) -> dict[str, float]:
        """`count` by the hash of each class. The empty key counts the rows that have no class."""
        if self.y is None or self.y.regression:
            return {"": self.count(rows)}
        counts = np.bincount(self.y.values[rows] + 1, self.row_weights[rows], self.y.classes + 1)
        return dict(zip(("", *self.class_hashes), counts.tolist(), strict=False))
