"""Runs a task in a worker process, so that its memory is returned and its crash is contained."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress

from retention_agent.service.messages import WorkerRequest, WorkerResponse

_PRIVATE_VARIABLES = ("RETENTION_AGENT_NOTIFY", "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
_STDERR_LINES_KEPT = 12


class WorkerClient:
    """Starts one worker process for each request. Killing one is safe at any instant."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def stop(self) -> None:
        """Kill the current worker, and refuse later requests. A signal handler may call this."""
        self._stopped = True
        self._kill()

    def _kill(self) -> None:
        if process := self._process:
            process.kill()

    def ask(self, request: WorkerRequest, timeout: float | None = None) -> WorkerResponse:
        """Start a worker and wait for its response. A crash or a timeout gives a response with an error."""
        if self._stopped:
            return WorkerResponse(1, "the service stopped it before it began")
        try:
            process = self._process = _spawn_worker()
        except OSError as error:
            return WorkerResponse(1, f"no process could be started: {error.strerror}")
        assert process.stdin and process.stdout and process.stderr
        stderr: deque[bytes] = deque(maxlen=_STDERR_LINES_KEPT)
        stderr_reader = threading.Thread(target=stderr.extend, args=(process.stderr,), daemon=True)
        stderr_reader.start()
        timer = threading.Timer(timeout, self._kill) if timeout else None
        if timer:
            timer.start()
        if self._stopped:
            self._kill()
        # Standard input stays open: its end tells the worker that the service has died.
        with suppress(BrokenPipeError), process:
            with suppress(BrokenPipeError):
                process.stdin.write(pickle.dumps(request))
                process.stdin.flush()
            data = process.stdout.read()
            process.wait()
            stderr_reader.join()
        if timer:
            timer.cancel()
        try:
            response: WorkerResponse = pickle.loads(data)
        except (EOFError, pickle.UnpicklingError):
            return WorkerResponse(1, _describe_exit(process.returncode, b"".join(stderr)), crashed=True)
        return response


def _spawn_worker() -> subprocess.Popen[bytes]:
    environment = {name: value for name, value in os.environ.items() if name not in _PRIVATE_VARIABLES}
    # The worker gets the service's import path. `-P` keeps the working folder from being added to it.
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "retention_agent.service.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        process_group=0,
    )


def _describe_exit(code: int, stderr: bytes) -> str:
    if code == -signal.SIGKILL:
        return "its process was killed; if memory ran out, lower `limits.memory`"
    how = f"signal {-code}" if code < 0 else f"status {code}"
    return f"its process ended with {how}: {stderr.decode(errors='replace').strip()[-2000:]}"
