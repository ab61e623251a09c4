"""Opens a policy's tier or ledger as a blob store. Nothing heavy is imported unless it is on S3."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from retention_agent.stores.local.store import LocalStore
from retention_agent.stores.local.tree import DirectoryTree

if TYPE_CHECKING:
    from retention_agent.policy.model import Place
    from retention_agent.stores.base import BlobStore


def open_store(place: Place, below: str = "") -> BlobStore:
    """Open a place, or its sub-folder `below`, which is made when something is written to it."""
    if place.is_s3:
        from retention_agent.stores.s3.bucket import Bucket
        from retention_agent.stores.s3.store import S3Store

        return S3Store(Bucket.at(place, below))
    return LocalStore(DirectoryTree(Path(place.path), below.strip("/")))
