"""What the service remembers of a policy across restarts. Like all of the state folder, it can be lost."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from retention_agent.catalog.state_folder import write_atomically
from retention_agent.ledger.codec import decode, encode

OUTCOMES = ("applied", "nothing_to_do", "partial", "refused", "failed", "locked")


@dataclass(frozen=True)
class ServiceRecord:
    schedule: str = ""
    """The cron expression and time zone that `served` is about."""
    served: datetime | None = None
    """No scheduled time up to this one is still owed a run."""
    relieved: datetime | None = None
    """When disk pressure last caused runs."""
    last_success: datetime | None = None
    last_outcome: str | None = None
    runs: dict[str, int] = field(default_factory=dict)
    """By outcome."""


def load_record(file: Path) -> ServiceRecord:
    with suppress(OSError, ValueError):
        return decode(ServiceRecord, file.read_bytes())
    return ServiceRecord()


def save_record(file: Path, record: ServiceRecord) -> None:
    """A full disk must not stop the run that would relieve it."""
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, encode(record))
