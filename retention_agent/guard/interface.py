"""What the learned steps are given, and what they decide."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from retention_agent.features.matrix import Ints, Mask
from retention_agent.ledger.impact import Findings, Impact

KEPT = -1
"""In a `taken_by` array: no step takes this row. Other values are positions in `policy.forget`."""

Steps = NDArray[np.int16]


@dataclass(frozen=True)
class Sample:
    """A uniform sample of the hot rows in file order, then every row of the stored reserve."""

    table: pa.Table
    """Values under one schema, with the partition columns. Reserve rows are as first seen."""
    share: float
    """The share of the hot rows that is here: 1 unless memory is short."""
    file: Ints
    """A number for each row's file."""
    hot: Mask
    """False for reserve rows that an earlier run took from the source."""
    eligible: Mask
    """Learned steps may take it: hot, not protected, not a witness and not yet judged."""
    seen: Mask
    """An earlier decision that was applied had this row's file up to here. It can't join the reserve."""
    reserve: Mask
    """An earlier run put it in the reserve."""
    taken_by: Steps
    """The first rule or `duplicates` step that takes it in this run."""
    partitions: frozenset[str] = frozenset()
    fixed: frozenset[str] = frozenset()
    """Columns that no selector may forget."""
    blanked: frozenset[str] = frozenset()
    """Columns in which earlier runs took values: a NULL there in a seen row may not be data."""
    ordered_columns: frozenset[str] = frozenset()
    """Columns that a `columns` rule takes in this run."""


class RowScorer(Protocol):
    """A decision in a form that applies to the rows outside the sample. It can be pickled."""

    @property
    def final(self) -> bool:
        """Whether those rows count as judged."""

    @property
    def scores_rows(self) -> bool:
        """False if it would leave every row as it is, so that none need be read."""

    @property
    def columns(self) -> frozenset[str]:
        """Those that it reads."""

    def __call__(self, table: pa.Table, taken_by: Steps, seed: int) -> tuple[Steps, Mask]:
        """The rows' new `taken_by`, and which of them are judged."""


@dataclass(frozen=True)
class Decision:
    """The arrays have one value for each row of the sample."""

    taken_by: Steps
    judged: Mask
    """Rows that no later run may judge again."""
    reserve: Mask
    """The whole reserve from now on."""
    judge: RowScorer | None = None
    """Needed only when `Sample.share` is below 1."""
    columns: dict[str, int] = field(default_factory=dict)
    """The columns that selectors forget, each with its step."""
    impact: Impact | None = None
    findings: Findings | None = None
    vouched: bool = False
    """The guard certifies and enforces the learned steps, so the default `max_fraction` spares them."""
    refusal: str | None = None
    """Why the guard refuses the plan, and what would change that."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as why little or nothing goes."""
    memory: bytes | None = None
    """What the next run needs: the baseline, and the choices made. The ledger keeps it."""
