"""The results of `status` and `report`."""

from dataclasses import dataclass, field
from datetime import datetime

from retention_agent.ledger.marks import FileMark
from retention_agent.ledger.results import Problem, RunResult, TierTotal, Totals


@dataclass(frozen=True)
class Saving:
    """In dollars a month."""

    net: float = 0.0
    """`source` less the three costs. It can be negative."""
    source: float = 0.0
    """What the reclaimed bytes would cost in the source."""
    storage: float = 0.0
    """What the archive costs, with the guard's test rows."""
    minimums: float = 0.0
    """What minimum object sizes and minimum days add."""
    requests: float = 0.0
    """Writing and moving, spread over the time that the data stays."""
    assumed: bool = False
    """The policy gives no `price` for the source or the archive, so a list price is used."""


@dataclass(frozen=True)
class LastRun:
    run: str
    time: datetime
    status: str


@dataclass(frozen=True)
class TargetLoss:
    """What selectors have cost one target over all runs, beside the limit that the policy sets now."""

    target: str
    max_loss: float
    loss_bound: float | None = None
    """The highest of any guarded model and metric. Null until a run has measured it."""
    kind: str | None = None
    """As in `Impact`."""


@dataclass(frozen=True)
class PolicyStatus:
    policy: str
    source: str
    hot_bytes: int | None
    """The size of the source after the last run."""
    archived_bytes: int
    reclaimed_bytes: int
    archived_rows: int
    deleted_rows: int
    files_thinned: int
    tiers: tuple[TierTotal, ...]
    loss_bound: float | None
    max_loss: float | None
    """This and `loss_bound` are those of the target nearest to its limit."""
    last_run: LastRun | None
    next_run: datetime | None
    unfinished_run: str | None
    """A run that is under way, or was interrupted."""
    saving: Saving = field(default_factory=Saving)
    lost_rows: int = 0
    """Rows whose archive files are damaged or missing, and that `repair` has recorded as lost."""
    problems: tuple[Problem, ...] = ()
    """Damage that a quick check or the last `verify` has found."""
    loss_kind: str | None = None
    """The `kind` of `loss_bound`, as in `Impact`."""
    targets: tuple[TargetLoss, ...] = ()

    exit_code = 0


@dataclass(frozen=True)
class FileRemoval:
    """What one run removed from a file."""

    run: str
    time: datetime
    steps: tuple[str, ...]
    kind: str
    rows: int
    columns: tuple[str, ...]
    archived_in: str | None
    """The archive's path. Null if the data was deleted."""


@dataclass(frozen=True)
class FolderSummary:
    """The sum of the marks on a folder's files."""

    files: int
    files_thinned: int
    files_without_figures: int
    """Thinned files whose mark, from an earlier release, names only the policy."""
    files_unreadable: int
    rows_deleted: int
    policies: tuple[str, ...]
    archives: tuple[str, ...]


@dataclass(frozen=True)
class FileStatus:
    """Of a file or a folder. For a folder, the rows are those of its thinned files."""

    path: str
    thinned: bool | None
    """Whether data was removed from the file. Null when neither a known policy nor a mark tells."""
    policy: str | None = None
    policy_file: str | None = None
    rows_original: int | None = None
    rows_hot: int | None = None
    takes: tuple[FileRemoval, ...] = ()
    hold_until: datetime | None = None
    undo: str | None = None
    """The command that puts the data back."""
    note: str | None = None
    kept: float | None = None
    """The share of the original rows that is left."""
    mark: FileMark | None = None
    folder: FolderSummary | None = None

    exit_code = 0


@dataclass(frozen=True)
class Statuses:
    policies: tuple[PolicyStatus, ...]
    errors: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return int(bool(self.errors))


@dataclass(frozen=True)
class PastRun:
    run: str
    time: datetime
    user: str
    operation: str
    status: str
    rows_taken: int = 0
    """Rows removed from the source. Negative for a restore."""
    reclaimed: int = 0
    loss_bound: float | None = None
    hot_bytes: int | None = None
    archived_bytes: int = 0
    loss_kind: str | None = None
    """The `kind` of `loss_bound`, as in `Impact`."""


@dataclass(frozen=True)
class Report:
    policy: str
    source: str
    result: RunResult | None
    """The run that was asked for; by default the latest run or plan that found work."""
    totals: Totals
    history: tuple[PastRun, ...]
    """Oldest first."""
    saving: Saving = field(default_factory=Saving)
    html: str | None = None
    """The file that it was also written to."""
    fair_sample: bool = False
    """In every run so far, and in `result`, each row had the same chance to stay."""

    exit_code = 0
