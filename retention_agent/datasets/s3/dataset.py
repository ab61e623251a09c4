"""The `Dataset` protocol for plain objects under a prefix in a bucket."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from retention_agent.datasets.base import Staged, Version
from retention_agent.datasets.s3 import attributes, swapping
from retention_agent.datasets.tables import find_table
from retention_agent.policy.model import Place
from retention_agent.stores.base import Entry
from retention_agent.stores.local.failures import explained
from retention_agent.stores.problems import FileProblem
from retention_agent.stores.s3 import listing, reading, versions
from retention_agent.stores.s3.attributes import MARK, metadata_value
from retention_agent.stores.s3.bucket import Bucket
from retention_agent.stores.s3.failures import DENIED, MISSING
from retention_agent.stores.s3.storage import S3Storage

if TYPE_CHECKING:
    import pyarrow as pa


def open_prefix_or_object(place: Place, has_suffix: bool) -> S3Dataset:
    bucket = Bucket.at(place)
    named_as_folder = not bucket.prefix or place.path.endswith("/")
    if named_as_folder or listing.first_page(bucket, bucket.prefix, MaxKeys=1).paths():
        return S3Dataset(bucket)
    name = posixpath.basename(bucket.prefix[:-1])
    parent = replace(bucket, prefix=bucket.prefix.removesuffix(f"{name}/"))
    if parent.call("head_object", name, tolerate=(*MISSING, *DENIED)):
        return S3Dataset(parent, only=name)
    return S3Dataset(replace(parent, vacant=name), only=name) if has_suffix else S3Dataset(bucket)


@dataclass(frozen=True)
class ObjectVersions:
    """The `OldVersions` protocol for a bucket that keeps versions."""

    bucket: Bucket
    only: str | None

    def all(self) -> list[Version]:
        listed = versions.below(self.bucket, self.only or "")
        old = (found for found in listed if "Size" in found and not found["IsLatest"])
        named = (Version(found["Key"].removeprefix(self.bucket.prefix), found["VersionId"]) for found in old)
        return [version for version in named if self.only in (None, version.key)]

    def size(self, key: str) -> int:
        return sum(found.get("Size", 0) for found in versions.of(self.bucket, key) if not found["IsLatest"])

    def fetch(self, version: Version, scratch: Path) -> AbstractContextManager[Path]:
        return reading.download(self.bucket, version.key, scratch, VersionId=version.id)

    def remove(self, version: Version) -> None:
        versions.remove_one(self.bucket, version.key, version.id)

    def purge(self, key: str) -> None:
        versions.purge(self.bucket, key)


class S3Dataset(S3Storage):
    """With `only`, the dataset is that one object under the prefix."""

    def __init__(self, bucket: Bucket, only: str | None = None) -> None:
        super().__init__(bucket)
        self.only = only

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Dataset, (self.bucket, self.only)

    def keys(self, prefix: str, after: str = "") -> list[str]:
        if self.only:
            return [self.only] if not prefix and self.stat(self.only) else []
        return super().keys(prefix, after)

    def list(self) -> pa.Table:
        from retention_agent.datasets.s3.scanning import scan

        return scan(self.bucket, self.only)

    def stage(
        self,
        key: str,
        path: Path,
        run: str,
        like: Entry | dict[str, str],
        *,
        remote: bool = False,
        mark: str | None = None,
    ) -> Staged:
        with ExitStack() as failing, explained(str(path.parent)):
            failing.callback(swapping.remove_staging, path)
            staged = swapping.stage(self.bucket, key, path, run, like, remote, mark)
            failing.pop_all()
        return staged

    def commit(self, staged: Staged) -> Entry:
        return swapping.swap(self.bucket, staged)

    def resolve(self, staged: Staged) -> bool | None:
        return swapping.settle(self.bucket, staged)

    def delete(self, entry: Entry, run: str) -> None:
        swapping.delete(self.bucket, entry)

    def discard(self, staged: Staged) -> None:
        swapping.discard(self.bucket, staged)

    def has_files(self) -> bool:
        if self.only:
            return self.stat(self.only) is not None
        paths = listing.first_page(self.bucket, self.bucket.prefix).paths()
        return any(not path.endswith("/") for path in paths)

    def enclosing_table(self) -> FileProblem | None:
        def names_in(folder: str) -> Sequence[str]:
            # Credentials are often confined to the source's own prefix.
            reply = self.bucket.call("list_objects_v2", Prefix=f"{folder[1:]}/", tolerate=DENIED)
            return listing.ListPage(reply["Xml"]).paths() if reply else []

        root = PurePosixPath("/", self.bucket.prefix)
        return find_table(map(str, [root, *root.parents]), names_in)

    def describe(self, key: str) -> dict[str, str]:
        return attributes.describe(self.bucket, key, self._head(key))

    def mark(self, key: str) -> str | None:
        return metadata_value(self._head(key), MARK)

    def set_mark(self, key: str, mark: str) -> None:
        """An object's metadata changes only with a new copy of it."""

    def old_versions(self) -> ObjectVersions | None:
        return ObjectVersions(self.bucket, self.only) if self.bucket.versioning else None
