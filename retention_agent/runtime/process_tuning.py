"""Settings that keep the agent's processes quick to start and small."""

import gc
import sys


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def hide_pandas_from_arrow() -> None:
    """Make Arrow find no pandas. Its first array would import it.

    Measured gain: a small run is 1.14 times as fast, and takes 33 MB less.
    """
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    pyarrow.array([])
    sys.meta_path.remove(finder)


def release_memory() -> None:
    """Return freed memory to the system. Arrow's allocator and the C library's can't use each other's."""
    import ctypes

    import pyarrow

    gc.collect(1)
    pyarrow.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
