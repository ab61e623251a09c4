"""Rules for keys and names, and constants that every kind of store shares."""

from urllib.parse import quote

from retention_agent.stores.problems import FileProblem, FileProblemError

TEMP_PREFIX = ".retention-agent."
"""Starts the name of everything temporary. Spark, pyarrow and shells skip dot files."""

COLD_CLASSES = ("GLACIER", "DEEP_ARCHIVE")
CHUNK_BYTES = 1 << 20
CHANGED_BY_OWNER = "changed by its owner since it was read; the next run looks at it again"


def run_prefix(run: str) -> str:
    """The prefix of the names that a run stages. Quoting keeps one run's from starting another's."""
    return f"{TEMP_PREFIX}run.{quote(run, safe='')}+"


def key_parts(key: str) -> list[str]:
    """Split a key at its slashes. One that leads out of the store is refused, as manifests hold keys too."""
    parts = key.split("/")
    if "\0" in key or not {"", ".", ".."}.isdisjoint(parts):
        raise FileProblemError(FileProblem.ODD_KEY)
    return parts
