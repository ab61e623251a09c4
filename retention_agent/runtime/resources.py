"""The share of the machine that one task may use. The pool grants it, and batch sizes follow it."""

import os
from contextvars import ContextVar
from dataclasses import dataclass

_BYTES_PER_THREAD = 175_000_000
_MAX_THREADS = 8
"""One thread reads the file, and can't keep more than this many busy."""


def cpu_count() -> int:
    """The number of cores that this process may run on."""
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
        """How many helper threads the task may use, each of which holds a batch."""
        return max(1, min(self.cores, self.memory // _BYTES_PER_THREAD, _MAX_THREADS))

    def per_thread(self) -> "ResourceBudget":
        return ResourceBudget(self.memory // self.threads, self.tasks * self.threads)


_budget: ContextVar[ResourceBudget] = ContextVar("budget")
_DEFAULT_BUDGET = ResourceBudget(1_400_000_000)


def current_budget() -> ResourceBudget:
    """The budget of this thread's task. Work outside the pool gets what a lone task does by default."""
    return _budget.get(_DEFAULT_BUDGET)


def set_budget(budget: ResourceBudget) -> None:
    """Set this thread's budget."""
    _budget.set(budget)
