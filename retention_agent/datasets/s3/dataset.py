"""The `Dataset` protocol for plain objects under a prefix in a bucket.

Staged content waits in one of three places, which the handle names: a local `path`, an unfinished multipart
`upload`, or, for another machine where multipart ignores conditions, a `scratch` object.
"""

from __future__ import annotations

import json
import posixpath
import shutil
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any

from retention_agent.datasets.base import Staged, Version, checksum_key, require_idle
from retention_agent.datasets.s3 import attributes
from retention_agent.datasets.tables import find_table
from retention_agent.policy.model import Place
from retention_agent.stores.base import ChangedError, Entry, on_failure
from retention_agent.stores.layout import CHANGED_BY_OWNER, TEMP_PREFIX, run_prefix
from retention_agent.stores.local.errors import translate_os_errors
from retention_agent.stores.problems import FileProblem
from retention_agent.stores.s3 import downloads, listing, uploads, versions
from retention_agent.stores.s3.attributes import (
    MARK,
    WriteStamp,
    entry_of,
    etag_of,
    metadata_value,
    put_arguments,
)
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.conditional_write import ConditionalWrite, use_multipart
from retention_agent.stores.s3.errors import DENIED, MISSING
from retention_agent.stores.s3.probe import COMPLETE, DELETE, PUT, supports_conditions
from retention_agent.stores.s3.storage import S3Storage
from retention_agent.stores.s3.uploads import Upload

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
    return S3Dataset(replace(parent, empty_source=name), only=name) if has_suffix else S3Dataset(bucket)


@dataclass(frozen=True)
class ObjectVersions:
    """The `OldVersions` protocol for a bucket that keeps versions."""

    bucket: Bucket
    only: str | None

    def all(self) -> list[Version]:
        listed = versions.list_under(self.bucket, self.only or "")
        old = (found for found in listed if "Size" in found and not found["IsLatest"])
        named = (Version(found["Key"].removeprefix(self.bucket.prefix), found["VersionId"]) for found in old)
        return [version for version in named if self.only in (None, version.key)]

    def size(self, key: str) -> int:
        listed = versions.list_for_key(self.bucket, key)
        return sum(version.get("Size", 0) for version in listed if not version["IsLatest"])

    def fetch(self, version: Version, scratch: Path) -> AbstractContextManager[Path]:
        return downloads.download(self.bucket, version.key, scratch, VersionId=version.id)

    def remove(self, version: Version) -> None:
        versions.remove_version(self.bucket, version.key, version.id)

    def purge(self, key: str) -> None:
        versions.remove_old(self.bucket, key)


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
        from retention_agent.datasets.s3.listing import list_objects

        return list_objects(self.bucket, self.only)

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
        with on_failure(_remove_staging, path), translate_os_errors(str(path.parent)):
            replaces = like if isinstance(like, Entry) else None
            stamp = WriteStamp(path.stat().st_size, mark=mark)
            in_parts = use_multipart(self.bucket, stamp.size, wanted=remote)
            if isinstance(like, Entry):
                write = ConditionalWrite(self.bucket, key, like.token)
                head = _check_preconditions(write, COMPLETE if in_parts else PUT)
                like = attributes.read_attributes(self.bucket, key, head)
            like = {"mtime_ns": str(int(time.time()) * 10**9)} | like
            handle = {"write": stamp.write, "like": json.dumps(like)} | ({"mark": mark} if mark else {})
            if in_parts:
                upload = Upload.start(self.bucket, key, put_arguments(like, stamp), run_prefix(run))
                upload.send(path, stamp.size)
                handle |= {"upload": upload.id, "scratch": upload.receipt}
            elif remote:
                handle["scratch"] = uploads.scratch_key(run_prefix(run))
                uploads.put_object(self.bucket, handle["scratch"], path)
            else:
                handle["path"] = str(path)
            if "path" not in handle:
                _remove_staging(path)
            return Staged(key, stamp.size, replaces, handle)

    def commit(self, staged: Staged) -> Entry:
        key, handle = staged.key, staged.handle
        write = ConditionalWrite(self.bucket, key, staged.replaces.token if staged.replaces else None)
        stamp = WriteStamp(staged.size, handle["write"], mark=handle.get("mark"))
        like = json.loads(handle["like"])
        with ExitStack() as stack:
            if "upload" not in handle and "scratch" in handle:
                download = downloads.download(self.bucket, handle["scratch"], Path(gettempdir()))
                path = stack.enter_context(download)
            elif "path" in handle:
                path = Path(handle["path"])
            head = _check_preconditions(write, COMPLETE if "upload" in handle else PUT)
            # Tags and ACLs change without changing the ETag.
            if head and attributes.read_attributes(self.bucket, key, head) != like:
                raise ChangedError(CHANGED_BY_OWNER)
            _remove_checksum(self.bucket, key)
            if "upload" in handle:
                etag = write.complete(Upload(self.bucket, key, handle["upload"], handle["scratch"]), stamp)
            else:
                etag = write.put(path, like, stamp)
        self.discard(staged)
        return Entry(key, staged.size, int(like["mtime_ns"]), etag)

    def resolve(self, staged: Staged) -> bool | None:
        # Aborting first keeps a completion that is still on its way from landing after we have looked.
        if "scratch" in staged.handle:
            uploads.release(self.bucket, staged.handle["scratch"])
        self.discard(staged)
        head = self.bucket.head(staged.key)
        if WriteStamp(staged.size, staged.handle["write"]).is_on(head):
            return True
        before = staged.replaces.token if staged.replaces else ""
        return False if etag_of(head) == before else None

    def delete(self, entry: Entry, run: str) -> None:
        write = ConditionalWrite(self.bucket, entry.key, entry.token)
        _check_preconditions(write, DELETE)
        _remove_checksum(self.bucket, entry.key)
        write.delete()

    def discard(self, staged: Staged) -> None:
        if "scratch" in staged.handle:
            uploads.try_release(self.bucket, staged.handle["scratch"])
        else:
            _remove_staging(Path(staged.handle["path"]))

    def has_files(self) -> bool:
        if self.only:
            return self.stat(self.only) is not None
        paths = listing.first_page(self.bucket, self.bucket.prefix).paths()
        return any(not path.endswith("/") for path in paths)

    def enclosing_table(self) -> FileProblem | None:
        def names_in(folder: str) -> Sequence[str]:
            # Credentials are often confined to the source's own prefix.
            reply = self.bucket.call("list_objects_v2", Prefix=f"{folder[1:]}/", tolerate=DENIED)
            paths = listing.ListPage(reply["Xml"]).paths() if reply else []
            return [path.removeprefix(f"{folder[1:]}/") for path in paths]

        root = PurePosixPath("/", self.bucket.prefix)
        return find_table(map(str, [root, *root.parents]), names_in)

    def describe(self, key: str) -> dict[str, str]:
        return attributes.read_attributes(self.bucket, key, self._head(key))

    def mark(self, key: str) -> str | None:
        return metadata_value(self._head(key), MARK)

    def set_mark(self, key: str, mark: str) -> None:
        """Do nothing, since an object's metadata changes only with a new copy of it."""

    def old_versions(self) -> ObjectVersions | None:
        return ObjectVersions(self.bucket, self.only) if self.bucket.versioning else None


def _remove_staging(path: Path) -> None:
    if path.parent.name.startswith(TEMP_PREFIX):
        shutil.rmtree(path.parent, ignore_errors=True)


def _check_preconditions(write: ConditionalWrite, operation: str) -> Reply:
    """Return the object's HEAD, or raise if it has changed, is locked, or can't be written safely."""
    if head := write.recheck():
        attributes.require_no_hold(write.bucket, write.key, head)
        # Without conditions, an owner's write is safe only if it is unlikely, or kept as a version.
        if not supports_conditions(write.bucket, operation) and write.bucket.versioning != "Enabled":
            because = f"this server ignores conditions on {operation} and the bucket keeps no versions"
            require_idle(entry_of(write.key, head).mtime_ns, because)
    return head


def _remove_checksum(bucket: Bucket, key: str) -> None:
    # Looking first spares a versioned bucket a delete marker for each swap.
    if bucket.call("head_object", checksum_key(key), tolerate=("400", *MISSING)):
        bucket.call("delete_object", checksum_key(key))
