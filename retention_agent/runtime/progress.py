"""The callback through which long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the steps finished and the steps in all (0 when unknown)."""


def no_progress(activity: str, done: int, total: int) -> None:
    """Report nothing."""
