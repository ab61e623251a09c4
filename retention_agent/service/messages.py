"""The requests and responses that pass, pickled, between the service and its worker processes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from retention_agent.policy.model import Policy
from retention_agent.report.status import PolicyStatus

WorkerTask = Literal["read", "index", "run", "recover", "report"]


@dataclass(frozen=True)
class PolicyFile:
    """A policy file as a worker loaded it: its policy, or the problem that pauses it."""

    path: Path
    problem: str | None = None
    policy: Policy | None = None
    """The policy without its steps, whose classes would bring NumPy and DuckDB into the service."""
    pickled_policy: bytes = b""
    """The whole policy. Workers get this, so what runs is what was checked, whatever the file says now."""


@dataclass(frozen=True)
class WorkerRequest:
    """A task for a worker. `read` takes `files`, and the others take the policy and the state folder."""

    task: WorkerTask
    pickled_policy: bytes = b""
    state: Path | None = None
    files: tuple[Path, ...] = ()
    max_bytes: int | None = None
    nice: int = 0


@dataclass(frozen=True)
class RunOutcome:
    """The part of a run's result that the service uses."""

    run: str
    status: str
    summary: str
    reclaimed: int
    archived: int
    failed_files: int
    backlog: bool
    """Whether `limits.max_bytes` may have left files for later."""


@dataclass(frozen=True)
class WorkerResponse:
    """A task's result or error. Each task fills in only its own fields."""

    exit_code: int = 0
    error: str | None = None
    crashed: bool = False
    """The worker ended without responding."""
    policy_files: tuple[PolicyFile, ...] = ()
    outcome: RunOutcome | None = None
    status: PolicyStatus | None = None
    indexed_at: float | None = None
    """The catalog knows every change made before this time."""
    file_count: int | None = None
    html: str = ""
