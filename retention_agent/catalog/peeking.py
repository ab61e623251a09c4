"""A quick look at a source's column names, without a catalog."""

from contextlib import suppress
from pathlib import Path

from retention_agent.catalog.paths import is_selected, written_partitions
from retention_agent.errors import FileError
from retention_agent.formats.registry import format_name, get_format
from retention_agent.policy.model import Policy
from retention_agent.stores.opening import open_source


def peek_columns(policy: Policy, wanted: set[str]) -> set[str]:
    """The columns of as few files of a local source as it takes to find these lower-case names."""
    source, found = open_source(policy.source), set()
    source.check()
    for key in source.keys(""):
        name = format_name(key)
        if name and is_selected(policy.source, key):
            with suppress(FileError, OSError), source.fetch(key, Path()) as path:
                found |= set(get_format(name).survey(path, key, policy.source.csv).layout.names)
                found |= set(written_partitions(key.rpartition("/")[0]))
            if wanted <= {column.lower() for column in found}:
                break
    return found
