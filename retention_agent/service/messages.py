"""What the service and its child processes say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from retention_agent.policy.model import Policy
from retention_agent.report.status import PolicyStatus

Task = Literal["read", "index", "run", "recover", "page"]


@dataclass(frozen=True)
class DiskReading:
    """A policy file as a child read it."""

    file: Path
    problem: str | None = None
    policy: Policy | None = None
    """Without its steps, whose classes would bring NumPy and DuckDB into the service."""
    pickled: bytes = b""
    """The whole policy. Children get this, so what runs is what was checked, whatever the file says now."""


@dataclass(frozen=True)
class Order:
    task: Task
    pickled: bytes = b""
    state: Path | None = None
    files: tuple[Path, ...] = ()
    max_bytes: int | None = None
    nice: int = 0


@dataclass(frozen=True)
class Outcome:
    """The few facts of a run that the service keeps."""

    run: str
    status: str
    summary: str
    reclaimed: int
    archived: int
    failed_files: int
    backlog: bool
    """`limits.max_bytes` left files for later."""


@dataclass(frozen=True)
class Answer:
    exit_code: int = 0
    error: str | None = None
    crashed: bool = False
    """The child ended without answering."""
    readings: tuple[DiskReading, ...] = ()
    outcome: Outcome | None = None
    status: PolicyStatus | None = None
    indexed_at: float | None = None
    """The catalog knows every change made before this time."""
    files: int | None = None
    page: str = ""
