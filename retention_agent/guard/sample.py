"""The guard's input: a sample of the source, with what is known of each row."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from retention_agent.features.matrix import Ints, Mask

KEPT = -1
StepIndices = NDArray[np.int16]
"""For each row, the position in `policy.forget` of the step that takes it, or `KEPT`."""
BatchFunction = Callable[[pa.Table, int], Any]
"""Takes some rows and a seed, and gives a value that can be added to another. It can be pickled."""


@dataclass(frozen=True)
class Sample:
    """A uniform sample of the hot rows in file order, then every row of the stored reserve."""

    table: pa.Table
    """The values under one schema, with the partition columns. Reserve rows are as they were first read."""
    share: float
    """The share of the hot rows that was sampled: 1 unless memory is short."""
    file: Ints
    """A number for each row's file."""
    hot: Mask
    """False for reserve rows that an earlier run took from the source."""
    eligible: Mask
    """Rows that selectors may take: hot, not protected, not yet judged, and not needed to infer a type."""
    seen: Mask
    """Rows that were in the source when an earlier plan was applied. They can't join the reserve."""
    reserve: Mask
    """Rows that an earlier run put in the reserve."""
    taken_by: StepIndices
    """The first rule or `duplicates` step that takes each row in this run."""
    partitions: frozenset[str] = frozenset()
    fixed: frozenset[str] = frozenset()
    """Columns that no selector may forget."""
    blanked: frozenset[str] = frozenset()
    """Columns from which earlier runs took values, so that a NULL in a seen row may not be data."""
    rule_columns: frozenset[str] = frozenset()
    """Columns that a `columns` rule takes in this run."""
    column_bytes: Mapping[str, int] = field(default_factory=dict)
    """The size of each column's values in the source, before any was left out of `table`."""
    capacity: float = np.inf
    """How many such rows fit in memory."""
    sum_unsampled: Callable[[Collection[str], BatchFunction], Iterator[Any]] | None = None
    """Reads these columns of the hot rows outside the sample, and gives a function's sum for each file."""


def reaches_step(taken_by: StepIndices, step: int) -> Mask:
    """The rows that no step before this one takes."""
    return (taken_by == KEPT) | (taken_by > step)
