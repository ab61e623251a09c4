"""Work in a child process, so that its memory is returned and its crash is contained."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress

from retention_agent.service.messages import Answer, Order

NOTIFY_VARIABLE = "RETENTION_AGENT_NOTIFY"
_WITHHELD = (NOTIFY_VARIABLE, "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
_LINES_KEPT = 12


class Child:
    """Starts one process for each order. Killing one is safe at any instant."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._dismissed = False

    def dismiss(self) -> None:
        """Kill the process, and any that is started later. A signal handler may call this."""
        self._dismissed = True
        self._kill()

    def _kill(self) -> None:
        if process := self._process:
            process.kill()

    def ask(self, order: Order, timeout: float | None = None) -> Answer:
        if self._dismissed:
            return Answer(1, "the service stopped it before it began")
        try:
            process = self._process = _start()
        except OSError as error:
            return Answer(1, f"no process could be started: {error.strerror}")
        assert process.stdin and process.stdout and process.stderr
        said: deque[bytes] = deque(maxlen=_LINES_KEPT)
        listener = threading.Thread(target=said.extend, args=(process.stderr,), daemon=True)
        listener.start()
        timer = threading.Timer(timeout, self._kill) if timeout else None
        if timer:
            timer.start()
        if self._dismissed:
            self._kill()
        # Standard input stays open: its end tells the child that the service has died.
        with suppress(BrokenPipeError), process:
            with suppress(BrokenPipeError):
                process.stdin.write(pickle.dumps(order))
                process.stdin.flush()
            data = process.stdout.read()
            process.wait()
            listener.join()
        if timer:
            timer.cancel()
        try:
            answer: Answer = pickle.loads(data)
        except (EOFError, pickle.UnpicklingError):
            return Answer(1, _cause(process.returncode, b"".join(said)), crashed=True)
        return answer


def _start() -> subprocess.Popen[bytes]:
    environment = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
    # The child imports from where the service does, and never from the working folder besides.
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "retention_agent.service.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        process_group=0,
    )


def _cause(code: int, said: bytes) -> str:
    if code == -signal.SIGKILL:
        return "its process was killed; if memory ran out, lower `limits.memory`"
    how = f"signal {-code}" if code < 0 else f"status {code}"
    return f"its process ended with {how}: {said.decode(errors='replace').strip()[-2000:]}"
