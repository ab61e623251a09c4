"""The categories of a hot file and its parts together, in their old order."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.formats.mapped.exact_cast import LossyCastError
from retention_agent.formats.parquet import categories
from retention_agent.formats.parquet.categories import LabelOrder
from retention_agent.formats.parquet.file_template import FileTemplate
from retention_agent.formats.parquet.reader import BatchReader

_MAX_LABELS = 100_000
"""The most categories that are merged. Every row group repeats them all, so beyond this each has its own."""


class MergedCategories:
    def __init__(self) -> None:
        self._found: dict[str, dict[bytes, None]] = {}
        self._first_count: dict[str, int] = {}
        self._orders: dict[str, list[LabelOrder]] = {}
        self._written: dict[str, pa.Array] = {}

    def add(self, source: BatchReader, template: FileTemplate, orders: Mapping[str, LabelOrder]) -> None:
        """Add a file's categories and the orders that a part recorded. The hot file must come first."""
        for name in categories.categorical_columns(template).keys() & source.schema.columns.keys():
            found = self._found.setdefault(key := name.lower(), {})
            if len(found) <= _MAX_LABELS and (usage := categories.find_usage(source, name)):
                found |= dict.fromkeys(usage.labels)
                self._first_count.setdefault(key, 0 if orders else len(found))
                if name in orders:
                    self._orders.setdefault(key, []).append(orders[name])

    def encode(self, values: pa.Array, field: pa.Field) -> pa.Array:
        """The values as codes into all of the column's categories, which any new ones among them join."""
        key = field.name.lower()
        if key not in self._written:
            self._written[key] = pa.array(self._ordered(key), pa.binary()).cast(values.type)
        labels = pc.unique(pa.concat_arrays([self._written[key], values.drop_null()]))
        self._written[key] = labels if len(labels) <= _MAX_LABELS else labels[:0]
        codes, dtype = pc.index_in(values, labels), field.type
        if len(labels) >= 1 << (dtype.bit_width - pa.types.is_signed_integer(dtype.index_type)):
            raise LossyCastError(field, pa.dictionary(pa.int32(), dtype.value_type, dtype.ordered))
        return pa.DictionaryArray.from_arrays(codes.cast(dtype.index_type), labels, ordered=dtype.ordered)

    def _ordered(self, key: str) -> list[bytes]:
        labels, orders = list(self._found.get(key, ())), self._orders.get(key, [])
        if len(labels) > _MAX_LABELS:
            return []
        unchanged = len(labels) == self._first_count.get(key)
        return labels if unchanged else categories.restore_order(labels, orders)
