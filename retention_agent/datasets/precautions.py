"""What is done for other programs' sake before a file of any dataset is replaced or deleted."""

import posixpath
import time

from retention_agent.stores.base import ChangedError

QUIET_NS = 3600 * 10**9


def checksum_key(key: str) -> str:
    """Hadoop's checksum of a file. A stale one fails the reader, and a missing one does not."""
    folder, name = posixpath.split(key)
    return posixpath.join(folder, f".{name}.crc")


def require_quiet(written_ns: int, because: str) -> None:
    if time.time_ns() - written_ns < QUIET_NS:
        raise ChangedError(f"written less than an hour ago, and {because}; it is handled once it is quiet")
