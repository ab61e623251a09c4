"""The service's main thread: keeps a scheduler for each valid policy in a folder, and handles signals."""

import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from retention_agent.service.file_watcher import watch_folder
from retention_agent.service.http_server import StatusServer
from retention_agent.service.logs import log
from retention_agent.service.messages import PolicyFile
from retention_agent.service.notifications import Notifier
from retention_agent.service.policy_directory import PolicyDirectory, policy_file_signatures
from retention_agent.service.policy_runner import PolicyRunner
from retention_agent.service.policy_scheduler import PolicyScheduler
from retention_agent.service.sd_notify import notify_systemd, watchdog_interval
from retention_agent.service.settings import ServiceSettings
from retention_agent.service.status_view import LoadedPolicies

_HEARTBEAT_S = 5.0
_EDIT_DEBOUNCE_S = 0.5
_STALLED_S = 180.0
_MIN_CLOCK_STEP_S = 1.0
_SHUTDOWN_GRACE_S = 4.0
"""How long a stop waits for the recovery of killed runs. What is left waits for the next start."""


class Service:
    def __init__(self, settings: ServiceSettings, notifier: Notifier) -> None:
        self._settings, self._notifier = settings, notifier
        self._loaded, self._directory = LoadedPolicies(), PolicyDirectory()
        self._policy_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._worker_pool = ThreadPoolExecutor(settings.jobs, "worker")
        # Unlike an Event, this queue may be used from a signal handler.
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._stopping = False
        self._last_heartbeat = time.monotonic()
        self._clock_offset = time.time() - time.monotonic()
        self._server = StatusServer(settings.host, settings.port, lambda: self._loaded, self._is_healthy)

    def serve(self) -> None:
        """Run until SIGTERM or SIGINT. SIGHUP reads all policy files again."""
        signal.signal(signal.SIGTERM, self._request_stop)
        signal.signal(signal.SIGINT, self._request_stop)
        signal.signal(signal.SIGHUP, self._request_reload)
        watch_folder(self._settings.policies, lambda *_: self._wakeups.put(None))
        self._reload()
        self._server.start()
        host, port = self._server.server_address[:2]
        log.info("ready", host=host, port=port, policies=str(self._settings.policies))
        notify_systemd("READY=1")
        while not self._stopping:
            self._last_heartbeat = time.monotonic()
            if self._is_healthy():
                notify_systemd("WATCHDOG=1")
            with suppress(Empty):
                self._wakeups.get(timeout=watchdog_interval(_HEARTBEAT_S))
            while not self._wakeups.empty():
                self._wakeups.get()
            self._reschedule_after_clock_step()
            self._reload()
        self._shut_down()

    def _is_healthy(self) -> bool:
        """Whether the threads work. A paused policy or a failed run doesn't count: no restart fixes those."""
        crashed = any(scheduler.jobs.has_crashed() for scheduler in self._loaded.schedulers.values())
        return not crashed and time.monotonic() - self._last_heartbeat < _STALLED_S

    def _request_stop(self, *_: object) -> None:
        self._stopping = True
        self._directory.worker.stop()
        self._wakeups.put(None)

    def _request_reload(self, *_: object) -> None:
        self._directory.invalidate()
        self._wakeups.put(None)

    def _reschedule_after_clock_step(self) -> None:
        """Reschedule all jobs if the clock was set or the machine slept. APScheduler notices neither."""
        previous, self._clock_offset = self._clock_offset, time.time() - time.monotonic()
        if abs(self._clock_offset - previous) > _MIN_CLOCK_STEP_S:
            for scheduler in self._loaded.schedulers.values():
                scheduler.jobs.run_all_now()

    def _reload(self) -> None:
        """Apply changes to the policy folder. Called at each heartbeat too, as inotify misses some."""
        folder = self._settings.policies
        try:
            signatures = policy_file_signatures(folder)
            if self._directory.is_current(signatures) and folder not in self._loaded.problems:
                return
            # Half of a file that is being saved can be a valid policy, without its `protect`.
            time.sleep(_EDIT_DEBOUNCE_S)
            if policy_file_signatures(folder) != signatures:
                self._wakeups.put(None)
                return
            files = self._directory.load(signatures)
        except OSError as error:
            files = [PolicyFile(folder, f"{folder} can't be listed: {error.strerror}")]
        if not self._stopping:
            previous, problems = self._loaded, {file.path: file.problem for file in files if file.problem}
            self._loaded = LoadedPolicies(self._update_schedulers(files), problems)
            self._report_problems(previous.problems, problems)
            notify_systemd(f"STATUS={len(self._loaded.schedulers)} active, {len(problems)} paused")

    def _update_schedulers(self, files: list[PolicyFile]) -> dict[str, PolicyScheduler]:
        """Stop the schedulers of changed, paused and removed policies, and start the missing ones."""
        valid = {file.policy.name: file for file in files if file.policy and not file.problem}
        schedulers = {}
        for name, scheduler in self._loaded.schedulers.items():
            policy = valid[name].policy if name in valid else None
            if policy and (policy.file, policy.text) == (scheduler.policy.file, scheduler.policy.text):
                schedulers[name] = scheduler
            else:
                scheduler.stop()
                log.info("policy_unloaded", policy=name)
        for name, file in valid.items():
            if name not in schedulers:
                runner = PolicyRunner(file, self._settings, self._worker_pool, self._notifier)
                schedulers[name] = PolicyScheduler(runner, self._policy_locks[name])
                schedulers[name].start()
                runner.log.info(
                    "policy_loaded", file=str(runner.policy.file), schedule=runner.policy.schedule
                )
        return schedulers

    def _report_problems(self, before: dict[Path, str], after: dict[Path, str]) -> None:
        for path, problem in after.items():
            if before.get(path) != problem:
                log.error("policy_paused", file=str(path), problem=problem)
                self._notifier.alert(path.name, "policy", "policy paused", problem)
        for path in before.keys() - after.keys():
            title = "policy resumed" if path.exists() else "policy removed"
            self._notifier.resolve(path.name, "policy", title, f"{path} is no longer paused.")

    def _shut_down(self) -> None:
        notify_systemd("STOPPING=1")
        for scheduler in self._loaded.schedulers.values():
            scheduler.stop()
        deadline = time.monotonic() + _SHUTDOWN_GRACE_S
        for lock in self._policy_locks.values():
            lock.acquire(timeout=max(deadline - time.monotonic(), 0))
        log.info("stopped")
