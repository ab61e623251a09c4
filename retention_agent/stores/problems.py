"""The reasons for which a file must be left alone, as codes."""

from enum import Enum

from retention_agent.errors import FileError

_UNLISTED = "a folder that can't be listed"
_IN_TABLE = "belongs to a table ({}) whose log would be wrong after a rewrite; thin it with its own engine"
_SUMMARISED = (
    "a {} file summarises the Parquet files here and would go stale; "
    "delete it, and readers use each file's own footer"
)


class FileProblem(Enum):
    """A listing holds a member's name. Its value, and `str` of it, is the message for the user."""

    SYMBOLIC_LINK = "a symbolic link, which is not followed"
    HARD_LINKED = "has other hard links, so nothing would be reclaimed"
    NOT_REGULAR = "not a regular file"
    DENIED = "permission denied; give the agent's user access to the file and its folder"
    NOT_PERMITTED = "not permitted; it is immutable, or only its owner may replace it"
    NOT_IN_A_FOLDER = "a part of its path is a symbolic link or a file, not a folder"
    PATH_TOO_LONG = "its path is too long for the filesystem"
    BUSY = "a mount point or otherwise in use, so it can't be replaced"
    MOUNTED = "mounted by itself, so it can't be replaced; mount its folder"
    LEASED = "another program holds a lease on it; the next run tries again"
    NOT_UTF8 = "its name is not valid UTF-8; rename it"
    ODD_KEY = "its path has an empty, '.' or '..' part; rename it"
    COLD = "in cold storage, where it can't be read"
    UNLISTED = _UNLISTED
    UNLISTED_DENIED = f"{_UNLISTED} (Permission denied)"
    UNLISTED_TOO_LONG = f"{_UNLISTED} (File name too long)"
    DELTA_TABLE = _IN_TABLE.format("Delta")
    HUDI_TABLE = _IN_TABLE.format("Hudi")
    ICEBERG_TABLE = _IN_TABLE.format("Iceberg")
    SPARK_STREAM = _IN_TABLE.format("Spark streaming")
    METADATA_SUMMARY = _SUMMARISED.format("_metadata")
    COMMON_METADATA_SUMMARY = _SUMMARISED.format("_common_metadata")

    def __str__(self) -> str:
        return self.value


LINK_PROBLEMS = (FileProblem.SYMBOLIC_LINK, FileProblem.HARD_LINKED)
UNLISTED_PROBLEMS = (
    FileProblem.DENIED,
    FileProblem.UNLISTED,
    FileProblem.UNLISTED_DENIED,
    FileProblem.UNLISTED_TOO_LONG,
)
"""A key with one of these could be a folder whose files went unseen."""


class FileProblemError(FileError):
    """An operation on a file met a problem that has a code."""

    def __init__(self, problem: FileProblem) -> None:
        super().__init__(problem)
        self.problem = problem
