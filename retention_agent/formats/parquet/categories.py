"""Categorical columns, whose dictionary page is data: pandas takes categories and their order from it.

A category leaves the file with its last row. The part records the order without the labels, which
a later deletion could not reach there.
"""

import json
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from retention_agent.formats import rowset
from retention_agent.formats.arrays import from_bytes, from_numpy, single
from retention_agent.formats.parquet import arrays
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.spec import Physical

Order = list[int] | None
"""None for sorted labels, else each label's CRC-32 in turn. Empty where the order means nothing."""

_MAX_BYTES = 16_000_000
"""Labels beyond this are ordinary strings that happen to be dictionary-encoded."""
_MAX_UNORDERED = 1_000
_CARRIED = b"retention_agent.category_orders"
"""In a partly restored file, the orders that its remaining parts are too new to know."""


@dataclass(frozen=True)
class Census:
    labels: list[bytes]
    taken: set[bytes]
    """The labels of the taken rows."""
    others: set[bytes]

    @property
    def leaving(self) -> set[bytes]:
        return self.taken - self.others

    def for_others(self) -> pa.Array:
        return self._without(self.leaving)

    def for_taken(self) -> pa.Array:
        """Labels that no row has go both ways, since a file without rows can't keep them."""
        return self._without(self.others - self.taken)

    def _without(self, gone: set[bytes]) -> pa.Array:
        return from_bytes([label for label in self.labels if label not in gone])

    def order(self, ordered: bool) -> Order:
        if self.labels == sorted(self.labels):
            return None
        return list(map(zlib.crc32, self.labels)) if ordered or len(self.labels) <= _MAX_UNORDERED else []


def categorical(form: FileTemplate) -> dict[str, bool]:
    """The columns that Arrow reads as dictionaries, and whether each is ordered."""
    strings = {leaf.path[0] for leaf in form.schema.leaves if leaf.flat and leaf.physical == Physical.BYTES}
    fields = (form.arrow_schema() or ()) if strings else ()
    return {f.name: f.type.ordered for f in fields if pa.types.is_dictionary(f.type) and f.name in strings}


def census(source: BatchReader, name: str, ids: BitMap, taken: BitMap) -> Census | None:
    """None if the column has too many labels to hold."""
    labels: dict[bytes, None] = {}
    going: set[bytes] = set()
    staying: set[bytes] = set()
    start = size = 0
    for coded, entries in _dictionaries(source, name):
        size += sum(len(label) + 64 for label in entries if label not in labels)
        if size > _MAX_BYTES:
            return None
        labels |= dict.fromkeys(entries)
        if taken:
            mask = rowset.member(rowset.window(ids, start, len(coded)), taken)
            start += len(coded)
            for found, rows in ((going, mask), (staying, ~mask)):
                used = arrays.used_codes(pc.take(coded, from_numpy(np.flatnonzero(rows))))
                found.update(entries[code] for code in np.flatnonzero(used))
    return Census(list(labels), going, staying)


def reunite(
    form: FileTemplate, sources: Sequence[BatchReader], recorded: Sequence[Mapping[str, Order]]
) -> tuple[FileTemplate, dict[str, pa.Array]]:
    """The categories of a hot file, which comes first, and its parts, in the order that those recorded."""
    recorded = [*recorded, carried_orders(form), carried_orders(sources[0].outline)]
    found, carried = {}, {}
    for name, ordered in categorical(form).items():
        holders = (source for source in sources if name in source.schema.columns)
        counts = [census(source, name, BitMap(), BitMap()) for source in holders]
        if None in counts:
            continue
        lists = [counted.labels for counted in counts if counted]
        labels = list(dict.fromkeys(label for one in lists for label in one))
        orders = [one[name] for one in recorded if name in one]
        if name not in sources[0].schema.columns or len(labels) > len(lists[0]):
            labels = restore_order(labels, orders)
        if ordered and (order := _oldest(orders)) and set(order).difference(map(zlib.crc32, labels)):
            carried[name] = order
        found[name] = from_bytes(labels)
    return _carrying(form, carried), found


def carried_orders(form: FileTemplate) -> dict[str, Order]:
    return form.document(_CARRIED)


def prune_carried(form: FileTemplate, names: Collection[str], counts: Mapping[str, Census]) -> FileTemplate:
    """The form with the carried orders of only these columns, less the labels that leave them."""
    return _carrying(form, pruned(carried_orders(form), names, counts))


def pruned(
    orders: Mapping[str, Order], names: Collection[str], counts: Mapping[str, Census]
) -> dict[str, Order]:
    """The orders of only these columns, less the labels that leave them."""
    kept = {name: order for name, order in orders.items() if name in names}
    return kept | {name: forget(kept[name], counts[name].leaving) for name in kept.keys() & counts.keys()}


def _carrying(form: FileTemplate, orders: Mapping[str, Order]) -> FileTemplate:
    return form.put(_CARRIED, json.dumps(orders).encode() if orders else None)


def forget(order: Order, labels: set[bytes]) -> Order:
    gone = set(map(zlib.crc32, labels))
    return order and [mark for mark in order if mark not in gone]


def _oldest(orders: Sequence[Order]) -> Order:
    """The longest of the recorded orders, which is the oldest because labels only leave."""
    return max((one for one in orders if one is not None), key=len, default=None)


def restore_order(labels: list[bytes], orders: Sequence[Order]) -> list[bytes]:
    """The labels in the oldest recorded order. A label that it lacks stays behind the label before it."""
    order = _oldest(orders)
    if order is None and orders:
        return sorted(labels)
    ranks = {mark: rank for rank, mark in enumerate(order or ())}
    keys, rank = {}, -1
    for label in labels:
        keys[label] = rank = ranks.get(zlib.crc32(label), rank)
    return sorted(labels, key=keys.__getitem__)


def _dictionaries(source: BatchReader, name: str) -> Iterator[tuple[pa.DictionaryArray, list[bytes]]]:
    for table in source.stored([name], [name]):
        coded = single(table.column(0))
        yield coded, coded.dictionary.to_pylist()
