"""Inner loops, compiled by numba when first called."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

from retention_agent.runtime.jit import compile_cached
from retention_agent.runtime.resources import current_budget

F = TypeVar("F", bound=Callable[..., Any])
Part = TypeVar("Part")
Answer = TypeVar("Answer")


class _Kernel:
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
    """`numba.njit` that leaves numba unimported until the first call.

    Only an edit of the kernel's own file renews its cache, so it calls only kernels in the same file.
    """
    return cast(F, _Kernel(function))


def parallel_ranges(work: Callable[[Part], Answer], parts: Sequence[Part]) -> list[Answer]:
    """For kernels, which release the GIL. `OMP_NUM_THREADS` limits them as it does the libraries."""
    limit, threads = os.environ.get("OMP_NUM_THREADS", ""), min(current_budget().cores, len(parts))
    threads = min(threads, int(limit)) if limit.isdigit() and int(limit) else threads
    if threads < 2:
        return list(map(work, parts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))
