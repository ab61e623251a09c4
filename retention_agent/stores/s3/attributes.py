"""All that an overwrite would drop from an object, and the holds that forbid one."""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from retention_agent.errors import FileError
from retention_agent.stores.base import Entry
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.failures import DENIED, UNSUPPORTED, Failure

MARK = "retention-agent"
"""Release 1 wrote its stamps under this name."""
STAMP = "retention-agent-write"
METADATA = "meta:"
OF_THE_CONTENT = {MARK, STAMP, "md5chksum"}
"""rclone would take a stale `md5chksum` for damage."""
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
class Stamp:
    """User metadata that tells our write from any other, and keeps the time of the owner's."""

    size: int
    write: str = field(default_factory=lambda: secrets.token_hex(8))
    mtime_ns: str = ""
    mark: str | None = None
    """To be written beside it."""

    @classmethod
    def on(cls, head: Reply) -> Stamp | None:
        match (metadata_value(head, STAMP) or metadata_value(head, MARK) or "").split(":"):
            # The size shows a stamp that an owner's tool copied onto other content.
            case [size, write, mtime] if size == str(head["ContentLength"]):
                return cls(int(size), write, mtime if mtime.removeprefix("-").isdecimal() else "")
        return None

    def is_on(self, head: Reply) -> bool:
        found = Stamp.on(head)
        return found is not None and found.write == self.write


def metadata_value(head: Reply, name: str) -> str | None:
    return next((value for key, value in head.get("Metadata", {}).items() if key.lower() == name), None)


def entry_of(key: str, head: Reply) -> Entry:
    stamp = Stamp.on(head)
    mtime_ns = (
        int(stamp.mtime_ns) if stamp and stamp.mtime_ns else int(head["LastModified"].timestamp()) * 10**9
    )
    return Entry(key, head["ContentLength"], mtime_ns, head["ETag"].strip('"'))


def describe(bucket: Bucket, key: str, head: Reply) -> dict[str, str]:
    like = {name: str(head[name]) for name in HEADERS if head.get(name)}
    like["mtime_ns"] = str(entry_of(key, head).mtime_ns)
    if "Expires" in head:
        like["Expires"] = head["Expires"].isoformat()
    for name, value in head.get("Metadata", {}).items():
        if name.lower() not in OF_THE_CONTENT:
            like[METADATA + name] = value
    if tags := bucket.call("get_object_tagging", key, tolerate=UNSUPPORTED).get("TagSet"):
        like["Tagging"] = urlencode(sorted((tag["Key"], tag["Value"]) for tag in tags), quote_via=quote)
    # moto crashes, with no S3 error, on a multipart object that was given no ACL.
    none = (*UNSUPPORTED, "500") if "-" in head["ETag"] else UNSUPPORTED
    return like | _grants(bucket.call("get_object_acl", key, tolerate=none))


def arguments_for(like: dict[str, str], stamp: Stamp) -> dict[str, Any]:
    """What makes a new object as described. A description of a local file gives only its time."""
    known = (*HEADERS, *GRANTS.values(), "Expires", "Tagging")
    arguments: dict[str, Any] = {name: like[name] for name in known if name in like}
    if "BucketKeyEnabled" in arguments:
        arguments["BucketKeyEnabled"] = True
    metadata = {name[len(METADATA) :]: like[name] for name in like if name.startswith(METADATA)}
    own = {STAMP: f"{stamp.size}:{stamp.write}:{like.get('mtime_ns', '')}", MARK: stamp.mark}
    for name, value in own.items():
        if value and _fits(metadata | {name: value}):
            metadata[name] = value
    return arguments | {"Metadata": metadata}


def _fits(metadata: dict[str, str]) -> bool:
    """Whether S3 takes this much user metadata. Some servers count the headers' prefix too."""
    size = sum(len(f"x-amz-meta-{name}{value}".encode()) for name, value in metadata.items())
    return size <= _METADATA_BYTES


def require_no_hold(bucket: Bucket, key: str, head: Reply) -> None:
    """Object Lock guards a version, so it stops neither an overwrite nor a delete marker."""
    hold, until = head.get("ObjectLockLegalHoldStatus"), head.get("ObjectLockRetainUntilDate")
    if hold == "ON":
        raise FileError("under a legal hold")
    if until and until.timestamp() > time.time():
        raise FileError(f"under Object Lock until {until:%Y-%m-%d}")
    # A HEAD leaves holds out, silently, for credentials that may not read them.
    for operation in ("get_object_legal_hold", "get_object_retention") if bucket.may_hold_locks else ():
        reply = bucket.attempt(operation, key)
        if isinstance(reply, Failure) and reply.code in DENIED:
            raise reply.error(bucket.url, of_a_key=True)


def _grants(acl: Reply) -> dict[str, str]:
    """Nothing for the default ACL, since buckets with ACLs turned off refuse even that."""
    owner, grants = acl.get("Owner", {}).get("ID"), acl.get("Grants", [])
    grantees: dict[str, list[str]] = {}
    if any("URI" in grant["Grantee"] or grant["Grantee"].get("ID", owner) != owner for grant in grants):
        for grant in grants:
            who = grant["Grantee"]
            if header := GRANTS.get(grant["Permission"]):
                named = f'uri="{who["URI"]}"' if "URI" in who else f'id="{who.get("ID", owner)}"'
                grantees.setdefault(header, []).append(named)
    return {header: ", ".join(sorted(named)) for header, named in grantees.items()}
