"""The mark in a Parquet file's footer, which stays with every copy of the file."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from retention_agent.datasets.base import Dataset
from retention_agent.formats.base import Layout
from retention_agent.formats.parquet.file_template import ARROW
from retention_agent.formats.parquet.footer import Metadata
from retention_agent.formats.parquet.footer_keys import edit_keys, read_keys_from_tail
from retention_agent.ledger.marks import FileMark
from retention_agent.policy.model import Policy

KEY = b"retention_agent"
_EARLIER = "earlier"
"""In the mark's JSON, the value that the key had before: another ledger's mark, in a copy of its file."""


def read_footer_mark(source: Dataset, key: str, size: int) -> FileMark | None:
    """The mark of a Parquet file of `size` bytes. Only its footer is read."""
    keys = read_keys_from_tail(size, lambda n: b"".join(source.chunks(key, size - n, n)) if n else b"")
    return FileMark.parse(_document(dict(keys).get(KEY)))


def set_footer_mark(
    draft: Path, layout: Layout | None, mark: FileMark | None, policy: Policy, seed: str
) -> None:
    """Put `mark` in a Parquet draft's footer, or with None remove that of the policy's ledger."""

    def is_own(value: bytes | None) -> bool:
        found = FileMark.parse(_document(value))
        return found is not None and found.is_from(policy, seed)

    def edit(keys: Metadata) -> Metadata:
        value = dict(keys).get(KEY)
        earlier = None if value is None else value.decode(errors="surrogateescape")
        if is_own(value):
            earlier, keys = _document(value).get(_EARLIER), _without_arrow_copy(keys, is_own)
        elif mark is None:
            return keys
        text = json.dumps(mark.values | ({} if earlier is None else {_EARLIER: earlier})) if mark else earlier
        return _with_value(keys, KEY, None if text is None else text.encode(errors="surrogateescape"))

    if layout and layout.format == "parquet":
        edit_keys(draft, edit)


def _document(value: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(value or b"{}"), dict):
            return found
    return {}


def _with_value(keys: Metadata, key: bytes, value: bytes | None) -> Metadata:
    """The keys with one set in its old position, or removed if `value` is None."""
    keys = keys if key in dict(keys) else (*keys, (key, None))
    return tuple((k, value if k == key else old) for k, old in keys if k != key or value is not None)


def _without_arrow_copy(keys: Metadata, is_own: Callable[[bytes | None], bool]) -> Metadata:
    """The keys without the copy of the mark that an owner's rewrite with pyarrow puts in the Arrow schema."""
    if not (stored := dict(keys).get(ARROW)):
        return keys
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    metadata = dict(schema.metadata or {})
    if not is_own(metadata.pop(KEY, None)):
        return keys
    schema = schema.with_metadata(metadata) if metadata else schema.remove_metadata()
    return _with_value(keys, ARROW, base64.b64encode(schema.serialize()))
