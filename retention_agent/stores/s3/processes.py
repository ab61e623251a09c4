"""Names a process so that another one on the same machine can tell that it has died."""

import hashlib
import os
import socket
from contextlib import suppress
from pathlib import Path


def this_process() -> str:
    return f"{_machine()}-{os.getpid()}"


def is_dead(process: str) -> bool:
    """Whether the process is known to have ended. For one on another machine, always False."""
    machine, _, pid = process.partition("-")
    if machine != _machine() or not pid.isdecimal():
        return False
    with suppress(OSError):
        if Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z"):
            return True
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _machine() -> str:
    """Containers can share a host name without sharing process ids."""
    marks = [socket.gethostname()]
    with suppress(OSError):
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]
