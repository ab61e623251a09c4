"""The `BlobStore` protocol for a prefix in a bucket."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from retention_agent.stores.base import ColdError
from retention_agent.stores.s3 import listing, uploads, versions
from retention_agent.stores.s3.attributes import WriteStamp, put_arguments
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.conditional_write import ConditionalWrite, use_multipart
from retention_agent.stores.s3.lease import Lease
from retention_agent.stores.s3.probe import COMPLETE
from retention_agent.stores.s3.storage import S3Storage
from retention_agent.stores.s3.uploads import Upload

THAWED_DAYS = 7


class S3Store(S3Storage):
    def __init__(self, bucket: Bucket) -> None:
        super().__init__(bucket)
        self._leases: list[Lease] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Store, (self.bucket,)

    def folders(self) -> list[str]:
        pages = listing.pages(self.bucket, self.bucket.prefix, Delimiter="/")
        paths = {path for page in pages for path in page.paths("Prefix", of="CommonPrefixes")}
        return sorted(path[len(self.bucket.prefix) : -1] for path in paths)

    def create(self, key: str, content: bytes | Path) -> None:
        self._require_locks()
        write = ConditionalWrite(self.bucket, key, None)
        stamp = WriteStamp(len(content) if isinstance(content, bytes) else content.stat().st_size)
        if isinstance(content, bytes) or not use_multipart(self.bucket, stamp.size):
            write.put(content, {}, stamp)
        else:
            with closing(Upload.start(self.bucket, key, put_arguments({}, stamp))) as upload:
                upload.send(content, stamp.size)
                write.complete(upload, stamp)
        if isinstance(content, Path):
            content.unlink()

    def overwrite(self, key: str, content: bytes) -> None:
        self._require_locks()
        uploads.put_object(self.bucket, key, content)
        versions.remove_old(self.bucket, key)

    def remove(self, key: str) -> None:
        self._require_locks()
        versions.remove_all(self.bucket, key)

    def set_class(self, key: str, storage_class: str) -> None:
        head = self._head(key)
        if head.get("StorageClass", "STANDARD") != storage_class:
            self._copy_to_class(key, head, storage_class)
        versions.remove_old(self.bucket, key)

    def thaw(self, key: str) -> bool:
        # Reading is the test, because some servers keep a class only as a label.
        try:
            b"".join(self.chunks(key, 0, 1))
        except ColdError:
            # Intelligent-Tiering moves the object back for good, and refuses a number of days.
            tiering = self.bucket.head(key).get("StorageClass") == "INTELLIGENT_TIERING"
            request = {} if tiering else {"Days": THAWED_DAYS}
            self.bucket.call(
                "restore_object", key, RestoreRequest=request, tolerate=("RestoreAlreadyInProgress",)
            )
            return False
        return True

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        lease = Lease(self.bucket, key)
        with lease.held():
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def _copy_to_class(self, key: str, head: Reply, storage_class: str) -> None:
        bucket = self.bucket
        source, size = {"Bucket": bucket.name, "Key": bucket.path(key)}, head["ContentLength"]
        kept = {
            name: head[name] for name in ("Metadata", "ServerSideEncryption", "SSEKMSKeyId") if name in head
        }
        arguments: Reply = kept | {"StorageClass": storage_class}
        if size <= uploads.PUT_LIMIT:
            bucket.call("copy_object", key, CopySource=source, MetadataDirective="REPLACE", **arguments)
            return
        with closing(Upload.start(bucket, key, arguments)) as upload:
            upload.copy(source, size)
            bucket.call(COMPLETE, key, **upload.completion(size))

    def _require_locks(self) -> None:
        for lease in self._leases:
            lease.require_held()
