"""Recognises tables by their logs, which a rewrite of one of their files would make wrong."""

import posixpath
import re
from collections.abc import Callable, Iterable

from retention_agent.stores.problems import FileProblem

LOG_FILES = {
    FileProblem.DELTA_TABLE: ("_delta_log", ".*"),
    FileProblem.HUDI_TABLE: (".hoodie", ".*"),
    FileProblem.ICEBERG_TABLE: ("metadata", r"[^/]*\.metadata\.json(\.gz)?|version-hint\.text"),
    FileProblem.SPARK_STREAM: ("_spark_metadata", ".*"),
}
"""The folder of a table's log, and the pattern of the paths in it that prove the table."""


def find_table(folders: Iterable[str], names_in: Callable[[str], Iterable[str]]) -> FileProblem | None:
    """The first table whose log lies in one of the folders. `names_in` gives the paths within a folder."""
    for folder in folders:
        for table, (log, pattern) in LOG_FILES.items():
            if any(re.fullmatch(pattern, name, re.DOTALL) for name in names_in(posixpath.join(folder, log))):
                return table
    return None
