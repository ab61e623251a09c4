"""From a policy's source to its dataset. Nothing heavy is imported until S3 is named."""

from pathlib import Path, PurePosixPath

from retention_agent.datasets.base import Dataset
from retention_agent.datasets.local.dataset import LocalDataset
from retention_agent.policy.model import Place
from retention_agent.stores.local.tree import DirectoryTree


def open_source(place: Place) -> Dataset:
    """A folder, a prefix, or one file: then the root is its parent, and a listing has it alone.

    A missing name with a suffix counts as a file that was archived, so that it can be restored.
    """
    has_suffix = bool(PurePosixPath(place.path).suffix) and not place.path.endswith("/")
    if place.is_s3:
        from retention_agent.datasets.s3.dataset import open_prefix_or_object

        return open_prefix_or_object(place, has_suffix)
    path = Path(place.path)
    tree = DirectoryTree(path, expected=True)
    if tree.names_a_file(has_suffix):
        return LocalDataset(DirectoryTree(path.parent, expected=True), only=path.name)
    return LocalDataset(tree)
