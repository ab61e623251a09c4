"""Finds out, with a scratch key, whether a server enforces If-Match and If-None-Match on an operation."""

import threading
from contextlib import ExitStack
from typing import Any

from retention_agent.errors import FileError
from retention_agent.stores.base import StoreError
from retention_agent.stores.s3 import uploads
from retention_agent.stores.s3.bucket import Bucket
from retention_agent.stores.s3.errors import CONFLICT, UNSUPPORTED, RequestFailure

PUT, COMPLETE, DELETE = "put_object", "complete_multipart_upload", "delete_object"
STALE_ETAG = f'"{"0" * 32}"'

_supported: dict[tuple[str | None, str | None, str, str], bool] = {}
_probing = threading.Lock()


def supports_conditions(bucket: Bucket, operation: str) -> bool:
    """Whether the server enforces them. The first call in a process writes, so only writers may ask."""
    subject = (bucket.endpoint_url, bucket.profile, bucket.name, operation)
    with _probing:
        if subject not in _supported:
            try:
                _supported[subject] = _probe(bucket, operation)
            except FileError as error:
                raise StoreError(f"{bucket.url}: can't write a scratch object: {error}") from None
        return _supported[subject]


def _probe(bucket: Bucket, operation: str) -> bool:
    uploads.sweep(bucket)
    key = uploads.scratch_key()
    conditions = [{"IfMatch": STALE_ETAG}] + ([] if operation == DELETE else [{"IfNoneMatch": "*"}])
    try:
        uploads.put_object(bucket, key, b"probe")
        return all(_refuses(bucket, operation, key, condition) for condition in conditions)
    finally:
        uploads.try_release(bucket, key)


def _refuses(bucket: Bucket, operation: str, key: str, condition: dict[str, str]) -> bool:
    arguments: dict[str, Any] = {}
    with ExitStack() as stack:
        if operation != DELETE:
            arguments = stack.enter_context(uploads.body_arguments(b"other"))
        if operation == COMPLETE:
            upload = uploads.Upload.start(bucket, key, {})
            stack.callback(upload.close)
            bucket.call("upload_part", key, UploadId=upload.id, PartNumber=1, **arguments)
            arguments = upload.completion(arguments["ContentLength"])
        reply = bucket.try_call(operation, key, **arguments, **condition)
    if not isinstance(reply, RequestFailure) or reply.code in (*UNSUPPORTED, *uploads.UPLOAD_GONE):
        return False
    if reply.code not in CONFLICT:
        raise reply.error(bucket.url, for_key=False)
    return True
