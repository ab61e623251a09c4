"""Conditional writes whose outcome is known, even when the reply is lost."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retention_agent.errors import RetentionError
from retention_agent.stores.base import ChangedError, ExistsError, OutcomeUnknownError
from retention_agent.stores.layout import CHANGED_BY_OWNER
from retention_agent.stores.s3 import uploads, versions
from retention_agent.stores.s3.attributes import WriteStamp, etag_of, put_arguments
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.errors import CONFLICT, MISSING, RequestFailure
from retention_agent.stores.s3.probe import COMPLETE, DELETE, PUT, supports_conditions
from retention_agent.stores.s3.uploads import Upload

MULTIPART_FROM = 64 << 20
KEY_EXISTS = "an object of that name exists"


@dataclass(frozen=True)
class ConditionalWrite:
    """One change to a key, on the condition that it still has this ETag, or with None, is free."""

    bucket: Bucket
    key: str
    etag: str | None

    def recheck(self) -> Reply:
        """Return the key's HEAD, or raise if the condition no longer holds."""
        head = self.bucket.head(self.key)
        if self.etag is None and head:
            raise ExistsError(KEY_EXISTS)
        if self.etag is not None and etag_of(head) != self.etag:
            raise ChangedError(CHANGED_BY_OWNER)
        return head

    def put(self, content: bytes | Path, attributes: dict[str, str], stamp: WriteStamp) -> str:
        with uploads.body_arguments(content) as body:
            return self._send(PUT, stamp, body | put_arguments(attributes, stamp))

    def complete(self, upload: Upload, stamp: WriteStamp) -> str:
        return self._send(COMPLETE, stamp, upload.completion(stamp.size))

    def delete(self) -> None:
        self._send(DELETE, None, {})

    def _send(self, operation: str, stamp: WriteStamp | None, arguments: dict[str, Any]) -> str:
        """Send the request and return the new ETag."""
        if conditional := supports_conditions(self.bucket, operation):
            arguments |= {"IfMatch": f'"{self.etag}"'} if self.etag else {"IfNoneMatch": "*"}
        # MinIO creates a missing key in spite of If-Match, so a replacement always looks first.
        before = self.recheck() if self.etag or not conditional else {}
        reply = self.bucket.try_call(operation, self.key, **arguments)
        if isinstance(reply, RequestFailure):
            reply = self._resolve_failure(reply, stamp)
        if not conditional and self.bucket.versioning == "Enabled":
            self._undo_if_overtaken(before, reply)
        return etag_of(reply)

    def _resolve_failure(self, failure: RequestFailure, stamp: WriteStamp | None) -> Reply:
        """Return the HEAD if the write happened after all, as when a retry fails on its own success."""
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
            raise ChangedError(CHANGED_BY_OWNER) if self.etag else ExistsError(KEY_EXISTS)
        raise failure.error(self.bucket.url, for_key=True)

    def _undo_if_overtaken(self, before: Reply, reply: Reply) -> None:
        """If an owner's version arrived between the check and our write, delete our version and raise."""
        try:
            listed = [found for found in versions.list_for_key(self.bucket, self.key) if "Size" in found]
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
        raise ChangedError(CHANGED_BY_OWNER)

    def _unknown(self, cause: str) -> OutcomeUnknownError:
        return OutcomeUnknownError(
            f"{self.bucket.url}/{self.key}: can't tell whether a write happened ({cause}); "
            "run again when the server answers"
        )


def use_multipart(bucket: Bucket, size: int, *, wanted: bool = False) -> bool:
    """Whether to upload in parts. A single PUT is preferred wherever only it enforces conditions."""
    if size > uploads.PUT_LIMIT:
        return True
    wanted = wanted or size >= MULTIPART_FROM
    return wanted and (supports_conditions(bucket, COMPLETE) or not supports_conditions(bucket, PUT))
