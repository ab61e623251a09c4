"""Per-file work on local threads, local processes or a Dask cluster, through one executor interface."""

import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from retention_agent.errors import FileError, RetentionError, UsageError
from retention_agent.policy.model import Limits
from retention_agent.runtime.process_tuning import hide_pandas_from_arrow
from retention_agent.runtime.progress import Progress
from retention_agent.runtime.resources import ResourceBudget, cpu_count, set_budget

Item = TypeVar("Item")
Result = TypeVar("Result")
_MEMORY_PER_WORKER = 400_000_000
_COORDINATOR_SHARE, _COORDINATOR_BYTES = 0.3, 300_000_000
"""Memory kept back for the libraries, the ledger and the plan: this share, and at least this much."""
_PROCESS_BYTES = 130_000_000
_MAX_GROUP = 32
_MIN_FILES_FOR_PROCESSES = 400
"""From here on the work is mostly Python's own, which threads can't share out, and processes pay off.
Measured gain: 1.1 times on 500 small files and two cores."""


def _run_group(
    task: Callable[[Item], Result], budget: ResourceBudget, items: Sequence[Item]
) -> list[Result | FileError]:
    results: list[Result | FileError] = []
    set_budget(budget)
    for item in items:
        try:
            results.append(task(item))
        except FileError as error:
            results.append(error.with_traceback(None))
        except (FileNotFoundError, PermissionError) as error:
            results.append(FileError(str(error.strerror).lower()))
        except (RetentionError, OSError, MemoryError):
            raise
        except Exception as error:
            # One odd file must not stop an unattended run. The message could quote a value.
            results.append(FileError(f"could not be handled ({type(error).__name__}); please report this"))
    return results


def _start_worker(parent: int) -> None:
    """Tune a worker process and end it with its parent, or it could stage files during a recovery."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    hide_pandas_from_arrow()


@dataclass(frozen=True)
class _PickledTask:
    """A task that is pickled once, and unpickled once in each process that gets it."""

    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.pickled,)


def _pickle(task: object) -> bytes:
    """Pickle with cloudpickle, since a plug-in's scorer may be a closure."""
    import cloudpickle

    return cloudpickle.dumps(task)


@lru_cache(maxsize=1)
def _unpickle(pickled: bytes) -> Any:
    return pickle.loads(pickled)


@dataclass(frozen=True)
class _Workers:
    executor: Executor
    slots: int
    serialize: Callable[[Any], Any]
    """Makes a task, which may hold fitted models, cheap to send with every group of files."""
    overhead: int = 0
    """The memory that each slot takes before it has any work."""


class Pool:
    """Workers that start on first use. Tasks may run twice on a cluster, so none of them commits anything."""

    def __init__(self, limits: Limits, progress: Progress) -> None:
        affordable = max(1, limits.memory // _MEMORY_PER_WORKER - 1)
        self.size = limits.workers or min(cpu_count(), affordable)
        self._memory = limits.memory - max(_COORDINATOR_BYTES, int(_COORDINATOR_SHARE * limits.memory))
        self._scheduler = limits.scheduler
        self.progress = progress
        self._started: dict[Callable[[], _Workers], _Workers] = {}
        self._stack = ExitStack()

    def _threads(self) -> _Workers:
        executor = self._stack.enter_context(ThreadPoolExecutor(self.size))
        return _Workers(executor, self.size, lambda task: task)

    def _processes(self) -> _Workers:
        # Unlike the standard library's, loky's workers don't run the caller's script again.
        from loky import ProcessPoolExecutor

        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        executor = ProcessPoolExecutor(
            self.size, initializer=_start_worker, initargs=(os.getpid(),), env=one_thread
        )
        self._stack.enter_context(executor)
        return _Workers(executor, self.size, lambda task: _PickledTask(_pickle(task)), _PROCESS_BYTES)

    def _cluster(self) -> _Workers:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("`limits.scheduler` needs Dask: install the extra `cluster`") from None
        try:
            client = self._stack.enter_context(Client(self._scheduler, set_as_default=False, timeout=20))
        except (OSError, ValueError) as error:
            raise RetentionError(f"can't reach the Dask scheduler at {self._scheduler}: {error}") from None
        return _Workers(
            self._stack.enter_context(client.get_executor(pure=False)),
            max(self.size, sum(client.nthreads().values())),
            # As the result of a task, and unlike scattered data, it outlives the worker that holds it.
            lambda task: client.submit(pickle.loads, _pickle(task), pure=False),
        )

    def _workers(self, count: int, holds_models: bool, local: bool) -> _Workers:
        many = count >= _MIN_FILES_FOR_PROCESSES and self.size > 1 and not holds_models
        start = self._cluster if self._scheduler and not local else self._processes if many else self._threads
        if start not in self._started:
            self._started[start] = start()
        return self._started[start]

    def map(
        self,
        activity: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        *,
        holds_models: bool = False,
        local: bool = False,
    ) -> Iterator[tuple[Item, Result | FileError]]:
        """Each item with its result or its own failure, in order, working only a little ahead.

        A task that `holds_models` runs on threads, since this machine has no room for a copy in each process.
        A `local` task runs on this machine even when there is a cluster.
        """
        if not items:
            return
        workers, at_once = self._workers(len(items), holds_models, local), min(self.size, len(items))
        budget = ResourceBudget(max(0, self._memory // at_once - workers.overhead), at_once)
        payload = workers.serialize(task)
        group_size = max(1, min(_MAX_GROUP, len(items) // (32 * workers.slots)))
        groups = deque(items[start : start + group_size] for start in range(0, len(items), group_size))
        running: deque[tuple[Sequence[Item], Future[list[Result | FileError]]]] = deque()
        done = 0
        self.progress(activity, done, len(items))
        try:
            while groups or running:
                while groups and len(running) < 2 * workers.slots:
                    group = groups.popleft()
                    running.append((group, workers.executor.submit(_run_group, payload, budget, group)))
                group, future = running.popleft()
                yield from zip(group, future.result(), strict=True)
                done += len(group)
                self.progress(activity, done, len(items))
        except BrokenExecutor:
            raise RetentionError(
                "a worker process was killed, perhaps for lack of memory; run again"
            ) from None

    def stop_workers(self) -> None:
        """Wait for the tasks under way and end the workers, so that they write nothing and hold no memory.

        The pool stays usable: the next `map` starts new workers.
        """
        self._stack.close()
        self._started.clear()
