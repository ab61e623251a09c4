"""Tells from a path alone whether a policy selects it, and which partitions it names."""

import re
from urllib.parse import unquote

from retention_agent.ledger.places import canonical
from retention_agent.policy.globs import is_included
from retention_agent.policy.model import Source

# As Hadoop has it: markers and work folders start with `.` or `_`, unless they are partitions.
HIDDEN_PATH = r"(^|/)(\.|_[^/=]*/|_[^/]*$)|_\$folder\$$"
_RUN = r"\d{8}T\d{6}-[0-9a-f]{4}"
_ARCHIVE = rf"ledger/(0\d{{7}}\.json|lock|snapshot)$|(parts|guard|digests|whole-files)/{_RUN}/"
_STATE = rf"(about|last-run|service)\.json$|catalog\.duckdb$|plans/{_RUN}\.json$|scratch-\d+-\w+/"
AGENT_PATH = rf"/({_ARCHIVE})|-[0-9a-f]{{8}}/({_STATE})"
"""Matches the full path of a file in any policy's tier, ledger or state folder."""
_NULL = ("__HIVE_DEFAULT_PARTITION__", "")


def is_selected(source: Source, key: str) -> bool:
    own = re.search(AGENT_PATH, f"{canonical(source.path)}/{key}")
    return not own and not re.search(HIDDEN_PATH, key) and is_included(source.include, source.exclude, key)


def parse_partitions(folder: str) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in folder.split("/"))
    return {
        unquote(key): None if value in _NULL else unquote(value) for key, mark, value in pairs if key and mark
    }
