"""When one policy runs and is indexed. It has one thread, so it never overlaps itself."""

import threading
import time
from datetime import UTC, datetime, timedelta

from retention_agent.report.status import next_run
from retention_agent.service import pressure
from retention_agent.service.messages import Outcome
from retention_agent.service.runner import Runner, outcome_of
from retention_agent.service.settings import ServiceSettings
from retention_agent.service.watching import SourceWatch

_TICK_S = 5.0
_SETTLE_S = 1.0
_RETRY_S = 60.0
_CLOCK_WAS_WRONG = timedelta(hours=3)
"""As in cron: after a smaller step back, no run is repeated."""
_INDEX_REST = 5
"""While files keep arriving, indexing rests this many times as long as it took."""


class Duty:
    def __init__(self, runner: Runner, settings: ServiceSettings, predecessor: "Duty | None") -> None:
        self.runner, self.policy = runner, runner.policy
        self.fullness: float | None = None
        self._poll_s, self._predecessor = settings.poll.total_seconds(), predecessor
        self._wake = threading.Event()
        self._watch = SourceWatch(self.policy.source, settings.state, self._wake.set)
        self._admitted = datetime.now(UTC)
        self._schedule = f"{self.policy.schedule} {self.policy.timezone}"
        self._recovered = False
        self._heard = 0.0
        self._recover_at = self._run_at = self._poll_at = self._index_at = 0.0
        self.thread = threading.Thread(target=self._serve, name=self.policy.name, daemon=True)

    @property
    def owed(self) -> datetime | None:
        """The first scheduled time that has not had its run."""
        record = self.runner.record
        known = record.served if record.schedule == self._schedule else None
        return next_run(self.policy, known or self._admitted)

    def wake(self) -> None:
        self._wake.set()

    def retire(self) -> None:
        """A run under way is killed: it follows a policy that no longer holds."""
        self.runner.dismiss()
        self._wake.set()

    def _serve(self) -> None:
        if self._predecessor:
            self._predecessor.thread.join()
            self._predecessor = None
        while not self.runner.dismissed:
            self._wake.clear()
            try:
                self._attend()
            except Exception:
                self.runner.log.exception("internal_error")
                time.sleep(_TICK_S)
            if self._watch.changed_at > self._heard:
                # More files are likely on their way, and each would wake the thread.
                time.sleep(_SETTLE_S)
            else:
                self._wake.wait(min(_TICK_S, self._poll_s))
        self._watch.close()

    def _attend(self) -> None:
        if not self._recovered and time.monotonic() >= self._recover_at:
            self._take_up()
        unheard = time.monotonic() >= self._poll_at
        if unheard:
            self._poll_at, polled = time.monotonic() + self._poll_s, time.time()
            unheard = not self._watch.renew() or self.runner.index_error is not None
        self._keep_schedule()
        self._mind_the_disk()
        if unheard and self.runner.indexed_at < polled:
            self.runner.index()
        self._follow_changes()

    def _take_up(self) -> None:
        """Find out from when runs are owed. The ledger knows, should the state folder have been lost."""
        runner = self.runner
        status = runner.recover().status
        self._recovered, self._recover_at = status is not None, time.monotonic() + _RETRY_S
        if runner.record.served is None and status:
            last = status.last_run
            served = min(last.time, self._admitted) if last else self._admitted
            if last and last.status == "recovered":
                # It was cut short, so the time that started it is still owed.
                served = datetime.fromtimestamp(0, UTC)
            runner.note(schedule=self._schedule, served=served)
        elif runner.record.served and runner.record.schedule != self._schedule:
            runner.note(schedule=self._schedule, served=self._admitted)

    def _keep_schedule(self) -> None:
        now, served = datetime.now(UTC), self.runner.record.served
        if served and served > now + _CLOCK_WAS_WRONG:
            self.runner.note(served=now, relieved=None)
        owed = self.owed
        if owed is None or owed > now or time.monotonic() < self._run_at:
            return
        answer = self.runner.run("catch_up" if owed < self._admitted else "schedule")
        if answer and outcome_of(answer) == "locked":
            self._run_at = time.monotonic() + _RETRY_S
        elif answer:
            self.runner.note(schedule=self._schedule, served=now)

    def _mind_the_disk(self) -> None:
        runner, when = self.runner, self.policy.when
        if when is None or not self._too_full(when.disk_above):
            return
        if runner.record.relieved and datetime.now(UTC) < runner.record.relieved + when.cooldown:
            return
        try:
            pressure.relieve(self.policy, when, self._instalment)
        finally:
            if not runner.dismissed:
                runner.note(relieved=datetime.now(UTC))
        if not runner.dismissed and self._too_full(when.disk_above):
            said = f"The disk is {self.fullness:.0%} full, and this policy can free no more for now."
            runner.log.error("disk_still_full", used=self.fullness)
            runner.alerts.trouble(self.policy.name, "disk", "disk still full", said)

    def _too_full(self, limit: float) -> bool:
        self.fullness = used = pressure.fullness(self.policy)
        if used is not None and used <= limit:
            self.runner.alerts.all_clear(self.policy.name, "disk", "disk has room", f"It is {used:.0%} full.")
        return used is not None and used > limit

    def _instalment(self, max_bytes: int) -> Outcome | None:
        answer = self.runner.run("disk", max_bytes)
        return answer.outcome if answer else None

    def _follow_changes(self) -> None:
        changed, started = self._watch.changed_at, time.monotonic()
        if changed <= max(self._heard, self.runner.indexed_at):
            self._heard = changed
        elif started >= self._index_at:
            time.sleep(_SETTLE_S)
            self._heard, started = self._watch.changed_at, time.monotonic()
            self.runner.index()
            self._index_at = time.monotonic() + _INDEX_REST * (time.monotonic() - started)
