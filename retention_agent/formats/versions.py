"""Checks that this release understands all of a part's description."""

from collections.abc import Iterable

from retention_agent.errors import FileError

NEWER_VERSION = "an archive file was written by a newer retention-agent: upgrade to read it"


def require_version(version: int, newest: int) -> None:
    """Accept every version up to the newest that the caller knows."""
    if version > newest:
        raise FileError(NEWER_VERSION)


def require_known_keys(keys: Iterable[str], known: Iterable[str]) -> None:
    """Refuse an unknown key, since ignoring it could restore something other than the original."""
    if set(keys).difference(known):
        raise FileError(NEWER_VERSION)
