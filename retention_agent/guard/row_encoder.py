"""Encodes any rows of the source as the sample was encoded. It can be pickled, and runs on the workers."""

from dataclasses import dataclass, field, replace

import pyarrow as pa

from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.matrix import Labels, Matrix, RowExtras
from retention_agent.features.sparse import SparseEncoder
from retention_agent.policy.model import Target


@dataclass(frozen=True)
class RowEncoder:
    dense: Encoder
    targets: tuple[tuple[Target, LabelEncoder], ...]
    sparse: SparseEncoder = field(default_factory=SparseEncoder)

    @property
    def columns(self) -> frozenset[str]:
        """The columns that `transform` reads."""
        names = (feature.name for feature in self.dense.features)
        return frozenset([*names, *self.sparse.names, *(target.column for target, _ in self.targets)])

    def labels(self, table: pa.Table) -> tuple[Labels, ...]:
        """The labels for each target."""
        return tuple(encoder.transform(table[target.column]) for target, encoder in self.targets)

    def transform(self, table: pa.Table, position: int = 0) -> tuple[Matrix, Labels | None]:
        """The inputs and the labels for the target at this position."""
        labels = self.labels(table)
        extras = RowExtras(self.sparse.transform(table), None, labels[:position] + labels[position + 1 :])
        ignored = self.targets[position][0].ignore if labels else ()
        x = replace(self.dense.transform(table), extras=extras.without(ignored))
        return x, labels[position] if labels else None
