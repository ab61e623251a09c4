"""What `report` shows."""

from dataclasses import dataclass, field
from datetime import datetime

from retention_agent.ledger.results import RunResult, Totals
from retention_agent.report.savings import Saving


@dataclass(frozen=True)
class PastRun:
    run: str
    time: datetime
    user: str
    operation: str
    status: str
    rows_taken: int = 0
    """Negative for a restore."""
    reclaimed: int = 0
    loss_bound: float | None = None
    hot_bytes: int | None = None
    archived_bytes: int = 0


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

    exit_code = 0
