"""A lock on S3: an object that its holder keeps rewriting, and that others take over conditionally."""

import json
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from retention_agent.errors import FileError, LockedError, RetentionError
from retention_agent.stores.base import ChangedError, ExistsError, StoreError
from retention_agent.stores.s3 import versions
from retention_agent.stores.s3.attributes import Stamp
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.probe import PUT, heeds_conditions
from retention_agent.stores.s3.processes import is_dead, this_process
from retention_agent.stores.s3.writing import Write

EXPIRY_S = 300.0
HEARTBEAT_S = 30.0
RIVALS_S = 2.0
"""Where conditions are ignored, how long a rival's write gets to show before the lock counts as won."""


class Lease:
    def __init__(self, bucket: Bucket, key: str) -> None:
        self.bucket, self.key = bucket, key
        self.holder = f"{this_process()}+{secrets.token_hex(8)}"
        self.good_until = 0.0

    @contextmanager
    def held(self) -> Iterator[None]:
        self._acquire()
        done = threading.Event()
        heart = threading.Thread(target=self._beat, args=(done,), daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()
            self._release()

    def require_held(self) -> None:
        """A process that was suspended or cut off for long may have been replaced."""
        if time.time() > self.good_until and not self._renew():
            raise LockedError(f"{self.bucket.url}/{self.key}: another run took the lock over; let it finish")

    def _acquire(self) -> None:
        busy = LockedError(f"{self.bucket.url}/{self.key}: another run holds the lock; wait for it to end")
        try:
            head = self.bucket.head(self.key)
            if head and not _abandoned(head):
                raise busy
            self._write(head)
        except (ChangedError, ExistsError):
            raise busy from None
        except FileError as error:
            raise StoreError(f"{self.bucket.url}/{self.key}: can't take the lock: {error}") from None
        if not heeds_conditions(self.bucket, PUT):
            time.sleep(RIVALS_S)
            if _holder(self.bucket.head(self.key)) != self.holder:
                raise busy

    def _write(self, head: Reply) -> None:
        began = time.time()
        # The body differs each time, so that the ETag does.
        body = json.dumps({"host": socket.gethostname(), "holder": self.holder, "time": began}).encode()
        Write(self.bucket, self.key, _etag(head)).put(body, {"meta:holder": self.holder}, Stamp(len(body)))
        self.good_until = began + EXPIRY_S / 2

    def _renew(self) -> bool:
        head = self.bucket.head(self.key)
        if _holder(head) != self.holder:
            self.good_until = 0.0
            return False
        try:
            self._write(head)
        except ChangedError:
            return self._renew()
        return True

    def _beat(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_S):
            with suppress(RetentionError):
                self._renew()

    def _release(self) -> None:
        """A lock that can't be given back expires, so a failure here must not fail the run."""
        with suppress(RetentionError):
            head = self.bucket.head(self.key)
            if _holder(head) == self.holder:
                Write(self.bucket, self.key, _etag(head)).delete()
                versions.purge(self.bucket, self.key)


def _etag(head: Reply) -> str | None:
    return head["ETag"].strip('"') if head else None


def _holder(head: Reply) -> str:
    return {name.lower(): value for name, value in head.get("Metadata", {}).items()}.get("holder", "")


def _abandoned(head: Reply) -> bool:
    """Both times are the server's, so the machines' clocks needn't agree."""
    date = re.search(r"\d+ \w+ \d+ [\d:]+ GMT", head["ResponseMetadata"]["HTTPHeaders"].get("date", ""))
    now = parsedate_to_datetime(date[0]) if date else datetime.now(UTC)
    return is_dead(_holder(head).partition("+")[0]) or (now - head["LastModified"]).total_seconds() > EXPIRY_S
