"""The next scheduled time of a policy, for both the service and `status`."""

from datetime import datetime
from zoneinfo import ZoneInfo

from retention_agent.policy.model import Policy


def next_scheduled_time(policy: Policy, after: datetime) -> datetime | None:
    """The first time of the policy's `schedule` later than `after`, in its time zone. None if it has none."""
    if policy.schedule is None:
        return None
    from cronsim import CronSim

    times = CronSim(policy.schedule, after.astimezone(ZoneInfo(policy.timezone)))
    # In the hour that a clock change repeats, the next time on the clock can be one that has passed.
    return next((time for time in times if time.timestamp() > after.timestamp()), None)
