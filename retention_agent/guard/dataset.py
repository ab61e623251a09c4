"""A sample as arrays, with what earlier runs did to it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix
from retention_agent.guard.interface import KEPT, Sample
from retention_agent.guard.state import GuardState
from retention_agent.ledger.reserve_file import UNREAD
from retention_agent.planner.apply_rules import finds_repeats
from retention_agent.policy.model import Metric, Policy
from retention_agent.selectors.base import Selector


@contextmanager
def with_policy_location(policy: Policy, key: str) -> Iterator[None]:
    """Say which line of the policy a lower layer's complaint is about."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{policy.where(key)}: {error}") from error


def learned_steps(policy: Policy) -> dict[int, Selector]:
    """By position. Duplicate rows are found across all files, before any sample is drawn."""
    return {
        position: step
        for position, step in enumerate(policy.forget)
        if isinstance(step, Selector) and not finds_repeats(step)
    }


@dataclass(frozen=True)
class LearningData:
    policy: Policy
    sample: Sample
    memory: GuardState
    encoder: Encoder
    x: Matrix
    target: LabelEncoder | None
    y: Labels | None
    giveaways: tuple[str, ...] = ()
    """Columns that neither models nor selectors are shown."""

    @classmethod
    def of(cls, policy: Policy, sample: Sample, memory: GuardState) -> LearningData:
        table, target, y = sample.table, None, None
        if policy.target is not None:
            with with_policy_location(policy, "target"):
                if policy.target not in table.column_names:
                    raise UsageError(f"no file has a column {policy.target!r}: name one that exists")
                if table[policy.target].type == UNREAD:
                    raise UsageError(
                        "the target holds bytes or nested values: choose a column of labels or numbers"
                    )
                # The task stays as first inferred, though the rows that are left might suggest another.
                task = policy.task or (memory.task if memory.target == policy.target else None)
                target = LabelEncoder.fit(table[policy.target], task)
                y = target.transform(table[policy.target])
        split = {name for name in (policy.guard.split.time, policy.guard.split.group) if name}
        excluded = {*policy.ignore, *([policy.target] if policy.target else [])}
        encoder = Encoder.fit(table, excluded, sample.fixed | sample.partitions | split)
        return cls(policy, sample, memory, encoder, encoder.transform(table), target, y)

    @cached_property
    def steps(self) -> dict[int, Selector]:
        return learned_steps(self.policy)

    @property
    def metric(self) -> Metric:
        regression = self.y is not None and self.y.regression
        metric = self.policy.guard.metric or ("r2" if regression else "accuracy")
        if regression != (metric == "r2"):
            raise UsageError(
                f"{self.policy.where('guard.metric')}: {metric} does not measure "
                f"{'regression' if regression else 'classification'}: choose another metric, or set `task`"
            )
        return metric

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.x.features]

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        """Results are kept for good, so a policy that deletes rows names no label but true and false."""
        names = tuple(self.target.names) if self.target else ()
        deletes = self.policy.action == "delete" or self.policy.delete_after is not None
        if deletes and not {name.lower() for name in names} <= {"true", "false", "0", "1"}:
            return tuple(f"class {number}" for number in range(1, len(names) + 1))
        return names

    def columns_but(self, left_out: Collection[str] = ()) -> Mask:
        return np.array([name not in left_out and name not in self.giveaways for name in self.names], bool)

    @cached_property
    def blanks(self) -> set[str]:
        """Columns in which a missing value may be the agent's own doing."""
        earlier = self.sample.seen & self.sample.hot
        return {
            name
            for column, name in enumerate(self.names)
            if name in self.sample.blanked and np.isnan(self.x.values[earlier, column]).any()
        }

    @cached_property
    def ordered(self) -> Mask:
        """The rows that a rule takes."""
        orders = [position for position, step in enumerate(self.policy.forget) if step.is_rule]
        return np.isin(self.sample.taken_by, orders)

    @cached_property
    def repeats(self) -> Mask:
        """The rows that a `duplicates` step takes."""
        return (self.sample.taken_by != KEPT) & ~self.ordered

    @cached_property
    def stands_for(self) -> Floats:
        """How many of the source's rows each row represents. The stored reserve is here in full."""
        sample = self.sample
        return np.where(sample.reserve, 1, 1 / sample.share) * sample.hot

    def count(self, rows: Mask | None = None) -> float:
        """An estimate of the number of such rows in the source."""
        return float(self.stands_for.sum() if rows is None else self.stands_for[rows].sum())

    @property
    def forgotten(self) -> float:
        return sum(self.memory.forgotten.values())

    def by_class(self, rows: Mask) -> dict[str, float]:
        """`count` for each class's hash, or under an empty key where there are no classes."""
        if self.target is None or self.y is None or self.y.regression:
            return {"": self.count(rows)}
        counts = np.bincount(self.y.values[rows] + 1, self.stands_for[rows], self.y.classes + 1)
        return dict(zip(("", *self.target.hashes), counts.tolist(), strict=False))

    def after_restores(self) -> LearningData:
        """More seen rows than the last run left means that a restore has brought some back."""
        sample, memory = self.sample, self.memory
        back = min(self.count(sample.seen) - memory.hot, self.count(sample.seen & sample.eligible))
        if not self.forgotten or back <= (0 if sample.share == 1 else 0.05 * memory.hot):
            return self
        left = max(1 - back / self.forgotten, 0)
        if left < 0.02:
            memory = replace(memory.without_baseline(), forgotten={}, judged=0.0)
        else:
            still = {key: count * left for key, count in memory.forgotten.items()}
            memory = replace(memory, forgotten=still, judged=memory.judged * left)
        return replace(self, memory=memory)
