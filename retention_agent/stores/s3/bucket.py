"""A prefix in a bucket, and the client through which every request goes."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from retention_agent.stores.base import StoreError
from retention_agent.stores.layout import TEMP_PREFIX
from retention_agent.stores.s3.errors import DENIED, MISSING, UNSUPPORTED, RequestFailure

if TYPE_CHECKING:
    from retention_agent.policy.model import Place

Reply = dict[str, Any]
_connecting = threading.Lock()


@dataclass(frozen=True)
class Bucket:
    name: str
    prefix: str
    """Empty, or ends with a slash."""
    endpoint_url: str | None
    profile: str | None
    region: str | None
    empty_source: str | None = None
    """The name of a source that holds nothing now, so that it may have been an object or a prefix."""

    @classmethod
    def at(cls, place: Place, below: str = "") -> Bucket:
        name, _, prefix = place.path.removeprefix("s3://").partition("/")
        prefix = "".join(f"{part}/" for part in (prefix.rstrip("/"), below.strip("/")) if part)
        return cls(name, prefix, place.endpoint_url, place.profile, place.region)

    @property
    def url(self) -> str:
        return f"s3://{self.name}/{self.prefix}".rstrip("/")

    def path(self, key: str) -> str:
        if self.empty_source and key != self.empty_source and not key.startswith(TEMP_PREFIX):
            return f"{self.prefix}{self.empty_source}/{key}"
        return self.prefix + key

    def try_call(self, operation: str, key: str | None = None, **arguments: Any) -> Reply | RequestFailure:
        if key is not None:
            arguments["Key"] = self.path(key)
        try:
            return getattr(self._client(), operation)(Bucket=self.name, **arguments)
        except (BotoCoreError, ClientError, ElementTree.ParseError) as error:
            return RequestFailure.of(operation, error)

    def call(
        self, operation: str, key: str | None = None, *, tolerate: tuple[str, ...] = (), **arguments: Any
    ) -> Reply:
        """The reply, which is empty if the request failed with a tolerated code."""
        reply = self.try_call(operation, key, **arguments)
        if not isinstance(reply, RequestFailure):
            return reply
        if reply.code in tolerate:
            return {}
        raise reply.error(self.url, for_key=key is not None)

    def check(self) -> None:
        self.call("list_objects_v2", Prefix=self.prefix + TEMP_PREFIX, MaxKeys=1)

    def head(self, key: str) -> Reply:
        """An object's HEAD reply, which is empty if there is no such object."""
        reply = self.try_call("head_object", key)
        if not isinstance(reply, RequestFailure):
            return reply
        # The answer to a HEAD has no body, so a lost bucket or a bad secret looks like an error of one key.
        if reply.code in MISSING + DENIED:
            self.check()
        if reply.code in MISSING:
            return {}
        raise reply.error(self.url, for_key=True)

    @cached_property
    def versioning(self) -> str | None:
        """`Enabled`, `Suspended`, or None where the bucket never kept versions."""
        return self.call("get_bucket_versioning", tolerate=UNSUPPORTED).get("Status")

    @cached_property
    def may_hold_locks(self) -> bool:
        if not self.versioning:
            return False
        reply = self.try_call("get_object_lock_configuration")
        if isinstance(reply, RequestFailure):
            return reply.code not in ("ObjectLockConfigurationNotFoundError", *UNSUPPORTED)
        return reply.get("ObjectLockConfiguration", {}).get("ObjectLockEnabled") == "Enabled"

    def _client(self) -> Any:
        try:
            with _connecting:
                return _connect(self.endpoint_url, self.profile, self.region, os.getpid())
        except ValueError:
            raise StoreError(f"{self.url}: `endpoint_url` or `region` is not valid; correct it") from None


@lru_cache(maxsize=32)
def _session(profile: str | None, pid: int) -> boto3.Session:
    """A cached session. It loads the description of S3 once, which is most of a client's cost."""
    return boto3.Session(profile_name=profile)


@lru_cache(maxsize=32)
def _connect(endpoint_url: str | None, profile: str | None, region: str | None, pid: int) -> Any:
    """A client that threads share. Processes don't, because a forked child would share its sockets."""
    config = Config(
        connect_timeout=10,
        max_pool_connections=32,
        retries={"mode": "standard"},
        # Content-MD5 is sent instead, which every S3 server understands.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    client = _session(profile, pid).client("s3", region, endpoint_url=endpoint_url, config=config)
    client.meta.events.register("before-sign.s3", _drop_expect)
    client.meta.events.register("before-parse.s3.ListObjectsV2", _keep_xml)
    return client


def _drop_expect(request: Any, **_: Any) -> None:
    """Drop `Expect` for a small body, where it wastes a round trip or, if empty, stalls the next request."""
    if int(request.headers.get("Content-Length", 0)) < 1 << 20:
        del request.headers["Expect"]


def _keep_xml(response_dict: Reply, customized_response_dict: Reply, **_: Any) -> None:
    """Return a listing's XML as `Xml`. botocore parses it many times slower than the server makes it."""
    if response_dict["status_code"] == 200:
        page = ElementTree.fromstring(response_dict["body"])
        if not page.tag.endswith("ListBucketResult"):
            raise ElementTree.ParseError("not a listing")
        customized_response_dict["Xml"] = page
        response_dict["body"] = b"<ListBucketResult/>"
