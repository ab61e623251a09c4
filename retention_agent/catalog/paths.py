"""What a path in a source says by itself."""

import re
from urllib.parse import unquote

from retention_agent.policy.globs import matcher
from retention_agent.policy.model import Source

# As Hadoop has it: markers and work folders start with `.` or `_`, unless they are partitions.
HIDDEN = r"(^|/)(\.|_[^/=]*/|_[^/]*$)|_\$folder\$$"
_NULL = ("__HIVE_DEFAULT_PARTITION__", "")


def is_included(source: Source, key: str) -> bool:
    return (not source.include or matcher(source.include)(key)) and not matcher(source.exclude)(key)


def is_selected(source: Source, key: str) -> bool:
    return not re.search(HIDDEN, key) and is_included(source, key)


def written_partitions(folder: str) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in folder.split("/"))
    return {
        unquote(key): None if value in _NULL else unquote(value) for key, mark, value in pairs if key and mark
    }
