"""A policy's schedule as an APScheduler trigger."""

from datetime import UTC, datetime

from apscheduler.triggers.base import BaseTrigger

from retention_agent.policy.model import Policy
from retention_agent.report.status import next_run


class Cron(BaseTrigger):
    """APScheduler's own cron trigger counts weekdays from Monday, and can miss or repeat a clock change."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        # Counting from now makes one run of all the times that were missed.
        time = next_run(self._policy, max(previous_fire_time or now, now))
        # In its own zone, a time in the repeated hour would compare equal to its twin.
        return time and time.astimezone(UTC)
