"""Categorical columns, whose dictionary page is data: pandas takes categories and their order from it.

A category leaves the file with its last row. The part records the order without the labels, which
a later deletion could not reach there.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from retention_agent.formats import rowset
from retention_agent.formats.parquet import arrays
from retention_agent.formats.parquet.form import Form
from retention_agent.formats.parquet.source import Source
from retention_agent.formats.parquet.spec import Physical

Order = list[int] | None
"""None for sorted labels, else each label's CRC-32 in turn. Empty where the order means nothing."""

_MOST_BYTES = 16_000_000
"""Labels beyond this are ordinary strings that happen to be dictionary-encoded."""
_MOST_UNORDERED = 1_000


@dataclass(frozen=True)
class Census:
    labels: list[bytes]
    leaving: set[bytes]
    """The labels that only the taken rows have."""

    @property
    def staying(self) -> pa.Array:
        return _to_arrow([label for label in self.labels if label not in self.leaving])

    def order(self, ordered: bool) -> Order:
        if self.labels == sorted(self.labels):
            return None
        return list(map(zlib.crc32, self.labels)) if ordered or len(self.labels) <= _MOST_UNORDERED else []


def categorical(form: Form) -> dict[str, bool]:
    """The columns that Arrow reads as dictionaries, and whether each is ordered."""
    strings = {leaf.path[0] for leaf in form.schema.leaves if leaf.flat and leaf.physical == Physical.BYTES}
    fields = (form.arrow_schema() or ()) if strings else ()
    return {f.name: f.type.ordered for f in fields if pa.types.is_dictionary(f.type) and f.name in strings}


def census(source: Source, name: str, ids: BitMap, taken: BitMap) -> Census | None:
    """None if the column has too many labels to hold."""
    labels: dict[bytes, None] = {}
    going: set[bytes] = set()
    staying: set[bytes] = set()
    start = size = 0
    for coded, entries in _dictionaries(source, name):
        size += sum(len(label) + 64 for label in entries if label not in labels)
        if size > _MOST_BYTES:
            return None
        labels |= dict.fromkeys(entries)
        if taken:
            mask = rowset.member(rowset.window(ids, start, len(coded)), taken)
            start += len(coded)
            for found, rows in ((going, mask), (staying, ~mask)):
                used = arrays.used_codes(pc.take(coded, arrays.to_arrow(np.flatnonzero(rows))))
                found.update(entries[code] for code in np.flatnonzero(used))
    return Census(list(labels), going - staying)


def reunite(sources: Sequence[Source], name: str, orders: Sequence[Order]) -> pa.Array | None:
    """The labels of a hot file and its parts, in the order that the parts recorded, oldest first."""
    labels: dict[bytes, None] = {}
    for source in sources:
        counted = census(source, name, BitMap(), BitMap())
        if counted is None:
            return None
        labels |= dict.fromkeys(counted.labels)
    if not orders or not (orders[0] is None or orders[0]):
        return _to_arrow(list(labels))
    if orders[0] is None:
        return _to_arrow(sorted(labels))
    return _to_arrow(_arrange(list(labels), orders[0]))


def forget(order: Order, labels: set[bytes]) -> Order:
    gone = set(map(zlib.crc32, labels))
    return order and [mark for mark in order if mark not in gone]


def _arrange(labels: list[bytes], order: list[int]) -> list[bytes]:
    """Sort by the recorded order. A label that it lacks stays behind the label before it."""
    ranks = {mark: rank for rank, mark in enumerate(order)}
    keys, rank = {}, -1
    for label in labels:
        keys[label] = rank = ranks.get(zlib.crc32(label), rank)
    return sorted(labels, key=keys.__getitem__)


def _dictionaries(source: Source, name: str) -> Iterator[tuple[pa.DictionaryArray, list[bytes]]]:
    for table in source.stored([name], [name]):
        coded = arrays.single(table.column(0))
        yield coded, coded.dictionary.to_pylist()


def _to_arrow(labels: list[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, labels)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(labels))]
    return pa.Array.from_buffers(pa.binary(), len(labels), buffers)
