"""One policy's jobs: recovery, scheduled runs, disk checks and indexing, and when each is due."""

import threading
import time
from datetime import UTC, datetime, timedelta

from retention_agent.policy.schedule import next_scheduled_time
from retention_agent.service.disk_pressure import DiskMonitor
from retention_agent.service.file_watcher import SourceWatcher
from retention_agent.service.job_scheduler import JobScheduler, PeriodicTrigger, ScheduleTrigger
from retention_agent.service.policy_runner import PolicyRunner, outcome_label

_DISK_CHECK_PERIOD = timedelta(seconds=5)
_INDEX_DEBOUNCE = timedelta(seconds=1)
_RETRY_DELAY = timedelta(minutes=1)
_MAX_CLOCK_SETBACK = timedelta(hours=3)
"""As in cron: after a smaller step back, no run is repeated. A larger one is a correction."""
_INDEX_PAUSE_FACTOR = 5
"""While files keep arriving, indexing pauses this many times as long as it took."""


class PolicyScheduler:
    """Schedules the work of one version of a policy. All versions share `lock`, so they never overlap."""

    def __init__(self, runner: PolicyRunner, lock: threading.Lock) -> None:
        self.runner, self.policy, self._lock = runner, runner.policy, lock
        self.jobs = JobScheduler(self.policy.name, lock)
        self.disk = DiskMonitor(runner)
        self._watcher = SourceWatcher(
            self.policy.source,
            runner.settings.state,
            on_change=lambda: self.jobs.run_once(self._index_changes, _INDEX_DEBOUNCE),
        )
        self._loaded_at = datetime.now(UTC)
        self._schedule_key = f"{self.policy.schedule} {self.policy.timezone}"
        self._polled_at = self._last_change_handled = self._index_paused_until = 0.0

    @property
    def next_run(self) -> datetime | None:
        """The first scheduled time that has not had its run. In the past, the run is under way or late."""
        record = self.runner.record
        served = record.served if record.schedule == self._schedule_key else None
        return next_scheduled_time(self.policy, served or self._loaded_at)

    def start(self) -> None:
        self.jobs.run_once(self._add_jobs)
        self.jobs.start()

    def stop(self) -> None:
        """Cancel all jobs and kill a run under way, without waiting for its recovery."""
        self.jobs.stop()
        self.runner.stop()
        threading.Thread(target=self._close_watcher, daemon=True).start()

    def _close_watcher(self) -> None:
        with self._lock:
            self._watcher.close()

    def _add_jobs(self) -> None:
        """Queue a missed run, the disk check and the first index, in that order: a run indexes too."""
        self._recover()
        if self.policy.when:
            self.jobs.repeat(self._check_disk, PeriodicTrigger(_DISK_CHECK_PERIOD), datetime.now(UTC))
        self.jobs.repeat(self._poll_source, PeriodicTrigger(self.runner.settings.poll))
        self._poll_source()

    def _recover(self) -> None:
        """Clean up after a killed run, find the first scheduled time that is due, and schedule the runs."""
        status, record = self.runner.recover().status, self.runner.record
        if status is None:
            self.jobs.run_once(self._recover, _RETRY_DELAY)
        if record.served is None and status:
            # The policy is new or the state folder was lost, so go by the ledger's last run.
            last = status.last_run
            served = min(last.time, self._loaded_at) if last else self._loaded_at
            if last and last.status == "recovered":
                # It was interrupted, so the time that started it is still due.
                served = datetime.fromtimestamp(0, UTC)
            self.runner.update_record(schedule=self._schedule_key, served=served)
        elif record.served and record.schedule != self._schedule_key:
            self.runner.update_record(schedule=self._schedule_key, served=self._loaded_at)
        self._discard_future_times()
        if first := self.next_run:
            self.jobs.repeat(self._run_if_due, ScheduleTrigger(self.policy), first)

    def _discard_future_times(self) -> None:
        """Reset recorded times that came from a clock that was far ahead."""
        now, served = datetime.now(UTC), self.runner.record.served
        if served and served > now + _MAX_CLOCK_SETBACK:
            self.runner.update_record(served=now, relieved=None)

    def _run_if_due(self) -> None:
        """Make one run for all the scheduled times so far, unless a retry is already pending."""
        self._discard_future_times()
        now, due = datetime.now(UTC), self.next_run
        if due is None or due > now or self.jobs.is_pending(self._run_if_due):
            return
        response = self.runner.run("catch_up" if due < self._loaded_at else "schedule")
        if response and outcome_label(response) == "locked":
            self.jobs.run_once(self._run_if_due, _RETRY_DELAY)
        elif response:
            self.runner.update_record(schedule=self._schedule_key, served=now)

    def _check_disk(self) -> None:
        self._discard_future_times()
        self.disk.check()

    def _poll_source(self) -> None:
        """Queue an index if the watcher may have missed a change, or the last index failed."""
        self._polled_at = time.time()
        if not self._watcher.ensure_watching() or self.runner.index_error is not None:
            self.jobs.run_once(self._index_after_poll)

    def _index_after_poll(self) -> None:
        if self.runner.indexed_at < self._polled_at:
            self.runner.index()

    def _index_changes(self) -> None:
        """Index the source if the watcher saw a change that is newer than the catalog."""
        self._check_disk()
        changed_at, started = self._watcher.changed_at, time.monotonic()
        if changed_at <= max(self._last_change_handled, self.runner.indexed_at):
            return
        if started < self._index_paused_until:
            self.jobs.run_once(self._index_changes, timedelta(seconds=self._index_paused_until - started))
            return
        self._last_change_handled = changed_at
        self.runner.index()
        self._index_paused_until = time.monotonic() + _INDEX_PAUSE_FACTOR * (time.monotonic() - started)
