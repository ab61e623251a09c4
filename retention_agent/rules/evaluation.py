"""Evaluating SQL conditions on a file's rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import Batch, RowIds, read_rows, rebatch
from retention_agent.catalog.inventory import SourceFile
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import Layout
from retention_agent.formats.unify import require_distinct_fields
from retention_agent.rules.condition import Condition, ConditionTypeError
from retention_agent.runtime.prefetch import ordered_map

PROTECT = "protect.rows"
_BATCH_ROWS = 500_000


@dataclass(frozen=True)
class Conditions:
    by_key: Mapping[str, Condition]
    types: Mapping[str, pa.DataType]
    """By lower-case name, the type to give a column in a file that has no value of it."""

    @property
    def columns(self) -> set[str]:
        return {name.lower() for condition in self.by_key.values() for name in condition.columns}

    def matches(self, key: str, ids: RowIds, table: pa.Table) -> BitMap:
        """The ids of the rows that meet one condition. NULL counts as true only for `protect.rows`."""
        condition = self.by_key[key]
        named = {name.lower() for name in condition.columns}
        require_distinct_fields([field for field in table.schema if field.name.lower() in named])
        present = {name.lower(): table.column(i) for i, name in enumerate(table.column_names)}
        view = table.select([])
        for name in named:
            column = present.get(name)
            if column is None or column.type == pa.null():
                column = pa.nulls(len(table), self.types.get(name, pa.null()))
            view = view.append_column(name, column)
        try:
            answer = condition.evaluate(view)
        except ConditionTypeError as error:
            raise ConditionTypeError(error.cause, key) from None
        except FileError as error:
            raise FileError(f"{key}: {error}") from None
        if answer.null_count:
            answer = pc.fill_null(answer, key == PROTECT)
        return rowset.from_ids(ids.compress(answer.to_numpy()))


def scan_file(context: TaskContext, conditions: Conditions, file: SourceFile) -> dict[str, BitMap]:
    """By key, the rows of a hot file that meet each condition."""
    blanks = {name: rows & file.lineage.ids for name, rows in file.lineage.taken_cells.items()}
    return scan_batches(conditions, read_rows(context, file, conditions.columns), file.layout, blanks)


def scan_batches(
    conditions: Conditions,
    batches: Iterable[Batch],
    layout: Layout | None,
    blanks: Mapping[str, BitMap],
) -> dict[str, BitMap]:
    """By key, the rows that meet each condition. `blanks` has the agent's NULLs by lower-case column."""
    needed, columns = conditions.columns, layout.columns if layout else ()
    doubts = {
        column.name.lower(): FileError(f"the column `{column.name}` can't be judged: {column.doubt.message}")
        for column in columns
        if column.doubt and column.name.lower() in needed
    }
    # A column of mixed values is judged on its text, unless text would give another answer than was meant.
    ordered = {name for condition in conditions.by_key.values() for name in condition.ordered}
    ambiguous = {column.name.lower() for column in columns if column.doubt and column.doubt.csv_key}
    for name, doubt in doubts.items():
        if name in ordered or name in ambiguous:
            raise doubt
    found = {key: BitMap() for key in conditions.by_key}

    def evaluate(batch: Batch) -> list[BitMap]:
        try:
            return [conditions.matches(key, *batch) for key in found]
        except FileError as error:
            raise next(iter(doubts.values()), error) from None

    for matches in ordered_map(evaluate, rebatch(batches, _BATCH_ROWS)):
        for rows, more in zip(found.values(), matches, strict=True):
            rows |= more
    for key, condition in conditions.by_key.items():
        # The agent's own blanks are not data. Where one could have decided the answer, the row stays.
        unknown = BitMap().union(*(blanks.get(name, BitMap()) for name in condition.null_aware))
        found[key] = found[key] | unknown if key == PROTECT else found[key] - unknown
    return found
