"""What a plan does to accuracy. These values are stored in manifests, and hold no row's values."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class CurvePoint:
    kept: float
    """The share of this run's rows."""
    score: float
    random: float | None
    loss_bound: float | None = None
    bytes: int | None = None
    """The estimated size of the source at this point."""
    columns: float = 1.0
    """The share of the input columns."""


@dataclass(frozen=True)
class ModelScore:
    model: str
    guarded: bool
    before: float
    after: float
    loss_bound: float | None = None
    log_loss_before: float | None = None
    log_loss_after: float | None = None


@dataclass(frozen=True)
class GuardedScore:
    """One model's score in one metric, which the guard holds to the budget."""

    model: str
    metric: str
    before: float
    after: float
    loss_bound: float


@dataclass(frozen=True)
class ClassScore:
    label: str
    share_before: float
    share_after: float
    f1_before: float | None
    f1_after: float | None


@dataclass(frozen=True)
class Impact:
    metric: str
    model: str
    before: float
    after: float
    loss_bound: float
    """The upper bound on what selectors have cost over all runs: the highest of `checks`. Rules spend none
    of it."""
    kind: Literal["certified", "extrapolated", "estimate"]
    """`extrapolated` if the bound includes an estimate for rows that no model was trained on; `estimate` if
    the table is too small for a bound."""
    random: float
    """What a random sample of the same size scores."""
    task: str = "classification"
    max_loss: float = 0.01
    confidence: float = 0.95
    reserve_rows: int = 0
    sampled: bool = False
    """The models were fitted on a sample of the source."""
    unlabelled: float = 0.0
    """The share of rows that stay without a label, and that no point of the curve counts."""
    curve: tuple[CurvePoint, ...] = ()
    models: tuple[ModelScore, ...] = ()
    classes: tuple[ClassScore, ...] = ()
    confusion_before: tuple[tuple[int, ...], ...] = ()
    confusion_after: tuple[tuple[int, ...], ...] = ()
    target: str = ""
    checks: tuple[GuardedScore, ...] = ()
    unread: tuple[str, ...] = ()
    """The columns that no guarded model could read."""
    share_shift: float | None = None
    """For `balanced` and `coreset`: the largest change in the share of a class, or of rows without a
    label."""
    validation_shift: float | None = None
    """For those too: how far a cross-validation on the kept rows is above the true accuracy or R²."""
    fair_sample: bool = False
    """Whether the selectors gave every row the same chance."""
    targets: tuple["Impact", ...] = ()
    """The figures for every target. The other fields are those of the one nearest to its budget."""

    @property
    def is_biased(self) -> bool:
        """Whether the shifts are those of a selection that favours some rows."""
        return self.share_shift is not None and not self.fair_sample


@dataclass(frozen=True)
class Findings:
    """How the kept data differs from the whole, with or without a target."""

    column_scores: dict[str, float] = field(default_factory=dict)
    """From 0 to 1; higher is more useful."""
    shifts: dict[str, float] = field(default_factory=dict)
    """How far each column's distribution moved, as a total variation distance."""
    map_kept: tuple[tuple[int, ...], ...] = ()
    map_forgotten: tuple[tuple[int, ...], ...] = ()
    """Row counts on a grid over the first two principal components."""
