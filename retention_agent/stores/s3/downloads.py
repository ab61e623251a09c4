"""Reads objects, and resumes after a broken connection."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from botocore.exceptions import BotoCoreError
from urllib3.exceptions import HTTPError

from retention_agent.stores.layout import CHUNK_BYTES
from retention_agent.stores.local.errors import translate_os_errors
from retention_agent.stores.s3.bucket import Bucket
from retention_agent.stores.s3.errors import RequestFailure

ATTEMPTS = 3


def chunks(
    bucket: Bucket, key: str, start: int = 0, length: int | None = None, **arguments: str
) -> Iterator[bytes]:
    last = "" if length is None else start + length - 1
    failures = 0
    while length != 0:
        if start or length:
            arguments["Range"] = f"bytes={start}-{last}"
        reply = bucket.call("get_object", key, tolerate=("InvalidRange",), **arguments)
        if not reply:
            return
        # A download that resumes must not join two versions.
        arguments["IfMatch"] = reply["ETag"]
        try:
            with closing(reply["Body"]) as body:
                for chunk in body.iter_chunks(CHUNK_BYTES):
                    start += len(chunk)
                    failures = 0
                    yield chunk
            return
        except (BotoCoreError, HTTPError) as error:
            if (failures := failures + 1) == ATTEMPTS:
                raise RequestFailure.of("get_object", error).error(bucket.url, for_key=False) from None


@contextmanager
def download(bucket: Bucket, key: str, scratch: Path, **arguments: str) -> Iterator[Path]:
    with ExitStack() as stack:
        with translate_os_errors(str(scratch)):
            scratch.mkdir(0o700, parents=True, exist_ok=True)
            # The end of the name keeps the suffix, and fits any filesystem.
            name = key.rpartition("/")[2].replace("\0", "")[-60:]
            path = Path(stack.enter_context(TemporaryDirectory(dir=scratch)), name)
            with path.open("wb") as file:
                file.writelines(chunks(bucket, key, 0, None, **arguments))
        yield path
