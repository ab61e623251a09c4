"""What keys and names mean, in every kind of store."""

from urllib.parse import quote

from retention_agent.stores.problems import FileProblem, FileProblemError

HIDDEN = ".retention-agent."
"""Starts the name of everything temporary. Spark, pyarrow and shells pass over dot files."""

COLD = ("GLACIER", "DEEP_ARCHIVE")
CHUNK = 1 << 20
CHANGED = "changed by its owner since it was read; the next run looks at it again"


def run_prefix(run: str) -> str:
    """Starts the names of what a run stages. Quoting keeps one run's from starting another's."""
    return f"{HIDDEN}run.{quote(run, safe='')}+"


def key_parts(key: str) -> list[str]:
    """Keys come from manifests too, so none may lead out of the store."""
    parts = key.split("/")
    if "\0" in key or not {"", ".", ".."}.isdisjoint(parts):
        raise FileProblemError(FileProblem.ODD_KEY)
    return parts
