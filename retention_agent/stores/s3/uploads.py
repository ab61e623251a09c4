"""Sends content to S3, and clears up the scratch objects and unfinished uploads that a kill leaves.

A listing doesn't say whose a multipart upload is, so each of ours has a receipt: a scratch object
that is named after the run, or after the process where there is no run.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from retention_agent.errors import FileError, RetentionError
from retention_agent.stores.base import MissingError, on_failure
from retention_agent.stores.layout import TEMP_PREFIX
from retention_agent.stores.local.errors import translate_os_errors
from retention_agent.stores.s3 import downloads, listing, versions
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.errors import MISSING
from retention_agent.stores.s3.processes import is_dead, this_process

PUT_LIMIT = 5 * 10**9
PART_SIZE = 16 << 20
COPY_PART_SIZE = 512 << 20
PARTS_AT_ONCE = 4
PROCESS_PREFIX = f"{TEMP_PREFIX}process."
RECEIPT_SUFFIX = ".upload"
ABANDONED_S = 7 * 86400
UPLOAD_GONE = ("NoSuchUpload", *MISSING)


def scratch_key(prefix: str | None = None) -> str:
    return (prefix or f"{PROCESS_PREFIX}{this_process()}+") + secrets.token_hex(6)


@contextmanager
def body_arguments(content: bytes | Path) -> Iterator[dict[str, Any]]:
    """The arguments that send content, with a checksum for the server to verify."""
    with (
        translate_os_errors("the scratch folder"),
        io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file,
    ):
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).digest()
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        yield {"Body": file, "ContentLength": size, "ContentMD5": base64.b64encode(digest).decode()}


def put_object(bucket: Bucket, key: str, content: bytes | Path) -> None:
    with body_arguments(content) as body:
        bucket.call("put_object", key, **body)


@dataclass(frozen=True)
class Upload:
    bucket: Bucket
    key: str
    id: str
    receipt: str

    @classmethod
    def start(cls, bucket: Bucket, key: str, arguments: dict[str, Any], owner: str | None = None) -> Upload:
        receipt = scratch_key(owner) + RECEIPT_SUFFIX
        record: dict[str, Any] = {
            "key": key,
            "others": [upload["UploadId"] for upload in _unfinished_uploads(bucket, key)],
        }
        put_object(bucket, receipt, json.dumps(record).encode())
        with on_failure(try_release, bucket, receipt):
            reply = bucket.call("create_multipart_upload", key, **arguments)
            if reply["ResponseMetadata"]["RetryAttempts"]:
                _abort_orphans(bucket, receipt, key, [*record["others"], reply["UploadId"]])
            put_object(bucket, receipt, json.dumps({"key": key, "id": reply["UploadId"]}).encode())
        return cls(bucket, key, reply["UploadId"], receipt)

    def send(self, path: Path, size: int) -> None:
        def send_part(number: int, start: int, length: int) -> None:
            with translate_os_errors(str(path.parent)), path.open("rb") as file:
                file.seek(start)
                with body_arguments(file.read(length)) as body:
                    self.bucket.call("upload_part", self.key, UploadId=self.id, PartNumber=number, **body)

        self._fill(send_part, size, PART_SIZE)

    def copy(self, source: dict[str, str], size: int) -> None:
        def copy_part(number: int, start: int, length: int) -> None:
            span: Reply = {"CopySource": source, "CopySourceRange": f"bytes={start}-{start + length - 1}"}
            self.bucket.call("upload_part_copy", self.key, UploadId=self.id, PartNumber=number, **span)

        self._fill(copy_part, size, COPY_PART_SIZE)

    def completion(self, size: int) -> dict[str, Any]:
        """The arguments that complete the upload, if the server holds all of it."""
        parts: list[Reply] = []
        page: Reply = {"IsTruncated": True}
        while page.get("IsTruncated"):
            after = parts[-1]["PartNumber"] if parts else 0
            page = self.bucket.call("list_parts", self.key, UploadId=self.id, PartNumberMarker=after)
            parts += page.get("Parts", [])
        # A part that was sent twice is listed twice by some servers.
        numbered = {part["PartNumber"]: part for part in parts}
        if sum(part["Size"] for part in numbered.values()) != size:
            raise FileError("the server lost a part of its upload; the next run tries again")
        listed = [{"PartNumber": number, "ETag": part["ETag"]} for number, part in sorted(numbered.items())]
        return {"UploadId": self.id, "MultipartUpload": {"Parts": listed}}

    def close(self) -> None:
        """Abort the upload unless it is complete, and remove its receipt."""
        try_release(self.bucket, self.receipt)

    def _fill(self, add_part: Callable[[int, int, int], None], size: int, step: int) -> None:
        step = max(step, -(-size // 10_000))
        starts = range(0, max(size, 1), step)
        with on_failure(self.close), ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            list(pool.map(lambda start: add_part(start // step + 1, start, min(step, size - start)), starts))


def release(bucket: Bucket, scratch: str) -> None:
    """Remove a scratch object. If it is a receipt, abort its upload first."""
    if scratch.endswith(RECEIPT_SUFFIX):
        with suppress(MissingError):
            record = json.loads(b"".join(downloads.chunks(bucket, scratch)))
            if "id" in record:
                bucket.call(
                    "abort_multipart_upload", record["key"], UploadId=record["id"], tolerate=UPLOAD_GONE
                )
            else:
                _abort_orphans(bucket, scratch, record["key"], record["others"])
    versions.remove_scratch(bucket, scratch)


def try_release(bucket: Bucket, scratch: str) -> None:
    """Call `release` and ignore a failure, which would hide the outcome that matters. The sweep retries."""
    with suppress(RetentionError):
        release(bucket, scratch)


def sweep(bucket: Bucket, owner: str | None = None) -> None:
    """Release the scratch objects that start with `owner`, and those that dead processes left."""
    for page in listing.pages(bucket, bucket.path(TEMP_PREFIX)):
        for path, written in zip(page.paths(), page.column("LastModified"), strict=True):
            key = path[len(bucket.prefix) :]
            process = key.removeprefix(PROCESS_PREFIX).partition("+")[0]
            old = time.time() - datetime.fromisoformat(written).timestamp() > ABANDONED_S
            if (owner and key.startswith(owner)) or (
                key.startswith(PROCESS_PREFIX) and (old or is_dead(process))
            ):
                release(bucket, key)


def _unfinished_uploads(bucket: Bucket, key: str) -> list[Reply]:
    uploads = bucket.call("list_multipart_uploads", Prefix=bucket.path(key)).get("Uploads", [])
    return [upload for upload in uploads if upload["Key"] == bucket.path(key)]


def _abort_orphans(bucket: Bucket, receipt: str, key: str, others: list[str]) -> None:
    """Abort the uploads whose id never reached us: those begun just after the receipt, with no parts."""
    written = bucket.head(receipt).get("LastModified")
    for upload in _unfinished_uploads(bucket, key):
        ours = {"UploadId": upload["UploadId"], "tolerate": UPLOAD_GONE}
        late = written and "Initiated" in upload and (upload["Initiated"] - written).total_seconds() > 300
        if not (late or upload["UploadId"] in others or bucket.call("list_parts", key, **ours).get("Parts")):
            bucket.call("abort_multipart_upload", key, **ours)
