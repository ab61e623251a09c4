"""Drawing the sample that selectors and the guard work on, in bounded memory."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.reading import Ids, read_rows
from retention_agent.catalog.workspace import Job, Workspace
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.unify import conform, unified_schema
from retention_agent.ledger.reserve import COPIED, LINEAGE, model_view
from retention_agent.ledger.results import Skip
from retention_agent.planner.draft import Draft
from retention_agent.planner.orders import ordered_columns
from retention_agent.planner.sample import KEPT, Sample, Steps
from retention_agent.planner.validation import named_columns
from retention_agent.policy.model import Policy

_MOST_ROWS = 1_000_000
_BYTES_PER_CELL = 60
_WINDOW = 1 << 20


@dataclass(frozen=True)
class Stretch:
    """Consecutive rows of the sample that come from one file."""

    draft: Draft
    ids: Ids
    values: pa.Table
    reserve: bool = False


def sample_share(policy: Policy, files: list[SourceFile]) -> float:
    rows = sum(file.rows for file in files)
    width = max(len(file.layout.columns) + len(file.partitions) for file in files if file.layout)
    # Text costs more than numbers. Its size on storage, within the limit on one value, tells how much.
    row_bytes = min(sum(file.entry.size for file in files) / rows, 256 * width)
    affordable = policy.limits.memory / (_BYTES_PER_CELL * max(width, 8) + 6 * row_bytes)
    return min(1.0, min(_MOST_ROWS, affordable) / rows)


def _gather(job: Job, task: tuple[SourceFile, BitMap]) -> list[tuple[Ids, pa.Table]]:
    file, wanted = task
    only = None if len(wanted) == file.rows else wanted
    return [(ids, model_view(table)) for ids, table in read_rows(job, file, only=only)]


def _draw(rows: BitMap, share: float, random: np.random.Generator) -> BitMap:
    if share == 1:
        return rows
    windows = (rowset.window(rows, start, _WINDOW) for start in range(0, len(rows), _WINDOW))
    return BitMap().union(*(rowset.from_ids(ids[random.random(len(ids)) < share]) for ids in windows))


def gather(
    workspace: Workspace, drafts: list[Draft], reserve: dict[str, pa.Table], share: float
) -> tuple[list[Stretch], list[Skip]]:
    """The hot sample in file order, then the stored reserve."""
    random = np.random.default_rng(workspace.policy.seed)
    copies = {key: table.filter(table[COPIED]) for key, table in reserve.items()}
    tasks = []
    for draft in drafts:
        hot, copy = draft.file.lineage.ids, copies.get(draft.file.lineage.id)
        copied = rowset.from_ids(copy[ROW_ID].to_numpy()) if copy else BitMap()
        tasks.append(
            (draft.file, _draw(hot - draft.reserve, share, random) | ((hot & draft.reserve) - copied))
        )
    drawn, reserved, skips = [], [], []
    answers = workspace.pool.map("Sampling", partial(_gather, workspace.job), tasks)
    for draft, (_, batches) in zip(drafts, answers, strict=True):
        if isinstance(batches, FileError):
            skips += [Skip(draft.file.path, str(batches), failed=True)] if draft.open else []
            draft.close()
            continue
        draft.sampled = True
        for ids, table in batches:
            if (kept_aside := rowset.member(ids, draft.reserve)).any():
                reserved.append(Stretch(draft, ids[kept_aside], table.filter(kept_aside), reserve=True))
                ids, table = ids[~kept_aside], table.filter(~kept_aside)
            drawn.append(Stretch(draft, ids, table))
        if copy := copies.get(draft.file.lineage.id):
            values = copy.drop_columns([LINEAGE, ROW_ID, COPIED])
            reserved.append(Stretch(draft, copy[ROW_ID].to_numpy(), values, reserve=True))
    return drawn + reserved, skips


def steps_of(taken: dict[int, BitMap], ids: Ids) -> Steps:
    taken_by = np.full(len(ids), KEPT, np.int16)
    for step, rows in taken.items():
        taken_by[rowset.member(ids, rows)] = step
    return taken_by


def as_sample(policy: Policy, stretches: list[Stretch], share: float) -> Sample:
    named = list(named_columns(policy))
    spelling = {name.lower(): name for _, name in reversed(named)}
    schema = unified_schema(stretch.values.schema for stretch in stretches)
    # Columns go by the policy's spelling, and one that no sampled row has is all NULL.
    schema = unified_schema([schema, pa.schema([(name, pa.null()) for name in spelling.values()])])
    schema = pa.schema([field.with_name(spelling.get(field.name.lower(), field.name)) for field in schema])
    drafts = list({id(stretch.draft): stretch.draft for stretch in stretches}.values())
    numbers = {id(draft): number for number, draft in enumerate(drafts)}

    def among(names: set[str]) -> frozenset[str]:
        return frozenset(name for name in schema.names if name.lower() in {other.lower() for other in names})

    def flags(stretch: Stretch) -> tuple[np.ndarray, ...]:
        draft, ids = stretch.draft, stretch.ids
        taken = draft.taken if draft.whole is None else {draft.whole: draft.file.lineage.ids}
        return (
            np.full(len(ids), numbers[id(draft)], np.int32),
            rowset.member(ids, draft.file.lineage.ids),
            rowset.member(ids, draft.eligible),
            ids < draft.file.lineage.seen,
            np.full(len(ids), stretch.reserve),
            steps_of(taken, ids),
        )

    file, hot, eligible, seen, reserve, taken_by = map(
        np.concatenate, zip(*map(flags, stretches), strict=True)
    )
    layouts = {draft.file.layout for draft in drafts if draft.file.layout}
    required = {column.name for layout in layouts for column in layout.columns if not column.blankable}
    fixed = {name for key, name in named if not key.startswith("ignore")}
    return Sample(
        table=pa.concat_tables(conform(stretch.values, schema) for stretch in stretches),
        share=share,
        file=file,
        hot=hot,
        eligible=eligible,
        seen=seen,
        reserve=reserve,
        taken_by=taken_by,
        partitions=among({name for draft in drafts for name in draft.file.partitions}),
        fixed=among(fixed | (required if policy.forgotten_columns == "blank" else set())),
        blanked=among({name for draft in drafts for name in draft.file.lineage.blanks}),
        ordered_columns=among(set(ordered_columns(policy))),
    )
