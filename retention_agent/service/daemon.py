"""The service: keeps a duty for each sound policy in a folder, until it is told to stop."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC
from queue import Empty, SimpleQueue

from apscheduler.schedulers.background import BackgroundScheduler

from retention_agent.service.alerts import Alerts
from retention_agent.service.cron import Cron
from retention_agent.service.logs import log
from retention_agent.service.messages import DiskReading
from retention_agent.service.policy_directory import Roster, Stamps, stamps_in
from retention_agent.service.policy_scheduler import Duty
from retention_agent.service.runner import Runner
from retention_agent.service.sd_notify import tell_systemd, watchdog_period
from retention_agent.service.settings import ServiceSettings
from retention_agent.service.status_view import Board
from retention_agent.service.watching import watch
from retention_agent.service.web import Web

_TICK_S = 5.0
_SETTLE_S = 0.5
_STALLED_S = 180.0
_TIDY_S = 4.0
"""How long a stop waits for killed runs to be tidied up. What is left waits for the next start."""


class Service:
    def __init__(self, settings: ServiceSettings, alerts: Alerts) -> None:
        self._settings, self._alerts = settings, alerts
        self._board, self._roster = Board(), Roster()
        self._retired: dict[str, Duty] = {}
        self._slots = ThreadPoolExecutor(settings.jobs, "slot")
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        # Unlike an Event, this queue may be used from a signal handler.
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._stopping = False
        self._ticked = time.monotonic()
        self._web = Web(settings.host, settings.port, lambda: self._board, self._healthy)

    def _healthy(self) -> bool:
        """A paused policy or a failed run is no ill health: a restart would mend neither."""
        duties = self._board.duties.values()
        alive = all(duty.thread.is_alive() or duty.runner.dismissed for duty in duties)
        return alive and time.monotonic() - self._ticked < _STALLED_S

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._roster.child.dismiss()
        self._wake.put(None)

    def _reread(self, *_: object) -> None:
        self._roster.forget()
        self._wake.put(None)

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGHUP, self._reread)
        self._scheduler.start()
        watch(self._settings.policies, lambda *_: self._wake.put(None))
        self._reload()
        self._web.start()
        host, port = self._web.server_address[:2]
        log.info("ready", host=host, port=port, policies=str(self._settings.policies))
        tell_systemd("READY=1")
        while not self._stopping:
            self._ticked = time.monotonic()
            if self._healthy():
                tell_systemd("WATCHDOG=1")
            with suppress(Empty):
                self._wake.get(timeout=watchdog_period(_TICK_S))
            while not self._wake.empty():
                self._wake.get()
            self._reload()
        self._wind_down()

    def _reload(self) -> None:
        """Also called at every tick, for the edits that the kernel does not report."""
        folder = self._settings.policies
        try:
            stamps = stamps_in(folder)
            if self._roster.is_current(stamps) and folder not in self._board.problems:
                return
            readings = self._roster.update(stamps) if self._settled(stamps) else None
        except OSError as error:
            readings = [DiskReading(folder, f"{folder} can't be listed: {error.strerror}")]
        if readings is not None and not self._stopping:
            self._admit(readings)

    def _settled(self, stamps: Stamps) -> bool:
        """Half of a file that is being saved can be a valid policy, without its `protect`."""
        time.sleep(_SETTLE_S)
        if stamps_in(self._settings.policies) != stamps:
            self._wake.put(None)
            return False
        return not self._stopping

    def _admit(self, readings: list[DiskReading]) -> None:
        old = self._board
        sound = {r.policy.name: (r, r.policy) for r in readings if r.policy and not r.problem}
        duties = {}
        for name, duty in old.duties.items():
            policy = sound[name][1] if name in sound else None
            if policy and (policy.file, policy.text) == (duty.policy.file, duty.policy.text):
                duties[name] = duty
            else:
                self._retire(duty)
        duties |= {name: self._start(reading) for name, (reading, _) in sound.items() if name not in duties}
        self._board = Board(
            duties, {reading.file: reading.problem for reading in readings if reading.problem}
        )
        for file, problem in self._board.problems.items():
            if old.problems.get(file) != problem:
                log.error("policy_paused", file=str(file), problem=problem)
                self._alerts.trouble(file.name, "policy", "policy paused", problem)
        for file in old.problems.keys() - self._board.problems.keys():
            what = "policy resumed" if file.exists() else "policy removed"
            self._alerts.all_clear(file.name, "policy", what, f"{file} is no longer paused.")
        tell_systemd(f"STATUS={len(duties)} active, {len(self._board.problems)} paused")

    def _start(self, reading: DiskReading) -> Duty:
        runner = Runner(reading, self._settings, self._slots, self._alerts)
        policy = runner.policy
        duty = Duty(runner, self._settings, self._retired.pop(policy.name, None))
        duty.thread.start()
        if policy.schedule:
            self._scheduler.add_job(duty.wake, Cron(policy), id=policy.name)
        runner.log.info("policy_loaded", file=str(policy.file), schedule=policy.schedule)
        return duty

    def _retire(self, duty: Duty) -> None:
        duty.retire()
        if self._scheduler.get_job(duty.policy.name):
            self._scheduler.remove_job(duty.policy.name)
        self._retired = {name: other for name, other in self._retired.items() if other.thread.is_alive()}
        self._retired[duty.policy.name] = duty
        duty.runner.log.info("policy_unloaded")

    def _wind_down(self) -> None:
        tell_systemd("STOPPING=1")
        for duty in self._board.duties.values():
            duty.retire()
        deadline = time.monotonic() + _TIDY_S
        for duty in (*self._board.duties.values(), *self._retired.values()):
            if duty.runner.running:
                duty.thread.join(max(deadline - time.monotonic(), 0))
        log.info("stopped")
