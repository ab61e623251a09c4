"""Settings that keep the agent's processes quick to start and small."""

import gc
import os
import sys


def tune_process() -> None:
    """Set the garbage collector and libraries. Call it only in the agent's own process, before imports."""
    # Collecting garbage among freshly imported modules, and again at exit, is a fifth of a short command.
    gc.set_threshold(100_000)
    # Looking for pydantic's plug-ins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # By default OpenBLAS's idle threads spin for a tenth of a second, on cores that have other work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def hide_pandas_from_arrow() -> None:
    """Make Arrow find no pandas. Its first array would import it, which takes longer than a small run."""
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
