"""Per-file work on local threads or a Dask cluster, through one executor interface."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from retention_agent.errors import FileError, RetentionError, UsageError
from retention_agent.policy.model import Limits
from retention_agent.progress import Progress

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_MEMORY_PER_WORKER = 400_000_000
_LARGEST_GROUP = 32


def _attempt(task: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer | FileError]:
    answers: list[Answer | FileError] = []
    for item in items:
        try:
            answers.append(task(item))
        except FileError as error:
            answers.append(error.with_traceback(None))
        except (FileNotFoundError, PermissionError) as error:
            answers.append(FileError(str(error.strerror).lower()))
    return answers


class Pool:
    """Starts on first use. Tasks may run twice on a cluster, so none of them commits anything."""

    def __init__(self, limits: Limits, progress: Progress) -> None:
        affordable = max(1, limits.memory // _MEMORY_PER_WORKER - 1)
        self.size = limits.workers or min(os.cpu_count() or 1, affordable)
        self._scheduler = limits.scheduler
        self._progress = progress
        self._executor: Executor | None = None
        self._open = ExitStack()

    def _start(self) -> Executor:
        if self._scheduler is None:
            return self._open.enter_context(ThreadPoolExecutor(self.size))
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

    def map(
        self, activity: str, task: Callable[[Item], Answer], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Answer | FileError]]:
        """Each item with its answer or its own failure, in order, working only a little ahead."""
        if not items:
            return
        executor = self._executor = self._executor or self._start()
        step = max(1, min(_LARGEST_GROUP, len(items) // (64 * self.size)))
        groups = deque(items[start : start + step] for start in range(0, len(items), step))
        running: deque[tuple[Sequence[Item], Future[list[Answer | FileError]]]] = deque()
        done = 0
        self._progress(activity, done, len(items))
        while groups or running:
            while groups and len(running) < 2 * self.size:
                running.append((groups[0], executor.submit(_attempt, task, groups.popleft())))
            group, future = running.popleft()
            yield from zip(group, future.result(), strict=True)
            done += len(group)
            self._progress(activity, done, len(items))

    def close(self) -> None:
        """Wait for the tasks under way, so that nothing is written after this."""
        if self._executor is not None:
            self._executor.shutdown(wait=True)
        self._open.close()
        self._executor = None
