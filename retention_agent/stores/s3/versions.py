"""The versions of a key in a bucket that keeps them."""

from collections.abc import Iterator
from contextlib import suppress

from retention_agent.errors import FileError
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.errors import MISSING


def list_under(bucket: Bucket, prefix: str) -> Iterator[Reply]:
    """Versions, newest first for each key, and delete markers, which have no `Size`."""
    position: Reply = {}
    while True:
        page = bucket.call("list_object_versions", Prefix=bucket.path(prefix), **position)
        yield from (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
        if not page.get("IsTruncated"):
            return
        position = {
            name: page[f"Next{name}"] for name in ("KeyMarker", "VersionIdMarker") if page.get(f"Next{name}")
        }


def list_for_key(bucket: Bucket, key: str) -> list[Reply]:
    listed = list_under(bucket, key) if bucket.versioning else ()
    return [version for version in listed if version["Key"] == bucket.path(key)]


def remove_old(bucket: Bucket, key: str) -> None:
    """Remove all but a key's live version. A delete marker on top goes last, when it hides nothing."""
    _delete(
        bucket,
        key,
        [found for found in list_for_key(bucket, key) if not (found["IsLatest"] and "Size" in found)],
    )


def remove_all(bucket: Bucket, key: str) -> None:
    if bucket.versioning:
        _delete(bucket, key, list_for_key(bucket, key))
    else:
        bucket.call("delete_object", key, tolerate=MISSING)


def remove_version(bucket: Bucket, key: str, version: str) -> None:
    try:
        bucket.call("delete_object", key, VersionId=version, tolerate=MISSING)
    except FileError as error:
        raise FileError(f"a version can't be removed, as under Object Lock: {error}") from None


def remove_scratch(bucket: Bucket, key: str) -> None:
    """Remove a scratch object, or hide it with a delete marker where default retention forbids that."""
    try:
        remove_all(bucket, key)
    except FileError:
        with suppress(FileError):
            if bucket.head(key):
                bucket.call("delete_object", key)


def _delete(bucket: Bucket, key: str, versions: list[Reply]) -> None:
    # One at a time, because `delete_objects` hides failures in a 200. The latest goes last, so
    # that no older version shows in between.
    for version in sorted(versions, key=lambda version: version["IsLatest"]):
        remove_version(bucket, key, version["VersionId"])
