"""Opens a policy's source as a dataset. Nothing heavy is imported unless it is on S3."""

import os
from pathlib import Path, PurePosixPath

from retention_agent.datasets.base import Dataset
from retention_agent.datasets.local.dataset import LocalDataset
from retention_agent.policy.model import Place
from retention_agent.stores.local.tree import DirectoryTree


def open_source(place: Place) -> Dataset:
    """Open a folder, a prefix or one file. For one file the root is its parent, and only it is listed.

    A missing name with a suffix counts as a file that was archived, so that it can be restored.
    """
    has_suffix = bool(PurePosixPath(place.path).suffix) and not place.path.endswith("/")
    if place.is_s3:
        from retention_agent.datasets.s3.dataset import open_prefix_or_object

        return open_prefix_or_object(place, has_suffix)
    path = Path(place.path)
    if os.path.isfile(path) or (has_suffix and not os.path.lexists(path) and os.path.isdir(path.parent)):
        return LocalDataset(DirectoryTree(path.parent, must_exist=True), only=path.name)
    return LocalDataset(DirectoryTree(path, must_exist=True))
