"""Reads the attributes that an overwrite would drop from an object, and the holds that forbid one."""

import time
from urllib.parse import quote, urlencode

from retention_agent.errors import FileError
from retention_agent.stores.s3.attributes import GRANTS, HEADERS, MARK, METADATA_PREFIX, STAMP, entry_of
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.errors import DENIED, UNSUPPORTED, RequestFailure

CONTENT_METADATA = {MARK, STAMP, "md5chksum"}
"""Not copied to new content. rclone would take a stale `md5chksum` for damage."""


def read_attributes(bucket: Bucket, key: str, head: Reply) -> dict[str, str]:
    attributes = {name: str(head[name]) for name in HEADERS if head.get(name)}
    attributes["mtime_ns"] = str(entry_of(key, head).mtime_ns)
    if "Expires" in head:
        attributes["Expires"] = head["Expires"].isoformat()
    for name, value in head.get("Metadata", {}).items():
        if name.lower() not in CONTENT_METADATA:
            attributes[METADATA_PREFIX + name] = value
    if tags := bucket.call("get_object_tagging", key, tolerate=UNSUPPORTED).get("TagSet"):
        attributes["Tagging"] = urlencode(sorted((tag["Key"], tag["Value"]) for tag in tags), quote_via=quote)
    # moto crashes, with no S3 error, on a multipart object that was given no ACL.
    no_acl = (*UNSUPPORTED, "500") if "-" in head["ETag"] else UNSUPPORTED
    return attributes | _grants(bucket.call("get_object_acl", key, tolerate=no_acl))


def require_no_hold(bucket: Bucket, key: str, head: Reply) -> None:
    """Raise `FileError` for a locked object. S3 itself would allow an overwrite or a delete marker."""
    hold, until = head.get("ObjectLockLegalHoldStatus"), head.get("ObjectLockRetainUntilDate")
    if hold == "ON":
        raise FileError("under a legal hold")
    if until and until.timestamp() > time.time():
        raise FileError(f"under Object Lock until {until:%Y-%m-%d}")
    # A HEAD leaves holds out, silently, for credentials that may not read them.
    for operation in ("get_object_legal_hold", "get_object_retention") if bucket.may_hold_locks else ():
        reply = bucket.try_call(operation, key)
        if isinstance(reply, RequestFailure) and reply.code in DENIED:
            raise reply.error(bucket.url, for_key=True)


def _grants(acl: Reply) -> dict[str, str]:
    """An ACL as request arguments: none for the default, which buckets with ACLs turned off refuse."""
    owner, grants = acl.get("Owner", {}).get("ID"), acl.get("Grants", [])
    grantees: dict[str, list[str]] = {}
    if any("URI" in grant["Grantee"] or grant["Grantee"].get("ID", owner) != owner for grant in grants):
        for grant in grants:
            who = grant["Grantee"]
            if header := GRANTS.get(grant["Permission"]):
                named = f'uri="{who["URI"]}"' if "URI" in who else f'id="{who.get("ID", owner)}"'
                grantees.setdefault(header, []).append(named)
    return {header: ", ".join(sorted(named)) for header, named in grantees.items()}
