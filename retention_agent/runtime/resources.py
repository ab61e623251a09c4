"""The share of the machine that one task may use. The pool grants it, and batch sizes follow it."""

import os
from contextvars import ContextVar
from dataclasses import dataclass

_BYTES_A_THREAD = 175_000_000
_MAX_THREADS = 8
"""One thread reads the file, and can't keep more than these busy."""


def cpu_count() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class ResourceBudget:
    memory: int
    tasks: int = 1
    """How many tasks share the cores."""

    @property
    def cores(self) -> int:
        return max(1, cpu_count() // self.tasks)

    @property
    def threads(self) -> int:
        """How many may hold batches beside the task's own."""
        return max(1, min(self.cores, self.memory // _BYTES_A_THREAD, _MAX_THREADS))

    def of_one_thread(self) -> "ResourceBudget":
        return ResourceBudget(self.memory // self.threads, self.tasks * self.threads)


_granted: ContextVar[ResourceBudget] = ContextVar("allowance")
_ALONE = ResourceBudget(1_400_000_000)


def current_budget() -> ResourceBudget:
    """That of this thread's task. Work outside the pool gets what a lone task does by default."""
    return _granted.get(_ALONE)


def set_budget(share: ResourceBudget) -> None:
    """For this thread, until the next grant."""
    _granted.set(share)
