"""Recognising Delta, Hudi and Iceberg tables by their logs, which a rewrite of a file would make wrong."""

import posixpath
import re
from collections.abc import Callable, Iterable

from retention_agent.stores.problems import FileProblem

_LOGS = {
    FileProblem.DELTA_TABLE: ("_delta_log", ".*"),
    FileProblem.HUDI_TABLE: (".hoodie", ".*"),
    FileProblem.ICEBERG_TABLE: ("metadata", r"[^/]*\.metadata\.json(\.gz)?"),
}
"""The folder of a table's log, and the pattern of the names in it that prove the table."""
_ICEBERG_HINT = r"version-hint\.text"

LOG_KEYS = {table: f"{re.escape(log)}/{names}" for table, (log, names) in _LOGS.items()} | {
    FileProblem.SPARK_STREAM: "_spark_metadata/.*"
}
"""For finding tables in a listing: the pattern of a log file's key, from the table's root on."""


def find_table(folders: Iterable[str], names_in: Callable[[str], Iterable[str]]) -> FileProblem | None:
    """The first table whose log lies in one of the folders. `names_in` lists a folder."""
    for folder in folders:
        for table, (log, names) in _LOGS.items():
            proof = re.compile(rf"({names}|{_ICEBERG_HINT})\Z")
            if any(map(proof.search, names_in(posixpath.join(folder, log)))):
                return table
    return None
