"""Finds out, with a scratch key, whether a server heeds the conditions on an operation."""

import threading
from contextlib import ExitStack
from typing import Any

from retention_agent.errors import FileError
from retention_agent.stores.base import StoreError
from retention_agent.stores.s3 import uploads
from retention_agent.stores.s3.bucket import Bucket
from retention_agent.stores.s3.failures import CONFLICT, UNSUPPORTED, Failure

PUT, COMPLETE, DELETE = "put_object", "complete_multipart_upload", "delete_object"
STALE = f'"{"0" * 32}"'

_verdicts: dict[tuple[str | None, str | None, str, str], bool] = {}
_probing = threading.Lock()


def heeds_conditions(bucket: Bucket, operation: str) -> bool:
    """Asked once in a process, and only by code that is about to write."""
    subject = (bucket.endpoint_url, bucket.profile, bucket.name, operation)
    with _probing:
        if subject not in _verdicts:
            try:
                _verdicts[subject] = _probe(bucket, operation)
            except FileError as error:
                raise StoreError(f"{bucket.url}: can't write a scratch object: {error}") from None
        return _verdicts[subject]


def _probe(bucket: Bucket, operation: str) -> bool:
    uploads.sweep(bucket)
    key = uploads.scratch_key()
    conditions = [{"IfMatch": STALE}] if operation == DELETE else [{"IfMatch": STALE}, {"IfNoneMatch": "*"}]
    try:
        uploads.put_scratch(bucket, key, b"probe")
        return all(_refuses(bucket, operation, key, condition) for condition in conditions)
    finally:
        uploads.release_quietly(bucket, key)


def _refuses(bucket: Bucket, operation: str, key: str, condition: dict[str, str]) -> bool:
    arguments: dict[str, Any] = {}
    with ExitStack() as stack:
        if operation != DELETE:
            arguments = stack.enter_context(uploads.body_of(b"other"))
        if operation == COMPLETE:
            upload = uploads.Upload.start(bucket, key, {})
            stack.callback(uploads.release_quietly, bucket, upload.receipt)
            bucket.call("upload_part", key, UploadId=upload.id, PartNumber=1, **arguments)
            arguments = upload.completion(arguments["ContentLength"])
        reply = bucket.attempt(operation, key, **arguments, **condition)
    if not isinstance(reply, Failure) or reply.code in (*UNSUPPORTED, *uploads.GONE):
        return False
    if reply.code not in CONFLICT:
        raise reply.error(bucket.url, of_a_key=False)
    return True
