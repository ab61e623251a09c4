"""numba, with its machine code cached wherever that can be written."""

from collections.abc import Callable
from typing import Any


def compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    """Compile with numba, cached in `$NUMBA_CACHE_DIR`, beside the source, or in the user's cache folder."""
    from numba import njit

    try:
        return njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return njit(function, nogil=True, **options)
