"""A sample as a feature matrix and labels, with estimates of row counts in the whole source."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix, RowExtras
from retention_agent.features.sparse import SparseEncoder
from retention_agent.guard.row_encoder import RowEncoder
from retention_agent.guard.sample import KEPT, Sample
from retention_agent.guard.state import GuardState
from retention_agent.policy.model import Metric, Policy, Target, Task, measures
from retention_agent.selectors.base import Selector

_BYTES_PER_WEIGHT = 1000
"""Of `limits.memory`, for each weight of a sparse feature: L-BFGS holds some 25 copies, beside all else."""


@contextmanager
def with_policy_location(policy: Policy, key: str) -> Iterator[None]:
    """Prefixes a `UsageError` from a lower layer with the line of the policy that it is about."""
    try:
        yield
    except UsageError as error:
        raise policy.error(key, str(error)) from error


@dataclass(frozen=True)
class EncodedSample:
    """The sample as the models of one target see it."""

    policy: Policy
    sample: Sample
    row_encoder: RowEncoder
    all_inputs: Matrix
    labels: tuple[Labels, ...]
    position: int = 0
    """The target's position in the policy. The selectors are fitted for the first."""
    leaking_columns: tuple[str, ...] = ()
    """Columns that reveal the target, and that neither models nor selectors are shown."""

    @classmethod
    def of(cls, policy: Policy, sample: Sample, state: GuardState) -> EncodedSample:
        """Encodes the sample for the first target, as yet without sparse features."""
        table, targets = sample.table, []
        for position, target in enumerate(policy.target):
            with with_policy_location(policy, policy.target_key(position)):
                if target.column not in table.column_names:
                    raise UsageError(f"no file has a column {target.column!r}: name one that exists")
                if pa.types.is_list(table[target.column].type):
                    raise UsageError(
                        "the target holds bytes or nested values: choose a column of labels or numbers"
                    )
                # The task stays as first inferred, though the rows that are left might suggest another.
                task = target.task or policy.task or state.of_target(target.column).task
                targets.append((target, LabelEncoder.fit(table[target.column], task)))
        split = {name for name in (policy.guard.split.time, policy.guard.split.group) if name}
        excluded = {*policy.ignore, *(target.column for target in policy.target)}
        dense = Encoder.fit(table, excluded, sample.fixed | sample.partitions | split)
        encoder = RowEncoder(dense, tuple(targets))
        return cls(policy, sample, encoder, dense.transform(table), encoder.labels(table))

    def with_sparse_features(self, reserve: Mask) -> EncodedSample:
        """Adds text, ids and vectors. The reserve's single tokens count if other rows may have them."""
        inputs, outputs = (
            self.sample.table.select(self.input_names),
            max([1, *(y.classes for y in self.labels)]),
        )
        max_width = self.policy.limits.memory // _BYTES_PER_WEIGHT // outputs
        sparse = SparseEncoder.fit(inputs, self.x.features, reserve & (self.sample.share < 1), max_width)
        x = replace(self.all_inputs, extras=RowExtras(sparse.transform(inputs)))
        return replace(self, row_encoder=replace(self.row_encoder, sparse=sparse), all_inputs=x)

    @property
    def input_names(self) -> list[str]:
        """The columns that some model could be given."""
        excluded = {*self.policy.ignore, *(target.column for target in self.policy.target)}
        excluded |= self.sample.rule_columns - set(self.feature_names)
        return [name for name in self.sample.table.column_names if name not in excluded]

    @property
    def target(self) -> Target | None:
        return self.policy.target[self.position] if self.labels else None

    @property
    def label_encoder(self) -> LabelEncoder | None:
        return self.row_encoder.targets[self.position][1] if self.labels else None

    @property
    def y(self) -> Labels | None:
        return self.labels[self.position] if self.labels else None

    @cached_property
    def labelled(self) -> Mask:
        """The rows with a value of any target."""
        return np.any([labels.known for labels in self.labels], axis=0)

    @cached_property
    def in_labelled_file(self) -> Mask:
        """A file with no label at all is waiting for labels or predictions."""
        return np.isin(self.sample.file, self.sample.file[self.labelled])

    @property
    def draws_fair_sample(self) -> bool:
        """Whether some step gives every row the same chance."""
        return any(step.equal_chance for step in self.steps.values())

    @cached_property
    def x(self) -> Matrix:
        others = self.labels[: self.position] + self.labels[self.position + 1 :]
        extras = RowExtras(self.all_inputs.extras.sparse, self.sample.file, others)
        return replace(self.all_inputs, extras=extras.without(self.target.ignore if self.target else ()))

    @cached_property
    def steps(self) -> dict[int, Selector]:
        """The selectors that are fitted on the sample, by position in `policy.forget`."""
        return {
            position: step.for_sampled_source() if self.sample.share < 1 else step
            for position, step in enumerate(self.policy.forget)
            if isinstance(step, Selector) and not step.removes_duplicate_rows
        }

    @cached_property
    def metrics(self) -> tuple[Metric, ...]:
        assert self.target is not None and self.y is not None
        task: Task = "regression" if self.y.regression else "classification"
        for key, metric in self.policy.unfit_metrics(self.position, task):
            raise self.policy.error(
                key, f"{metric} does not measure {task}: choose another metric, or set `task`"
            )
        named = self.target.metric or self.policy.guard.metric
        fitting = tuple(dict.fromkeys(metric for metric in named if measures(metric, task)))
        return fitting or (("r2",) if self.y.regression else ("accuracy", "auc"))

    @property
    def metric_key(self) -> str:
        return " ".join(self.metrics)

    @cached_property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.all_inputs.features]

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
        """The features that are not excluded, leaking or ignored for this target."""
        hidden = {*excluded, *self.leaking_columns, *(self.target.ignore if self.target else ())}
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
