"""Carries out one policy's runs and indexing in worker processes, then counts, logs and notifies."""

import time
from concurrent.futures import Executor
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal

from retention_agent.errors import FileError, LockedError, RefusedError
from retention_agent.ledger.state_folder import StateFolder
from retention_agent.report.status import PolicyStatus
from retention_agent.service.logs import log
from retention_agent.service.messages import PolicyFile, WorkerRequest, WorkerResponse, WorkerTask
from retention_agent.service.notifications import Notifier
from retention_agent.service.record import load_record, save_record
from retention_agent.service.settings import ServiceSettings
from retention_agent.service.worker_client import WorkerClient

RunCause = Literal["schedule", "catch_up", "disk"]
_ALERT_TITLES = {"partial": "run done in part", "refused": "run refused", "failed": "run failed"}
_ERROR_LABELS = {LockedError.exit_code: "locked", RefusedError.exit_code: "refused"}


def outcome_label(response: WorkerResponse) -> str:
    """How a run ended, as one of `record.OUTCOMES`."""
    if response.outcome is None:
        return _ERROR_LABELS.get(response.exit_code, "failed")
    partial = response.outcome.failed_files and response.exit_code == FileError.exit_code
    return "partial" if partial else response.outcome.status


class PolicyRunner:
    """Sends a policy's tasks to workers and keeps their latest results. `pool` enforces `--jobs`."""

    def __init__(
        self, file: PolicyFile, settings: ServiceSettings, pool: Executor, notifier: Notifier
    ) -> None:
        assert file.policy
        self.policy, self.settings, self.notifier = file.policy, settings, notifier
        self.log = log.bind(policy=self.policy.name)
        self._pickled_policy, self._pool, self._worker = file.pickled_policy, pool, WorkerClient()
        self._record_file = StateFolder(self.policy, settings.state).path / "service.json"
        self.record = load_record(self._record_file)
        self.status: PolicyStatus | None = None
        self.running = self.stopped = False
        self.indexed_at = 0.0
        self.index_count = 0
        self.file_count: int | None = None
        self.index_error: str | None = None

    def make_request(self, task: WorkerTask, **options: Any) -> WorkerRequest:
        return WorkerRequest(task, self._pickled_policy, self.settings.state, **options)

    def update_record(self, **fields: Any) -> None:
        self.record = replace(self.record, **fields)
        save_record(self._record_file, self.record)

    def stop(self) -> None:
        """Kill the task under way, and refuse later ones."""
        self.stopped = True
        self._worker.stop()

    def recover(self) -> WorkerResponse:
        """Finish or undo a killed run, if there is one, and fetch `status`."""
        return self._pool.submit(self._execute, self._worker, "recover").result()

    def index(self) -> None:
        """Refresh the catalog."""
        response = self._pool.submit(self._execute, self._worker, "index", nice=self.settings.nice).result()
        if self.stopped:
            return
        self.index_count, self.index_error = self.index_count + 1, response.error
        if response.error:
            self.log.error("index_failed", error=response.error)
            self.notifier.alert(self.policy.name, "index", "indexing failed", response.error)
        else:
            self.log.info("indexed", files=response.file_count)
            body = f"{response.file_count:,} files."
            self.notifier.resolve(self.policy.name, "index", "indexing works again", body)

    def run(self, cause: RunCause, max_bytes: int | None = None) -> WorkerResponse | None:
        """Run the policy, with `limits.max_bytes` overridden if given. None if `stop` interrupted it."""
        return self._pool.submit(self._run, cause, max_bytes).result()

    def _execute(self, worker: WorkerClient, task: WorkerTask, **options: Any) -> WorkerResponse:
        response = worker.ask(self.make_request(task, **options))
        self.status = response.status or self.status
        self.indexed_at = response.indexed_at or self.indexed_at
        self.file_count = self.file_count if response.file_count is None else response.file_count
        return response

    def _run(self, cause: RunCause, max_bytes: int | None) -> WorkerResponse | None:
        if self.stopped:
            return None
        self.log.info("run_started", cause=cause, max_bytes=max_bytes)
        self.running, started = True, time.monotonic()
        response = self._execute(self._worker, "run", max_bytes=max_bytes, nice=self.settings.nice)
        if response.crashed:
            # A new worker, because the runner's own refuses all tasks after `stop`.
            self._execute(WorkerClient(), "recover")
        self.running = False
        if self.stopped and not response.outcome:
            self.log.info("run_interrupted")
            return None
        self._report_run(response, cause, round(time.monotonic() - started, 2))
        return response

    def _report_run(self, response: WorkerResponse, cause: RunCause, seconds: float) -> None:
        """Count a finished run, log it and send its notifications."""
        label, name, run, record = outcome_label(response), self.policy.name, response.outcome, self.record
        self.update_record(
            runs=record.runs | {label: record.runs.get(label, 0) + 1},
            last_outcome=label,
            last_success=datetime.now(UTC) if label in ("applied", "nothing_to_do") else record.last_success,
        )
        summary = run.summary if run else response.error or ""
        fields = {"run": run.run, "reclaimed": run.reclaimed, "archived": run.archived} if run else {}
        write = self.log.error if label in _ALERT_TITLES else self.log.info
        write("run_finished", outcome=label, cause=cause, seconds=seconds, summary=summary, **fields)
        if label in _ALERT_TITLES:
            self.notifier.alert(name, "run", _ALERT_TITLES[label], summary)
        elif label != "locked":
            self.notifier.resolve(name, "run", "runs work again", summary)
        if label == "applied" and self.settings.notify_runs:
            self.notifier.send(f"{name}: run applied", summary)
