"""One policy's runs and indexing: carried out in children, then counted, logged and told."""

import time
from concurrent.futures import Executor
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from retention_agent.catalog.state_folder import StateFolder
from retention_agent.errors import LockedError, RefusedError
from retention_agent.report.status import PolicyStatus
from retention_agent.service.alerts import Alerts
from retention_agent.service.child import Child
from retention_agent.service.logs import log
from retention_agent.service.messages import Answer, DiskReading, Order, Task
from retention_agent.service.record import load_record, save_record
from retention_agent.service.settings import ServiceSettings

_TROUBLES = {"partial": "run done in part", "refused": "run refused", "failed": "run failed"}


def outcome_of(answer: Answer) -> str:
    if answer.outcome:
        return "partial" if answer.outcome.failed_files and answer.exit_code == 4 else answer.outcome.status
    named = {LockedError.exit_code: "locked", RefusedError.exit_code: "refused"}
    return named.get(answer.exit_code, "failed")


class Runner:
    def __init__(
        self, reading: DiskReading, settings: ServiceSettings, slots: Executor, alerts: Alerts
    ) -> None:
        assert reading.policy
        self.policy, self.alerts = reading.policy, alerts
        self.log = log.bind(policy=self.policy.name)
        self._pickled, self._settings, self._slots = reading.pickled, settings, slots
        self._child = Child()
        self._file = StateFolder(self.policy, settings.state).path / "service.json"
        self.record = load_record(self._file)
        self.status: PolicyStatus | None = None
        self.running = self.dismissed = False
        self.indexed_at = 0.0
        self.indexes = 0
        self.files: int | None = None
        self.index_error: str | None = None

    def order(self, task: Task, **details: Any) -> Order:
        return Order(task, self._pickled, self._settings.state, **details)

    def note(self, **facts: Any) -> None:
        self.record = replace(self.record, **facts)
        save_record(self._file, self.record)

    def dismiss(self) -> None:
        self.dismissed = True
        self._child.dismiss()

    def _learn(self, answer: Answer) -> Answer:
        self.status = answer.status or self.status
        self.indexed_at = answer.indexed_at or self.indexed_at
        self.files = self.files if answer.files is None else answer.files
        return answer

    def recover(self) -> Answer:
        """Tidy up after a run that was killed, if one was. It also brings `status`."""
        return self._learn(self._slots.submit(self._child.ask, self.order("recover")).result())

    def index(self) -> None:
        order, name = self.order("index", nice=self._settings.nice), self.policy.name
        answer = self._learn(self._slots.submit(self._child.ask, order).result())
        if self.dismissed:
            return
        self.indexes, self.index_error = self.indexes + 1, answer.error
        if answer.error:
            self.log.error("index_failed", error=answer.error)
            self.alerts.trouble(name, "index", "indexing failed", answer.error)
        else:
            self.log.info("indexed", files=answer.files)
            self.alerts.all_clear(name, "index", "indexing works again", f"{answer.files:,} files.")

    def run(self, cause: str, max_bytes: int | None = None) -> Answer | None:
        """None if the service cut it short."""
        return self._slots.submit(self._run, cause, max_bytes).result()

    def _run(self, cause: str, max_bytes: int | None) -> Answer | None:
        if self.dismissed:
            return None
        self.log.info("run_started", cause=cause, max_bytes=max_bytes)
        self.running, started = True, time.monotonic()
        order = self.order("run", max_bytes=max_bytes, nice=self._settings.nice)
        answer = self._learn(self._child.ask(order))
        if answer.crashed:
            # Not through the runner's own child, which is dismissed when the service stops.
            self._learn(Child().ask(self.order("recover")))
        self.running = False
        if self.dismissed and not answer.outcome:
            self.log.info("run_interrupted")
            return None
        self._count(outcome_of(answer))
        self._tell(answer, cause, round(time.monotonic() - started, 2))
        return answer

    def _count(self, outcome: str) -> None:
        record, good = self.record, outcome in ("applied", "nothing_to_do")
        self.note(
            runs=record.runs | {outcome: record.runs.get(outcome, 0) + 1},
            last_outcome=outcome,
            last_success=datetime.now(UTC) if good else record.last_success,
        )

    def _tell(self, answer: Answer, cause: str, seconds: float) -> None:
        outcome, name, done = outcome_of(answer), self.policy.name, answer.outcome
        summary = done.summary if done else answer.error or ""
        facts = {"run": done.run, "reclaimed": done.reclaimed, "archived": done.archived} if done else {}
        write = self.log.error if outcome in _TROUBLES else self.log.info
        write("run_finished", outcome=outcome, cause=cause, seconds=seconds, summary=summary, **facts)
        if outcome in _TROUBLES:
            self.alerts.trouble(name, "run", _TROUBLES[outcome], summary)
        elif outcome != "locked":
            self.alerts.all_clear(name, "run", "runs work again", summary)
        if outcome == "applied" and self._settings.notify_runs:
            self.alerts.tell(f"{name}: run applied", summary)
