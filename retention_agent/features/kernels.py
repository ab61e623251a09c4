"""Compiles inner loops with numba on first use, and runs them on threads.

Measured gain: `lasso`, `ib3` and `drop3` are over 100 times as fast as when interpreted.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

from retention_agent.runtime.jit import compile_cached
from retention_agent.runtime.resources import current_budget

F = TypeVar("F", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")


class _LazyKernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        update_wrapper(self, function)

    @cached_property
    def compiled(self) -> Any:
        # Reordered sums let loops vectorise; NaN and infinity keep their meaning.
        return compile_cached(self.function, error_model="numpy", fastmath={"reassoc", "contract"})

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self.compiled._numba_type_

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.compiled(*args, **kwargs)


def kernel(function: F) -> F:
    """Decorate a function as `numba.njit` does, but import numba only at the first call.

    A kernel may call only kernels of the same file, because only an edit of that file renews its cache.
    """
    return cast(F, _LazyKernel(function))


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map a function that releases the GIL over `items` on threads, at most `OMP_NUM_THREADS` of them."""
    limit, threads = os.environ.get("OMP_NUM_THREADS", ""), min(current_budget().cores, len(items))
    threads = min(threads, int(limit)) if limit.isdigit() and int(limit) else threads
    if threads < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
