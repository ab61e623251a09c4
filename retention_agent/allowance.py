"""The share of the machine that one task may use. The pool grants it, and batch sizes follow it."""

import os
from contextvars import ContextVar
from dataclasses import dataclass

_BYTES_A_THREAD = 175_000_000
_MOST_THREADS = 8
"""One thread reads the file, and can't keep more than these busy."""


def cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Allowance:
    memory: int
    tasks: int = 1
    """How many tasks share the cores."""

    @property
    def cores(self) -> int:
        return max(1, cores() // self.tasks)

    @property
    def threads(self) -> int:
        """How many may hold batches beside the task's own."""
        return max(1, min(self.cores, self.memory // _BYTES_A_THREAD, _MOST_THREADS))

    def of_one_thread(self) -> "Allowance":
        return Allowance(self.memory // self.threads, self.tasks * self.threads)


_granted: ContextVar[Allowance] = ContextVar("allowance")
_ALONE = Allowance(1_400_000_000)


def allowance() -> Allowance:
    """That of this thread's task. Work outside the pool gets what a lone task does by default."""
    return _granted.get(_ALONE)


def grant(share: Allowance) -> None:
    """For this thread, until the next grant."""
    _granted.set(share)
