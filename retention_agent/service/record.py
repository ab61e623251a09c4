"""`service.json`: a policy's run counts and times, kept across restarts. Like all state, it can be lost."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from retention_agent.ledger.codec import decode, encode
from retention_agent.ledger.state_folder import write_atomically

OUTCOMES = ("applied", "nothing_to_do", "partial", "refused", "failed", "locked")


@dataclass(frozen=True)
class ServiceRecord:
    schedule: str = ""
    """The cron expression and time zone that `served` refers to."""
    served: datetime | None = None
    """Every scheduled time up to this one has had its run."""
    relieved: datetime | None = None
    """When the last runs for disk pressure ended. `cooldown` counts from here."""
    last_success: datetime | None = None
    last_outcome: str | None = None
    runs: dict[str, int] = field(default_factory=dict)
    """The number of runs, by outcome."""


def load_record(file: Path) -> ServiceRecord:
    """The stored record, or an empty one if the file is missing or damaged."""
    with suppress(OSError, ValueError):
        return decode(ServiceRecord, file.read_bytes())
    return ServiceRecord()


def save_record(file: Path, record: ServiceRecord) -> None:
    """Write the record, ignoring errors: a full disk must not stop the run that would free space."""
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, encode(record))
