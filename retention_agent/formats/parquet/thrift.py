"""Thrift's compact protocol, without an IDL, so that fields of later Parquet versions survive.

A struct is a dict keyed by `field(id, kind)`. Nested structs and lists stay as their encoded bytes
unless a `shape` asks for them, which is both lossless and quick.
"""

from collections.abc import Mapping
from typing import Any

BOOL, _FALSE, _BYTE, I16, I32, I64, _DOUBLE, BINARY, LIST, _SET, _MAP, STRUCT = range(1, 13)

Struct = dict[int, Any]
Shape = Mapping[int, "Shape | None"]
"""The nested fields to decode, each with its own shape. None makes a list of still encoded structs."""

ENCODED = -1
"""In a shape, asks that the struct keep its own encoding under this key."""

_FLAT: Shape = {}
_WIDTHS = {BOOL: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}


def field(number: int, kind: int) -> int:
    return number << 4 | kind


def decode(data: bytes, shape: Shape = _FLAT, at: int = 0) -> tuple[Struct, int]:
    """The struct that starts at `at`, and where it ends. Raises IndexError if it is cut short."""
    struct: Struct = {}
    base, first = 0, at
    value: Any
    while head := data[at]:
        at += 1
        kind = head & 15
        if head > 15:
            base += head - kind
        else:
            number, at = _varint(data, at)
            base = number >> 1 << 4
        key = base | kind
        if I16 <= kind <= I64:
            value = data[at]
            if value < 128:
                at += 1
            else:
                value, at = _varint(data, at)
            value = value >> 1 ^ -(value & 1)
        elif kind <= _FALSE:
            key, value = base | BOOL, kind == BOOL
        elif kind == BINARY:
            size, at = _varint(data, at)
            value = data[at : at + size]
            at += size
        elif key not in shape:
            start, at = at, _skip(data, at, kind)
            value = data[start:at]
        elif kind == STRUCT:
            value, at = decode(data, shape[key] or _FLAT, at)
        else:
            value, at = decode_list(data, shape[key], at)
        struct[key] = value
    if ENCODED in shape:
        struct[ENCODED] = data[first : at + 1]
    return struct, at + 1


def decode_list(data: bytes, shape: Shape | None = _FLAT, at: int = 0) -> tuple[list[Any], int]:
    """A list of structs or of integers, and where it ends."""
    kind, count, at = _list_head(data, at)
    items = []
    item: Any
    for _ in range(count):
        if kind != STRUCT:
            item, at = _varint(data, at)
            item = item >> 1 ^ -(item & 1)
        elif shape is None:
            start, at = at, _skip(data, at, STRUCT)
            item = data[start:at]
        else:
            item, at = decode(data, shape, at)
        items.append(item)
    return items, at


def encode(struct: Struct) -> bytes:
    out = bytearray()
    _put_struct(out, struct)
    return bytes(out)


def encode_list(items: list[Any], kind: int = STRUCT) -> bytes:
    """A list of structs, encoded or not, or of byte strings."""
    out = bytearray([min(len(items), 15) << 4 | kind])
    if len(items) >= 15:
        _put_varint(out, len(items))
    for item in items:
        if type(item) is dict:
            _put_struct(out, item)
            continue
        if kind == BINARY:
            _put_varint(out, len(item))
        out += item
    return bytes(out)


def _put_struct(out: bytearray, struct: Struct) -> None:
    last = 0
    for key, value in sorted(struct.items()):
        kind = key & 15
        step, last = (key >> 4) - last, key >> 4
        wire = _FALSE if kind == BOOL and not value else kind
        if 0 < step < 16:
            out.append(step << 4 | wire)
        else:
            out.append(wire)
            _put_varint(out, last << 1)
        if I16 <= kind <= I64:
            _put_varint(out, value << 1 ^ value >> 63)
        elif type(value) is bytes:
            if kind == BINARY:
                _put_varint(out, len(value))
            out += value
        elif kind == STRUCT:
            _put_struct(out, value)
        elif kind != BOOL:
            out += encode_list(value)
    out.append(0)


def _put_varint(out: bytearray, value: int) -> None:
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def _list_head(data: bytes, at: int) -> tuple[int, int, int]:
    head = data[at]
    count, at = (head >> 4, at + 1) if head < 240 else _varint(data, at + 1)
    if count > len(data):
        raise IndexError("a list is longer than its message")
    return head & 15, count, at


def _skip(data: bytes, at: int, kind: int) -> int:
    """Where the value that starts at `at` ends."""
    if kind == STRUCT:
        while head := data[at]:
            at = at + 1 if head > 15 else _varint(data, at + 1)[1]
            kind = head & 15
            if I16 <= kind <= I64:
                while data[at] > 127:
                    at += 1
                at += 1
            elif kind == BINARY and data[at] < 128:
                at += data[at] + 1
            elif kind > _FALSE:
                at = _skip(data, at, kind)
        return at + 1
    if kind in (LIST, _SET):
        kind, count, at = _list_head(data, at)
        for _ in range(count):
            at = _skip(data, at, kind)
        return at
    if I16 <= kind <= I64:
        while data[at] > 127:
            at += 1
        return at + 1
    if kind == BINARY:
        size, at = _varint(data, at)
        return at + size
    return at + _WIDTHS[kind]
