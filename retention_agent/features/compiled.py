"""Inner loops, compiled by numba when first called."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        update_wrapper(self, function)

    @cached_property
    def compiled(self) -> Any:
        import numba

        # Reordered sums let loops vectorise; NaN and infinity keep their meaning.
        options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
        try:
            return numba.njit(self.function, cache=True, **options)
        except RuntimeError:  # no folder can be written, so each process compiles for itself
            return numba.njit(self.function, **options)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self.compiled._numba_type_

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.compiled(*args, **kwargs)


def kernel(function: F) -> F:
    """`numba.njit` that leaves numba unimported until the first call.

    The machine code is cached in `$NUMBA_CACHE_DIR`, beside the source, or in the user's cache
    folder: the first that can be written. Only an edit of the kernel's own file renews it, so a
    kernel calls only kernels in the same file.
    """
    return cast(F, _Kernel(function))
