"""The share of the machine that one task may use. The pool grants it, and batch sizes follow it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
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
    def threads(self) -> int:
        """How many may work beside the task's own."""
        return max(1, min(cores() // self.tasks, self.memory // _BYTES_A_THREAD, _MOST_THREADS))


_granted: ContextVar[Allowance] = ContextVar("allowance")


def allowance() -> Allowance:
    """That of the task on this thread. Work outside the pool gets a modest one."""
    return _granted.get(Allowance(500_000_000))


@contextmanager
def granting(share: Allowance) -> Iterator[None]:
    before = _granted.set(share)
    try:
        yield
    finally:
        _granted.reset(before)
