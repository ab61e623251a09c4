"""Workers' tasks on a file's rows outside the sample: scoring them, or summing a function of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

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
from retention_agent.guard.sample import KEPT, BatchFunction, StepIndices
from retention_agent.ledger.reserve_file import model_view
from retention_agent.planner.sample.build import step_indices
from retention_agent.runtime.prefetch import ordered_map

_BATCH_CELLS, _BATCH_ROWS, _BATCH_BYTES = 2_000_000, 100_000, 16_000_000


@dataclass(frozen=True)
class UnsampledRows:
    number: int
    file: SourceFile
    rows: BitMap
    taken: Mapping[int, BitMap]
    """By step, what rules and `duplicates` take."""
    row_bytes: float
    """The mean size of a sampled row."""


def rows_by_step(ids: RowIds, taken_by: StepIndices) -> dict[int, BitMap]:
    steps = np.flatnonzero(np.bincount(taken_by - KEPT)[1:]).tolist()
    return {step: rowset.from_ids(ids[taken_by == step]) for step in steps}


def score_file(
    context: TaskContext, fitted: FittedPipeline, schema: pa.Schema, task: UnsampledRows
) -> dict[int, BitMap] | None:
    """The rows that each step takes, or None for a file that is left alone because it has no label."""

    def score(batch: tuple[RowIds, pa.Table, int]) -> tuple[dict[int, BitMap], bool]:
        ids, values, seed = batch
        taken_by = fitted.apply(values, step_indices(task.taken, ids), seed)
        return rows_by_step(ids, taken_by), not fitted.spares_unlabelled_files or fitted.has_label(values)

    taken, labelled = defaultdict[int, BitMap](BitMap), False
    for found, has_label in ordered_map(score, _batches(context, schema, task)):
        labelled |= has_label
        for step, rows in found.items():
            taken[step].update(rows)
    return dict(taken) if labelled else None


def sum_file(context: TaskContext, function: BatchFunction, schema: pa.Schema, task: UnsampledRows) -> Any:
    return sum(ordered_map(lambda batch: function(*batch[1:]), _batches(context, schema, task)))


def _batches(
    context: TaskContext, schema: pa.Schema, task: UnsampledRows
) -> Iterator[tuple[RowIds, pa.Table, int]]:
    """The rows in the columns and types of `schema`, with a seed for each batch.

    Batches seed their own draws, so their bounds must not depend on a file's row groups.
    """
    size = int(
        np.clip(_BATCH_BYTES / task.row_bytes, 1000, min(_BATCH_ROWS, _BATCH_CELLS // max(len(schema), 1)))
    )
    for ids, values in rebatch(_read(context, schema, task), size):
        yield ids, values, (context.policy.seed + 1_000_003 * task.number + int(ids[0])) % 2**31


def _read(context: TaskContext, schema: pa.Schema, task: UnsampledRows) -> Iterator[tuple[RowIds, pa.Table]]:
    for ids, table in read_rows(context, task.file, {name.lower() for name in schema.names}, task.rows):
        try:
            values = conform_to_schema(model_view(table), schema)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise FileError("a column's type differs from that in the sampled files") from None
        yield ids, values
