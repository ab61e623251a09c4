"""Frozen dataclasses to JSON and back."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import PlainSerializer, PlainValidator, TypeAdapter
from pyroaring import BitMap

Value = TypeVar("Value")


def _pack(rows: BitMap) -> str:
    return b64encode(BitMap(rows, optimize=True).serialize()).decode()


RowSet = Annotated[
    BitMap, PlainValidator(lambda text: BitMap.deserialize(b64decode(text))), PlainSerializer(_pack)
]
"""Row ids, stored as a portable Roaring bitmap in base64."""

Blob = Annotated[
    bytes,
    PlainValidator(lambda text: b64decode(text)),
    PlainSerializer(lambda data: b64encode(data).decode()),
]


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def encode(value: object) -> bytes:
    """A dataclass as JSON. Defaults are left out, so the default of a stored field must never change."""
    return _adapter(type(value)).dump_json(value, exclude_defaults=True)


def decode(kind: type[Value], data: bytes | str) -> Value:
    """Parse JSON. Raises `ValueError`, also for an unknown key, which could change what the others mean."""
    value: Value = _adapter(kind).validate_json(data, extra="forbid")
    return value


def to_json_values(value: object) -> Any:
    """A dataclass with every field, as JSON's own types."""
    return _adapter(type(value)).dump_python(value, mode="json")
