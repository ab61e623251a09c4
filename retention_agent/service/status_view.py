"""Which policies are active and which are paused, as HTTP shows it."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from retention_agent.report.status import PolicyStatus
from retention_agent.report.wording import printable
from retention_agent.service.logs import sanitize
from retention_agent.service.policy_scheduler import PolicyScheduler


@dataclass(frozen=True)
class PolicyView:
    """One entry of `/status`, and one row of the index page."""

    file: str
    state: Literal["waiting", "running", "paused"]
    policy: str | None = None
    problem: str | None = None
    next_run: datetime | None = None
    last_outcome: str | None = None
    last_success: datetime | None = None
    status: PolicyStatus | None = None


@dataclass(frozen=True)
class LoadedPolicies:
    """The active and the paused policies. Replaced whole at each reload, so that readers need no lock."""

    schedulers: dict[str, PolicyScheduler] = field(default_factory=dict)
    """By the policy's name."""
    problems: dict[Path, str] = field(default_factory=dict)
    """Why each paused file is paused."""

    def views(self) -> list[PolicyView]:
        paused = [
            PolicyView(printable(file.name), "paused", problem=sanitize(problem))
            for file, problem in self.problems.items()
        ]
        return sorted([*paused, *map(_active_view, self.schedulers.values())], key=lambda view: view.file)


def _active_view(scheduler: PolicyScheduler) -> PolicyView:
    runner = scheduler.runner
    return PolicyView(
        file=printable(scheduler.policy.file.name),
        state="running" if runner.running else "waiting",
        policy=scheduler.policy.name,
        problem=runner.index_error and sanitize(runner.index_error),
        next_run=scheduler.next_run,
        last_outcome=runner.record.last_outcome,
        last_success=runner.record.last_success,
        status=runner.status,
    )
