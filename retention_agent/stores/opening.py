"""From a place in a policy to a store. Nothing heavy is imported until S3 is named."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from retention_agent.stores.local.store import LocalStore
from retention_agent.stores.local.tree import DirectoryTree

if TYPE_CHECKING:
    from retention_agent.policy.model import Place
    from retention_agent.stores.base import BlobStore


def open_store(place: Place, below: str = "") -> BlobStore:
    """A tier or a ledger. `below` is a sub-folder that is made when something is written to it."""
    if place.is_s3:
        from retention_agent.stores.s3.bucket import Bucket
        from retention_agent.stores.s3.store import S3Store

        return S3Store(Bucket.at(place, below))
    return LocalStore(DirectoryTree(Path(place.path), below.strip("/")))
