"""A worker's task: applies the fitted selectors to the rows of one file that were not sampled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import RowIds, read_rows, rebatch
from retention_agent.catalog.inventory import SourceFile
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.unify import conform_to_schema
from retention_agent.guard.fitted_pipeline import FittedPipeline
from retention_agent.guard.sample import KEPT, StepIndices
from retention_agent.ledger.reserve_file import model_view
from retention_agent.planner.sample.build import step_indices
from retention_agent.runtime.prefetch import ordered_map

_BATCH_CELLS, _BATCH_ROWS = 2_000_000, 100_000


@dataclass(frozen=True)
class UnsampledRows:
    number: int
    file: SourceFile
    rows: BitMap
    taken: Mapping[int, BitMap]
    """By step, what rules and `duplicates` take."""


def rows_by_step(ids: RowIds, taken_by: StepIndices) -> dict[int, BitMap]:
    steps = np.flatnonzero(np.bincount(taken_by - KEPT)[1:]).tolist()
    return {step: rowset.from_ids(ids[taken_by == step]) for step in steps}


def score_file(
    context: TaskContext, fitted: FittedPipeline, schema: pa.Schema, task: UnsampledRows
) -> dict[int, BitMap]:
    """The rows that each step takes. `schema` is the sample's, with only the columns that the steps read."""

    def score(batch: tuple[RowIds, pa.Table]) -> dict[int, BitMap]:
        ids, values = batch
        seed = (context.policy.seed + 1_000_003 * task.number + int(ids[0])) % 2**31
        return rows_by_step(ids, fitted.apply(values, step_indices(task.taken, ids), seed))

    taken: dict[int, BitMap] = {}
    # Batches seed their own draws, so their bounds must not depend on a file's row groups.
    batches = rebatch(_read(context, schema, task), min(_BATCH_ROWS, _BATCH_CELLS // max(len(schema), 1)))
    for found in ordered_map(score, batches):
        for step, rows in found.items():
            taken.setdefault(step, BitMap()).update(rows)
    return taken


def _read(context: TaskContext, schema: pa.Schema, task: UnsampledRows) -> Iterator[tuple[RowIds, pa.Table]]:
    for ids, table in read_rows(context, task.file, {name.lower() for name in schema.names}, task.rows):
        try:
            values = conform_to_schema(model_view(table), schema)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise FileError("a column's type differs from that in the sampled files") from None
        yield ids, values
