"""Lists the objects under a prefix as an Arrow table."""

import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.datasets.base import listing_schema
from retention_agent.stores.layout import COLD_CLASSES, TEMP_PREFIX
from retention_agent.stores.problems import FileProblem
from retention_agent.stores.s3.bucket import Bucket
from retention_agent.stores.s3.listing import ListPage, first_page, pages


def list_objects(bucket: Bucket, only: str | None) -> pa.Table:
    # An object sorts before everything else that starts with its name.
    listed = [first_page(bucket, bucket.prefix + only, MaxKeys=2)] if only else pages(bucket, bucket.prefix)
    return pa.Table.from_batches([_batch(page, bucket.prefix, only) for page in listed], listing_schema())


def _batch(page: ListPage, prefix: str, only: str | None) -> pa.RecordBatch:
    size, time, etag, kind = (
        pa.array(page.column(tag), pa.string()) for tag in ("Size", "LastModified", "ETag", "StorageClass")
    )
    key = pc.utf8_slice_codeunits(pa.array(page.paths(), pa.string()), len(prefix))
    # Whole seconds, because that is all that a HEAD tells.
    time = pc.floor_temporal(time.cast(pa.timestamp("ns", "UTC")), unit="second")
    odd = pc.if_else(
        pc.match_substring_regex(key, r"(^|/)\.{0,2}(/|$)"),
        FileProblem.ODD_KEY.name,
        pa.scalar(None, pa.string()),
    )
    problem = pc.if_else(pc.is_in(kind, pa.array(COLD_CLASSES)), FileProblem.COLD.name, odd)
    columns = [key, size.cast(pa.int64()), time.cast(pa.int64()), pc.utf8_trim(etag, '"'), problem]
    unlisted = pc.match_substring_regex(key, rf"(^|/)(\Q{TEMP_PREFIX}\E|$)")
    return pa.record_batch(columns, schema=listing_schema()).filter(
        pc.equal(key, only) if only else pc.invert(unlisted)
    )
