"""What `status` reports."""

from dataclasses import dataclass, field
from datetime import datetime

from retention_agent.ledger.results import Problem, TierTotal
from retention_agent.report.savings import Saving


@dataclass(frozen=True)
class LastRun:
    run: str
    time: datetime
    status: str


@dataclass(frozen=True)
class PolicyStatus:
    policy: str
    source: str
    hot_bytes: int | None
    """As of the last run."""
    archived_bytes: int
    reclaimed_bytes: int
    archived_rows: int
    deleted_rows: int
    files_thinned: int
    tiers: tuple[TierTotal, ...]
    loss_bound: float | None
    max_loss: float | None
    last_run: LastRun | None
    next_run: datetime | None
    unfinished_run: str | None
    """A run that is under way, or was interrupted."""
    saving: Saving = field(default_factory=Saving)
    lost_rows: int = 0
    """Those whose parts a repair has given up."""
    problems: tuple[Problem, ...] = ()
    """Damage that a quick look or the last `verify` has found."""

    exit_code = 0


@dataclass(frozen=True)
class Thinning:
    run: str
    time: datetime
    steps: tuple[str, ...]
    kind: str
    rows: int
    columns: tuple[str, ...]
    archived_in: str | None
    """None if it was deleted."""


@dataclass(frozen=True)
class FileStatus:
    path: str
    thinned: bool | None
    """None when no known policy covers the file."""
    policy: str | None = None
    policy_file: str | None = None
    rows_original: int | None = None
    rows_hot: int | None = None
    takes: tuple[Thinning, ...] = ()
    hold_until: datetime | None = None
    undo: str | None = None
    """The command that puts the data back."""
    note: str | None = None

    exit_code = 0


@dataclass(frozen=True)
class Statuses:
    policies: tuple[PolicyStatus, ...]
    errors: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return int(bool(self.errors))
