"""Per-file work on local threads, local processes or a Dask cluster, through one executor interface."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from retention_agent.errors import FileError, RetentionError, UsageError
from retention_agent.policy.model import Limits
from retention_agent.progress import Progress

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_MEMORY_PER_WORKER = 400_000_000
_LARGEST_GROUP = 32
_MANY_FILES = 400
"""From here on the work is mostly Python's own, which threads can't share out, and processes pay off."""


def _attempt(task: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer | FileError]:
    answers: list[Answer | FileError] = []
    for item in items:
        try:
            answers.append(task(item))
        except FileError as error:
            answers.append(error.with_traceback(None))
        except (FileNotFoundError, PermissionError) as error:
            answers.append(FileError(str(error.strerror).lower()))
        except (RetentionError, OSError, MemoryError):
            raise
        except Exception as error:
            # One odd file must not stop an unattended run. The message could quote a value.
            answers.append(FileError(f"could not be handled ({type(error).__name__}); please report this"))
    return answers


def _die_with(parent: int) -> None:
    """A worker that outlived a killed run would stage files behind the back of its recovery."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Pool:
    """Starts on first use. Tasks may run twice on a cluster, so none of them commits anything."""

    def __init__(self, limits: Limits, progress: Progress) -> None:
        affordable = max(1, limits.memory // _MEMORY_PER_WORKER - 1)
        self.size = limits.workers or min(os.cpu_count() or 1, affordable)
        self._scheduler = limits.scheduler
        self._progress = progress
        self._executors: dict[str, Executor] = {}
        self._open = ExitStack()

    def _threads(self) -> Executor:
        return ThreadPoolExecutor(self.size)

    def _processes(self) -> Executor:
        # Unlike the standard library's, loky's workers don't run the caller's script again.
        from loky import ProcessPoolExecutor

        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        executor: Executor = ProcessPoolExecutor(
            self.size, initializer=_die_with, initargs=(os.getpid(),), env=one_thread
        )
        return executor

    def _cluster(self) -> Executor:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("`limits.scheduler` needs Dask: install the extra `cluster`") from None
        try:
            client = self._open.enter_context(Client(self._scheduler, set_as_default=False, timeout=20))
        except (OSError, ValueError) as error:
            raise RetentionError(f"can't reach the Dask scheduler at {self._scheduler}: {error}") from None
        self.size = max(self.size, sum(client.nthreads().values()))
        executor: Executor = client.get_executor(pure=False)
        return executor

    def _executor(self, count: int) -> Executor:
        many = count >= _MANY_FILES and self.size > 1
        start = self._cluster if self._scheduler else self._processes if many else self._threads
        if start.__name__ not in self._executors:
            self._executors[start.__name__] = self._open.enter_context(start())
        return self._executors[start.__name__]

    def map(
        self, activity: str, task: Callable[[Item], Answer], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Answer | FileError]]:
        """Each item with its answer or its own failure, in order, working only a little ahead."""
        if not items:
            return
        executor = self._executor(len(items))
        step = max(1, min(_LARGEST_GROUP, len(items) // (32 * self.size)))
        groups = deque(items[start : start + step] for start in range(0, len(items), step))
        running: deque[tuple[Sequence[Item], Future[list[Answer | FileError]]]] = deque()
        done = 0
        self._progress(activity, done, len(items))
        try:
            while groups or running:
                while groups and len(running) < 2 * self.size:
                    running.append((groups[0], executor.submit(_attempt, task, groups.popleft())))
                group, future = running.popleft()
                yield from zip(group, future.result(), strict=True)
                done += len(group)
                self._progress(activity, done, len(items))
        except BrokenExecutor:
            raise RetentionError(
                "a worker process was killed, perhaps for lack of memory; run again"
            ) from None

    def close(self) -> None:
        """Wait for the tasks under way, so that nothing is written after this."""
        self._open.close()
        self._executors.clear()
