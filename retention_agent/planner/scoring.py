"""Carrying a decision to the rows of a file that were not sampled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import Ids, read_rows, rebatched
from retention_agent.catalog.inventory import SourceFile
from retention_agent.errors import FileError
from retention_agent.features.matrix import Mask
from retention_agent.formats import rowset
from retention_agent.formats.unify import conform
from retention_agent.guard.interface import KEPT, RowScorer, Steps
from retention_agent.ledger.reserve_file import model_view
from retention_agent.planner.sample.build import steps_of
from retention_agent.runtime.prefetch import ordered_map

Verdict = tuple[dict[int, BitMap], BitMap]
"""The rows taken by each step, and the rows judged."""

_BATCH_CELLS, _BATCH_ROWS = 2_000_000, 100_000


@dataclass(frozen=True)
class Unsampled:
    number: int
    file: SourceFile
    rows: BitMap
    taken: dict[int, BitMap]
    """By step, what rules and `duplicates` take."""


def verdict_of(ids: Ids, taken_by: Steps, judged: Mask) -> Verdict:
    steps: Iterable[int] = (np.flatnonzero(np.bincount(taken_by - KEPT)[1:])).tolist()
    return {step: rowset.from_ids(ids[taken_by == step]) for step in steps}, rowset.from_ids(ids[judged])


def score_file(context: TaskContext, judge: RowScorer, schema: pa.Schema, task: Unsampled) -> Verdict:
    """`schema` is the sample's, with only the columns that the judge reads."""
    taken: dict[int, BitMap] = {}
    judged = BitMap()
    size = min(_BATCH_ROWS, _BATCH_CELLS // max(len(schema), 1))
    # Batches seed their own draws, so their bounds must not depend on a file's row groups.
    batches = rebatched(_conformed(context, schema, task), size)
    for found, seen in ordered_map(partial(_score_batch, judge, task, context.policy.seed), batches):
        judged |= seen
        for step, chosen in found.items():
            taken.setdefault(step, BitMap()).update(chosen)
    return taken, judged


def _score_batch(judge: RowScorer, task: Unsampled, seed: int, batch: tuple[Ids, pa.Table]) -> Verdict:
    ids, values = batch
    seed = (seed + 1_000_003 * task.number + int(ids[0])) % 2**31
    return verdict_of(ids, *judge(values, steps_of(task.taken, ids), seed))


def _conformed(context: TaskContext, schema: pa.Schema, task: Unsampled) -> Iterator[tuple[Ids, pa.Table]]:
    for ids, table in read_rows(context, task.file, {name.lower() for name in schema.names}, task.rows):
        try:
            values = conform(model_view(table), schema)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise FileError("a column's type differs from that in the sampled files") from None
        yield ids, values
