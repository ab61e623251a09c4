"""Which policies are on duty and which are paused, as HTTP shows it."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from retention_agent.report.status import PolicyStatus
from retention_agent.report.wording import printable
from retention_agent.service.logs import redact
from retention_agent.service.policy_scheduler import Duty


@dataclass(frozen=True)
class PolicyView:
    file: str
    state: Literal["waiting", "running", "paused"]
    policy: str | None = None
    problem: str | None = None
    next_run: datetime | None = None
    last_outcome: str | None = None
    last_success: datetime | None = None
    status: PolicyStatus | None = None


@dataclass(frozen=True)
class Board:
    """Replaced whole at each reload, so that other threads need no lock."""

    duties: dict[str, Duty] = field(default_factory=dict)
    """By the policy's name."""
    problems: dict[Path, str] = field(default_factory=dict)

    def entries(self) -> list[PolicyView]:
        paused = [
            PolicyView(printable(file.name), "paused", problem=_shown(problem))
            for file, problem in self.problems.items()
        ]
        return sorted([*paused, *map(_entry, self.duties.values())], key=lambda entry: entry.file)


def _shown(problem: str | None) -> str | None:
    return problem and printable(redact(problem), keep="\n")


def _entry(duty: Duty) -> PolicyView:
    runner = duty.runner
    return PolicyView(
        file=printable(duty.policy.file.name),
        state="running" if runner.running else "waiting",
        policy=duty.policy.name,
        problem=_shown(runner.index_error),
        next_run=duty.owed,
        last_outcome=runner.record.last_outcome,
        last_success=runner.record.last_success,
        status=runner.status,
    )
