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
from retention_agent.formats.arrays import from_bytes, from_numpy, to_array
from retention_agent.formats.parquet import column_ops
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.spec import Physical

LabelOrder = list[int] | None
"""None for sorted labels, else each label's CRC-32 in turn. Empty where the order means nothing."""

_MAX_BYTES = 16_000_000
"""The most bytes of labels. Beyond this, they are ordinary strings that happen to be dictionary-encoded."""
_MAX_UNORDERED = 1_000
_NO_ROWS = BitMap()
_CARRIED_KEY = b"retention_agent.category_orders"
"""The metadata key, in a partly restored file, of the orders that its remaining parts are too new to know."""


@dataclass(frozen=True)
class CategoryUsage:
    """A column's categories in order, and which of them the taken rows and the other rows use."""

    labels: list[bytes]
    taken: set[bytes]
    others: set[bytes]

    @property
    def leaving(self) -> set[bytes]:
        return self.taken - self.others

    def for_others(self) -> pa.Array:
        return self._without(self.leaving)

    def for_taken(self) -> pa.Array:
        """The categories for the part. Unused ones go both ways, as a file without rows can't keep them."""
        return self._without(self.others - self.taken)

    def _without(self, removed: set[bytes]) -> pa.Array:
        return from_bytes([label for label in self.labels if label not in removed])

    def order(self, ordered: bool) -> LabelOrder:
        """The order to record in a part."""
        if self.labels == sorted(self.labels):
            return None
        return list(map(zlib.crc32, self.labels)) if ordered or len(self.labels) <= _MAX_UNORDERED else []


def categorical_columns(template: FileTemplate) -> dict[str, bool]:
    """The columns that Arrow reads as dictionaries, and whether each is ordered."""
    strings = {
        leaf.path[0] for leaf in template.schema.leaves if leaf.flat and leaf.physical == Physical.BYTES
    }
    fields = (template.arrow_schema() or ()) if strings else ()
    return {f.name: f.type.ordered for f in fields if pa.types.is_dictionary(f.type) and f.name in strings}


def find_usage(
    source: BatchReader, name: str, ids: BitMap = _NO_ROWS, taken: BitMap = _NO_ROWS
) -> CategoryUsage | None:
    """Find a column's categories, and those of the rows `taken`. None if there are too many to hold."""
    labels: dict[bytes, None] = {}
    taken_labels: set[bytes] = set()
    other_labels: set[bytes] = set()
    start = size = 0
    for coded, entries in _dictionaries(source, name):
        size += sum(len(label) + 64 for label in entries if label not in labels)
        if size > _MAX_BYTES:
            return None
        labels |= dict.fromkeys(entries)
        if taken:
            mask = rowset.isin(rowset.ids_at(ids, start, len(coded)), taken)
            start += len(coded)
            for found, rows in ((taken_labels, mask), (other_labels, ~mask)):
                used = column_ops.used_codes(pc.take(coded, from_numpy(np.flatnonzero(rows))))
                found.update(entries[code] for code in np.flatnonzero(used))
    return CategoryUsage(list(labels), taken_labels, other_labels)


def merge_categories(
    template: FileTemplate, sources: Sequence[BatchReader], recorded: Sequence[Mapping[str, LabelOrder]]
) -> tuple[FileTemplate, dict[str, pa.Array]]:
    """Merge the categories of a hot file, which comes first, and its parts, in their recorded order.

    Returns the template, carrying any order that still lacks labels, and each column's categories.
    """
    recorded = [*recorded, carried_orders(template), carried_orders(sources[0].bare_template)]
    found, carried = {}, {}
    for name, ordered in categorical_columns(template).items():
        holders = (source for source in sources if name in source.schema.columns)
        usages = [find_usage(source, name) for source in holders]
        if None in usages:
            continue
        lists = [usage.labels for usage in usages if usage]
        labels = list(dict.fromkeys(label for one in lists for label in one))
        orders = [one[name] for one in recorded if name in one]
        if name not in sources[0].schema.columns or len(labels) > len(lists[0]):
            labels = restore_order(labels, orders)
        if ordered and (order := _oldest(orders)) and set(order).difference(map(zlib.crc32, labels)):
            carried[name] = order
        found[name] = from_bytes(labels)
    return _with_carried_orders(template, carried), found


def carried_orders(template: FileTemplate) -> dict[str, LabelOrder]:
    return template.document(_CARRIED_KEY)


def prune_carried(
    template: FileTemplate, names: Collection[str], usages: Mapping[str, CategoryUsage]
) -> FileTemplate:
    """The template with the carried orders of only these columns, less the labels that leave them."""
    return _with_carried_orders(template, prune_orders(carried_orders(template), names, usages))


def prune_orders(
    orders: Mapping[str, LabelOrder], names: Collection[str], usages: Mapping[str, CategoryUsage]
) -> dict[str, LabelOrder]:
    """The orders of only these columns, less the labels that leave them."""
    kept = {name: order for name, order in orders.items() if name in names}
    return kept | {
        name: _without_labels(kept[name], usages[name].leaving) for name in kept.keys() & usages.keys()
    }


def _with_carried_orders(template: FileTemplate, orders: Mapping[str, LabelOrder]) -> FileTemplate:
    return template.put(_CARRIED_KEY, json.dumps(orders).encode() if orders else None)


def _without_labels(order: LabelOrder, labels: set[bytes]) -> LabelOrder:
    removed = set(map(zlib.crc32, labels))
    return order and [checksum for checksum in order if checksum not in removed]


def _oldest(orders: Sequence[LabelOrder]) -> LabelOrder:
    """The longest of the recorded orders, which is the oldest because labels only leave."""
    return max((one for one in orders if one is not None), key=len, default=None)


def restore_order(labels: list[bytes], orders: Sequence[LabelOrder]) -> list[bytes]:
    """The labels in the oldest recorded order. A label that it lacks stays behind the label before it."""
    order = _oldest(orders)
    if order is None and orders:
        return sorted(labels)
    ranks = {checksum: rank for rank, checksum in enumerate(order or ())}
    keys, rank = {}, -1
    for label in labels:
        keys[label] = rank = ranks.get(zlib.crc32(label), rank)
    return sorted(labels, key=keys.__getitem__)


def _dictionaries(source: BatchReader, name: str) -> Iterator[tuple[pa.DictionaryArray, list[bytes]]]:
    for table in source.read_stored([name], [name]):
        coded = to_array(table.column(0))
        yield coded, coded.dictionary.to_pylist()
