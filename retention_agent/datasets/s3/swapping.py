"""Stages, replaces and deletes a user's object.

Staged content waits in one of three places, which the handle names: a local `path`, an unfinished
multipart `upload`, or, for another machine where multipart ignores conditions, a scratch `object`.
"""

import json
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import gettempdir

from retention_agent.datasets.base import Staged
from retention_agent.datasets.precautions import checksum_key, require_quiet
from retention_agent.datasets.s3 import attributes
from retention_agent.stores.base import ChangedError, Entry
from retention_agent.stores.layout import CHANGED, HIDDEN, run_prefix
from retention_agent.stores.s3 import reading, uploads
from retention_agent.stores.s3.attributes import Stamp, arguments_for, entry_of
from retention_agent.stores.s3.bucket import Bucket, Reply
from retention_agent.stores.s3.failures import MISSING
from retention_agent.stores.s3.probe import COMPLETE, DELETE, PUT, heeds_conditions
from retention_agent.stores.s3.uploads import Upload
from retention_agent.stores.s3.writing import Write, goes_in_parts


def stage(
    bucket: Bucket,
    key: str,
    path: Path,
    run: str,
    like: Entry | dict[str, str],
    remote: bool,
    mark: str | None,
) -> Staged:
    replaces = like if isinstance(like, Entry) else None
    stamp = Stamp(path.stat().st_size, mark=mark)
    in_parts = goes_in_parts(bucket, stamp.size, wanted=remote)
    if isinstance(like, Entry):
        head = _admit(Write(bucket, key, like.token), COMPLETE if in_parts else PUT)
        like = attributes.describe(bucket, key, head)
    like = {"mtime_ns": str(int(time.time()) * 10**9)} | like
    handle = {"write": stamp.write, "like": json.dumps(like)} | ({"mark": mark} if mark else {})
    if in_parts:
        upload = Upload.start(bucket, key, arguments_for(like, stamp), run_prefix(run))
        upload.send(path, stamp.size)
        handle |= {"upload": upload.id, "scratch": upload.receipt}
    elif remote:
        handle["scratch"] = uploads.scratch_key(run_prefix(run))
        uploads.put_scratch(bucket, handle["scratch"], path)
    else:
        handle["path"] = str(path)
    if "path" not in handle:
        remove_staging(path)
    return Staged(key, stamp.size, replaces, handle)


def swap(bucket: Bucket, staged: Staged) -> Entry:
    key, handle = staged.key, staged.handle
    write = Write(bucket, key, staged.replaces.token if staged.replaces else None)
    stamp, like = Stamp(staged.size, handle["write"], mark=handle.get("mark")), json.loads(handle["like"])
    with ExitStack() as stack:
        if "upload" not in handle and "scratch" in handle:
            path = stack.enter_context(reading.download(bucket, handle["scratch"], Path(gettempdir())))
        elif "path" in handle:
            path = Path(handle["path"])
        head = _admit(write, COMPLETE if "upload" in handle else PUT)
        # Tags and ACLs change without changing the ETag.
        if head and attributes.describe(bucket, key, head) != like:
            raise ChangedError(CHANGED)
        _remove_checksum(bucket, key)
        if "upload" in handle:
            etag = write.complete(Upload(bucket, key, handle["upload"], handle["scratch"]), stamp)
        else:
            etag = write.put(path, like, stamp)
    discard(bucket, staged)
    return Entry(key, staged.size, int(like["mtime_ns"]), etag)


def delete(bucket: Bucket, entry: Entry) -> None:
    write = Write(bucket, entry.key, entry.token)
    _admit(write, DELETE)
    _remove_checksum(bucket, entry.key)
    write.delete()


def discard(bucket: Bucket, staged: Staged) -> None:
    if "scratch" in staged.handle:
        uploads.release_quietly(bucket, staged.handle["scratch"])
    else:
        remove_staging(Path(staged.handle["path"]))


def settle(bucket: Bucket, staged: Staged) -> bool | None:
    # Aborting first keeps a completion that is still on its way from landing after we have looked.
    if "scratch" in staged.handle:
        uploads.release(bucket, staged.handle["scratch"])
    discard(bucket, staged)
    head = bucket.head(staged.key)
    if Stamp(staged.size, staged.handle["write"]).is_on(head):
        return True
    before = staged.replaces.token if staged.replaces else ""
    return False if head.get("ETag", "").strip('"') == before else None


def remove_staging(path: Path) -> None:
    if path.parent.name.startswith(HIDDEN):
        shutil.rmtree(path.parent, ignore_errors=True)


def _admit(write: Write, operation: str) -> Reply:
    if head := write.recheck():
        attributes.require_no_hold(write.bucket, write.key, head)
        # Without conditions, an owner's write is safe only if it is unlikely, or kept as a version.
        if not heeds_conditions(write.bucket, operation) and write.bucket.versioning != "Enabled":
            because = f"this server ignores conditions on {operation} and the bucket keeps no versions"
            require_quiet(entry_of(write.key, head).mtime_ns, because)
    return head


def _remove_checksum(bucket: Bucket, key: str) -> None:
    # Looking first spares a versioned bucket a delete marker for each swap.
    if bucket.call("head_object", checksum_key(key), tolerate=("400", *MISSING)):
        bucket.call("delete_object", checksum_key(key))
