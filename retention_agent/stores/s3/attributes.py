"""The attributes that the agent writes an object with, and the stamp by which it knows its own write."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field
from typing import Any

from retention_agent.stores.base import Entry
from retention_agent.stores.s3.bucket import Reply

MARK = "retention-agent"
"""Release 1 wrote its stamps under this name."""
STAMP = "retention-agent-write"
METADATA_PREFIX = "meta:"
HEADERS = (
    *("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"),
    *("WebsiteRedirectLocation", "StorageClass", "ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled"),
)
GRANTS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_METADATA_BYTES = 2048


@dataclass(frozen=True)
class WriteStamp:
    """User metadata that tells our write from any other, and keeps the time of the owner's."""

    size: int
    write: str = field(default_factory=lambda: secrets.token_hex(8))
    mtime_ns: str = ""
    mark: str | None = None
    """The agent's mark, to be written beside the stamp."""

    @classmethod
    def on(cls, head: Reply) -> WriteStamp | None:
        match (metadata_value(head, STAMP) or metadata_value(head, MARK) or "").split(":"):
            # The size shows a stamp that an owner's tool copied onto other content.
            case [size, write, mtime] if size == str(head["ContentLength"]):
                return cls(int(size), write, mtime if mtime.removeprefix("-").isdecimal() else "")
        return None

    def is_on(self, head: Reply) -> bool:
        found = WriteStamp.on(head)
        return found is not None and found.write == self.write


def metadata_value(head: Reply, name: str) -> str | None:
    return next((value for key, value in head.get("Metadata", {}).items() if key.lower() == name), None)


def etag_of(reply: Reply) -> str:
    """The ETag without its quotes, or "" if the reply has none."""
    return str(reply.get("ETag", "")).strip('"')


def entry_of(key: str, head: Reply) -> Entry:
    stamp = WriteStamp.on(head)
    mtime_ns = (
        int(stamp.mtime_ns) if stamp and stamp.mtime_ns else int(head["LastModified"].timestamp()) * 10**9
    )
    return Entry(key, head["ContentLength"], mtime_ns, etag_of(head))


def put_arguments(attributes: dict[str, str], stamp: WriteStamp) -> dict[str, Any]:
    """The request arguments that give a new object these attributes. Of a local file's, only the time."""
    known = (*HEADERS, *GRANTS.values(), "Expires", "Tagging")
    arguments: dict[str, Any] = {name: attributes[name] for name in known if name in attributes}
    if "BucketKeyEnabled" in arguments:
        arguments["BucketKeyEnabled"] = True
    metadata = {
        name[len(METADATA_PREFIX) :]: attributes[name]
        for name in attributes
        if name.startswith(METADATA_PREFIX)
    }
    own = {STAMP: f"{stamp.size}:{stamp.write}:{attributes.get('mtime_ns', '')}", MARK: stamp.mark}
    for name, value in own.items():
        if value and _fits(metadata | {name: value}):
            metadata[name] = value
    return arguments | {"Metadata": metadata}


def _fits(metadata: dict[str, str]) -> bool:
    """Whether S3 takes this much user metadata. Some servers count the headers' prefix too."""
    size = sum(len(f"x-amz-meta-{name}{value}".encode()) for name, value in metadata.items())
    return size <= _METADATA_BYTES
