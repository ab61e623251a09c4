"""The `BlobStore` protocol for a prefix in a bucket."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from retention_agent.stores.s3 import listing, reading, uploads, versions, writing
from retention_agent.stores.s3.bucket import Bucket
from retention_agent.stores.s3.lease import Lease
from retention_agent.stores.s3.storage import S3Storage


class S3Store(S3Storage):
    def __init__(self, bucket: Bucket) -> None:
        super().__init__(bucket)
        self._leases: list[Lease] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Store, (self.bucket,)

    def folders(self) -> list[str]:
        return listing.folders(self.bucket)

    def create(self, key: str, content: bytes | Path) -> None:
        self._require_locks()
        writing.create(self.bucket, key, content)
        if isinstance(content, Path):
            content.unlink()

    def overwrite(self, key: str, content: bytes) -> None:
        self._require_locks()
        with uploads.body_of(content) as body:
            self.bucket.call("put_object", key, **body)
        versions.purge(self.bucket, key)

    def remove(self, key: str) -> None:
        self._require_locks()
        versions.remove(self.bucket, key)

    def set_class(self, key: str, storage_class: str) -> None:
        head = self._head(key)
        if head.get("StorageClass", "STANDARD") != storage_class:
            writing.set_class(self.bucket, key, head, storage_class)
        versions.purge(self.bucket, key)

    def thaw(self, key: str) -> bool:
        return reading.thaw(self.bucket, key)

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        lease = Lease(self.bucket, key)
        with lease.held():
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def _require_locks(self) -> None:
        for lease in self._leases:
            lease.require_held()
