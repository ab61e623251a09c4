"""From a place in a policy to a store. Nothing heavy is imported until S3 is named."""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from retention_agent.stores.local.store import LocalStore
from retention_agent.stores.local.tree import DirectoryTree

if TYPE_CHECKING:
    from retention_agent.policy.model import Place
    from retention_agent.stores.base import Store


def open_store(place: Place, below: str = "") -> Store:
    """A tier or a ledger. `below` is a sub-folder that is made when something is written to it."""
    if place.is_s3:
        from retention_agent.stores.s3.bucket import Bucket
        from retention_agent.stores.s3.store import S3Store

        return S3Store(Bucket.at(place, below))
    return LocalStore(DirectoryTree(Path(place.path), below.strip("/")))


def open_source(place: Place) -> Store:
    """A folder, a prefix, or one file: then the root is its parent, and a scan yields it alone.

    A missing name with a suffix counts as a file that was archived, so that it can be restored.
    """
    has_suffix = bool(PurePosixPath(place.path).suffix) and not place.path.endswith("/")
    if place.is_s3:
        from retention_agent.stores.s3.store import open_prefix_or_object

        return open_prefix_or_object(place, has_suffix)
    path = Path(place.path)
    tree = DirectoryTree(path, expected=True)
    if tree.names_a_file(has_suffix):
        return LocalStore(DirectoryTree(path.parent, expected=True), only=path.name)
    return LocalStore(tree)
