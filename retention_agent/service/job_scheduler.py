"""APScheduler, set up to run one policy's jobs one at a time, and the triggers for those jobs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.date import DateTrigger

from retention_agent.policy.model import Policy
from retention_agent.policy.schedule import next_scheduled_time
from retention_agent.service.logs import log

Job = Callable[[], None]
_ERROR_RETRY_DELAY = timedelta(seconds=5)


@dataclass
class ScheduleTrigger(BaseTrigger):
    """Fires at the times of a policy's `schedule`. Times that have already passed count as one.

    APScheduler's own cron trigger counts weekdays from Monday, and can miss or repeat a clock change.
    """

    policy: Policy

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        time = next_scheduled_time(self.policy, max(previous_fire_time or now, now))
        # In its own zone, the two occurrences of a time in the repeated hour would compare equal.
        return time and time.astimezone(UTC)


@dataclass
class PeriodicTrigger(BaseTrigger):
    """Fires every `period`. `IntervalTrigger` would list every period that a clock jump skips."""

    period: timedelta

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self.period


class JobScheduler(BackgroundScheduler):
    """Runs jobs in the order they come due, on one thread, each while holding `lock`.

    A job is identified by its function's name. It may be called early or once too often, so it must
    check for itself whether there is work to do.
    """

    def __init__(self, policy_name: str, lock: threading.Lock) -> None:
        super().__init__(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(1)},
            # A late job always runs, once. The second instance queues a job that comes due while it runs.
            job_defaults={"misfire_grace_time": None, "coalesce": True, "max_instances": 2},
        )
        self._policy_name, self._policy_lock = policy_name, lock

    def repeat(self, job: Job, trigger: BaseTrigger, first: datetime | None = None) -> None:
        """Run `job` whenever `trigger` fires, from `first` on. If that is in the past, it runs at once."""
        first = first or trigger.get_next_fire_time(None, datetime.now(UTC))
        self.add_job(self._call, trigger, [job], id=job.__name__, next_run_time=first, replace_existing=True)

    def run_once(self, job: Job, delay: timedelta = timedelta(0)) -> None:
        """Run `job` after `delay`, unless an earlier call's run of it is still pending."""
        if not self.is_pending(job):
            trigger = DateTrigger(datetime.now(UTC) + delay, UTC)
            self.add_job(self._call, trigger, [job], id=f"{job.__name__} once", replace_existing=True)

    def is_pending(self, job: Job) -> bool:
        """Whether a `run_once` of `job` has yet to come due."""
        return self.get_job(f"{job.__name__} once") is not None

    def run_all_now(self) -> None:
        """Make every job due now, so that each trigger counts from the present time again."""
        for job in self.get_jobs():
            with suppress(JobLookupError):
                job.modify(next_run_time=datetime.now(UTC))

    def has_crashed(self) -> bool:
        thread = self._thread
        return thread is not None and not thread.is_alive() and self.running

    def stop(self) -> None:
        """Start no more jobs, and return without waiting for the current one."""
        # APScheduler's thread raises if it is shut down while it submits a job, so let it finish first.
        self.pause()
        self.remove_all_jobs()
        self.shutdown(wait=False)

    def _call(self, job: Job) -> None:
        with self._policy_lock:
            try:
                if self.running:
                    job()
            except Exception:
                log.exception("internal_error", policy=self._policy_name)
                self.run_once(job, _ERROR_RETRY_DELAY)
