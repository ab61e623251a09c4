"""Which keys some JSON Lines records have. A key can be data, so a layout names only those in use."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from retention_agent.formats.base import Layout
from retention_agent.formats.text.cells import Syntax
from retention_agent.formats.text.records import parse_records

_FIRST_RECORDS = 8
"""How many records are parsed before the rest. In most files these already have every key."""


class UsedKeys:
    """Tracks which of a layout's keys occur in some records. Other formats keep all their columns."""

    def __init__(self, syntax: Syntax, layout: Layout, kept: Iterable[str] = ()) -> None:
        """The columns in `kept` stay even if no record has them."""
        self._syntax, self._layout = syntax, layout
        self._unseen = set(layout.names).difference(kept) if layout.format == "jsonl" else set()

    def observe(self, records: pa.BinaryArray) -> None:
        """Note the keys of these records, which are parsed only while some key is unseen."""
        for some in (records[:_FIRST_RECORDS], records[_FIRST_RECORDS:]):
            if self._unseen and len(some):
                for cells in self._syntax.cells(parse_records(some, self._layout), self._layout, 0):
                    self._unseen.difference_update(cells.slots)

    def layout(self) -> Layout:
        """The layout without the keys that were not seen, and without hints, which may be of such keys."""
        columns = tuple(column for column in self._layout.columns if column.name not in self._unseen)
        return replace(self._layout, columns=columns, hints=())
