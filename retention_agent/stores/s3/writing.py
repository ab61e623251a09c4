"""Conditional writes whose outcome is known, even when the reply is lost."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retention_agent.errors import RetentionError
from retention_agent.stores.base import ChangedError, ExistsError, OutcomeUnknownError
from retention_agent.stores.layout import CHANGED
from retention_agent.stores.s3 import uploads, versions
from retention_agent.stores.s3.attributes import Stamp, arguments_for
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.failures import CONFLICT, MISSING, Failure
from retention_agent.stores.s3.probe import COMPLETE, DELETE, PUT, heeds_conditions
from retention_agent.stores.s3.uploads import Upload

MULTIPART_FROM = 64 << 20
TAKEN = "an object of that name exists"


@dataclass(frozen=True)
class Write:
    """One change to a key, on the condition that it still has this ETag, or with None, is free."""

    bucket: Bucket
    key: str
    etag: str | None

    def recheck(self) -> Reply:
        head = self.bucket.head(self.key)
        if self.etag is None and head:
            raise ExistsError(TAKEN)
        if self.etag is not None and head.get("ETag", "").strip('"') != self.etag:
            raise ChangedError(CHANGED)
        return head

    def put(self, content: bytes | Path, like: dict[str, str], stamp: Stamp) -> str:
        with uploads.body_of(content) as body:
            return self._send(PUT, stamp, body | arguments_for(like, stamp))

    def complete(self, upload: Upload, stamp: Stamp) -> str:
        return self._send(COMPLETE, stamp, upload.completion(stamp.size))

    def delete(self) -> None:
        self._send(DELETE, None, {})

    def _send(self, operation: str, stamp: Stamp | None, arguments: dict[str, Any]) -> str:
        """The new ETag."""
        if conditional := heeds_conditions(self.bucket, operation):
            arguments |= {"IfMatch": f'"{self.etag}"'} if self.etag else {"IfNoneMatch": "*"}
        # MinIO creates a missing key in spite of If-Match, so a replacement always looks first.
        before = self.recheck() if self.etag or not conditional else {}
        reply = self.bucket.attempt(operation, self.key, **arguments)
        if isinstance(reply, Failure):
            reply = self._look(reply, stamp)
        if not conditional and self.bucket.versioning == "Enabled":
            self._give_way(before, reply)
        return str(reply.get("ETag", "")).strip('"')

    def _look(self, failure: Failure, stamp: Stamp | None) -> Reply:
        """A request that was retried can fail on its own earlier success."""
        lost_race = failure.code in CONFLICT + MISSING
        if not failure.definite:
            try:
                head = self.bucket.head(self.key)
            except RetentionError:
                raise self._unknown(failure.code) from None
            if stamp.is_on(head) if stamp else not head:
                return head
            # An owner may have written over our write, and a request may still be on its way.
            if self.etag or not (head and lost_race):
                raise self._unknown(failure.code)
        if lost_race:
            raise ChangedError(CHANGED) if self.etag else ExistsError(TAKEN)
        raise failure.error(self.bucket.url, of_a_key=True)

    def _give_way(self, before: Reply, reply: Reply) -> None:
        """If an owner's version slipped in under ours, take ours away."""
        try:
            listed = [found for found in versions.of(self.bucket, self.key) if "Size" in found]
            ids = [found["VersionId"] for found in listed]
            mine, seen = reply.get("VersionId"), before.get("VersionId", "null")
            if not before or not mine or seen not in ids:
                return
            between = listed[ids.index(mine) + 1 if mine in ids else 0 : ids.index(seen)]
            # A retry can leave our own content there twice.
            if all(found["ETag"] in (reply.get("ETag"), before["ETag"]) for found in between):
                return
            self.bucket.call("delete_object", self.key, VersionId=mine)
        except RetentionError:
            raise self._unknown("its versions could not be checked") from None
        raise ChangedError(CHANGED)

    def _unknown(self, cause: str) -> OutcomeUnknownError:
        return OutcomeUnknownError(
            f"{self.bucket.url}/{self.key}: can't tell whether a write happened ({cause}); "
            "run again when the server answers"
        )


def goes_in_parts(bucket: Bucket, size: int, *, wanted: bool = False) -> bool:
    """A single PUT is preferred wherever only it heeds conditions."""
    if size > uploads.PUT_LIMIT:
        return True
    wanted = wanted or size >= MULTIPART_FROM
    return wanted and (heeds_conditions(bucket, COMPLETE) or not heeds_conditions(bucket, PUT))


def create(bucket: Bucket, key: str, content: bytes | Path) -> None:
    write = Write(bucket, key, None)
    stamp = Stamp(len(content) if isinstance(content, bytes) else content.stat().st_size)
    if isinstance(content, bytes) or not goes_in_parts(bucket, stamp.size):
        write.put(content, {}, stamp)
        return
    upload = Upload.start(bucket, key, arguments_for({}, stamp))
    try:
        upload.send(content, stamp.size)
        write.complete(upload, stamp)
    finally:
        uploads.release_quietly(bucket, upload.receipt)


def set_class(bucket: Bucket, key: str, head: Reply, storage_class: str) -> None:
    source, size = {"Bucket": bucket.name, "Key": bucket.path(key)}, head["ContentLength"]
    kept = {name: head[name] for name in ("Metadata", "ServerSideEncryption", "SSEKMSKeyId") if name in head}
    arguments: Reply = kept | {"StorageClass": storage_class}
    if size <= uploads.PUT_LIMIT:
        bucket.call("copy_object", key, CopySource=source, MetadataDirective="REPLACE", **arguments)
        return
    upload = Upload.start(bucket, key, arguments)
    try:
        upload.copy(source, size)
        bucket.call(COMPLETE, key, **upload.completion(size))
    finally:
        uploads.release_quietly(bucket, upload.receipt)
