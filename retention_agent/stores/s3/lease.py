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
from retention_agent.stores.s3.attributes import WriteStamp, etag_of, metadata_value
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.conditional_write import ConditionalWrite
from retention_agent.stores.s3.probe import PUT, supports_conditions
from retention_agent.stores.s3.processes import is_dead, this_process

EXPIRY_S = 300.0
HEARTBEAT_S = 30.0
COMPETING_WRITE_S = 2.0
"""Where conditions are ignored, how long another run's write gets to show before the lock is won."""


class Lease:
    def __init__(self, bucket: Bucket, key: str) -> None:
        self.bucket, self.key = bucket, key
        self.holder = f"{this_process()}+{secrets.token_hex(8)}"
        self.valid_until = 0.0

    @contextmanager
    def held(self) -> Iterator[None]:
        self._acquire()
        done = threading.Event()
        heartbeat = threading.Thread(target=self._renew_until, args=(done,), daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            done.set()
            heartbeat.join()
            self._release()

    def require_held(self) -> None:
        """Raise `LockedError` if another run took the lock while this one was suspended or cut off."""
        if time.time() > self.valid_until and not self._renew():
            raise LockedError(f"{self.bucket.url}/{self.key}: another run took the lock over; let it finish")

    def _acquire(self) -> None:
        busy = LockedError(f"{self.bucket.url}/{self.key}: another run holds the lock; wait for it to end")
        try:
            head = self.bucket.head(self.key)
            if head and not _is_abandoned(head):
                raise busy
            self._write(head)
        except (ChangedError, ExistsError):
            raise busy from None
        except FileError as error:
            raise StoreError(f"{self.bucket.url}/{self.key}: can't take the lock: {error}") from None
        if not supports_conditions(self.bucket, PUT):
            time.sleep(COMPETING_WRITE_S)
            if _holder(self.bucket.head(self.key)) != self.holder:
                raise busy

    def _write(self, head: Reply) -> None:
        began = time.time()
        # The body differs each time, so that the ETag does.
        body = json.dumps({"host": socket.gethostname(), "holder": self.holder, "time": began}).encode()
        write = ConditionalWrite(self.bucket, self.key, etag_of(head) or None)
        write.put(body, {"meta:holder": self.holder}, WriteStamp(len(body)))
        self.valid_until = began + EXPIRY_S / 2

    def _renew(self) -> bool:
        head = self.bucket.head(self.key)
        if _holder(head) != self.holder:
            self.valid_until = 0.0
            return False
        try:
            self._write(head)
        except ChangedError:
            return self._renew()
        return True

    def _renew_until(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_S):
            with suppress(RetentionError):
                self._renew()

    def _release(self) -> None:
        """Delete the lock. A failure is ignored, since the lock then expires."""
        with suppress(RetentionError):
            head = self.bucket.head(self.key)
            if _holder(head) == self.holder:
                ConditionalWrite(self.bucket, self.key, etag_of(head)).delete()
                versions.remove_old(self.bucket, self.key)


def _holder(head: Reply) -> str:
    return metadata_value(head, "holder") or ""


def _is_abandoned(head: Reply) -> bool:
    """Whether the holder died or the lock expired. Both times are the server's, so clocks needn't agree."""
    date = re.search(r"\d+ \w+ \d+ [\d:]+ GMT", head["ResponseMetadata"]["HTTPHeaders"].get("date", ""))
    now = parsedate_to_datetime(date[0]) if date else datetime.now(UTC)
    return is_dead(_holder(head).partition("+")[0]) or (now - head["LastModified"]).total_seconds() > EXPIRY_S
