"""Builds the guard's `Sample` from sampled rows: one table, with each row's flags."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.hot_rows import RowIds
from retention_agent.formats import rowset
from retention_agent.formats.unify import conform_to_schema, unified_schema
from retention_agent.guard.sample import KEPT, Sample, StepIndices
from retention_agent.planner.apply_rules import rule_columns
from retention_agent.planner.sample.read import SampledRows, Segment
from retention_agent.planner.validation import named_columns
from retention_agent.policy.model import Policy


def step_indices(taken: Mapping[int, BitMap], ids: RowIds) -> StepIndices:
    taken_by = np.full(len(ids), KEPT, np.int16)
    for step, rows in taken.items():
        taken_by[rowset.isin(ids, rows)] = step
    return taken_by


def build_sample(policy: Policy, rows: SampledRows) -> Sample:
    named, segments = list(named_columns(policy)), rows.segments
    spelling = {name.lower(): name for _, name in reversed(named)}
    schemas = dict.fromkeys(table.schema for table in rows.tables)
    schema = unified_schema(schemas)
    # Columns go by the policy's spelling, and one that no sampled row has is all NULL.
    schema = unified_schema([schema, pa.schema([(name, pa.null()) for name in spelling.values()])])
    schema = pa.schema([field.with_name(spelling.get(field.name.lower(), field.name)) for field in schema])
    numbers = {number: rank for rank, number in enumerate(dict.fromkeys(s.number for s in segments))}
    drafts = [rows.drafts[number] for number in numbers]

    def among(names: set[str]) -> frozenset[str]:
        return frozenset(name for name in schema.names if name.lower() in {other.lower() for other in names})

    def flags(segment: Segment) -> tuple[np.ndarray, ...]:
        draft, ids = rows.drafts[segment.number], segment.ids
        taken = draft.taken if draft.whole is None else {draft.whole: draft.file.lineage.ids}
        return (
            np.full(len(ids), numbers[segment.number], np.int32),
            rowset.isin(ids, draft.file.lineage.ids),
            rowset.isin(ids, draft.eligible),
            ids < draft.file.lineage.seen,
            np.full(len(ids), segment.reserve),
            step_indices(taken, ids),
        )

    file, hot, eligible, seen, reserve, taken_by = map(
        np.concatenate, zip(*map(flags, segments), strict=True)
    )
    layouts = {draft.file.layout for draft in drafts if draft.file.layout}
    required = {column.name for layout in layouts for column in layout.columns if not column.blankable}
    fixed = {name for key, name in named if not key.startswith("ignore")}
    fixed |= {field.name for own in schemas for field in own if pa.types.is_list(field.type)}
    return Sample(
        table=pa.concat_tables(conform_to_schema(table, schema) for table in rows.tables),
        share=rows.share,
        file=file,
        hot=hot,
        eligible=eligible,
        seen=seen,
        reserve=reserve,
        taken_by=taken_by,
        partitions=among({name for draft in drafts for name in draft.file.partitions}),
        fixed=among(fixed | (required if policy.forgotten_columns == "blank" else set())),
        blanked=among({name for draft in drafts for name in draft.file.lineage.taken_cells}),
        rule_columns=among(set(rule_columns(policy))),
        column_bytes=rows.column_bytes,
        capacity=rows.capacity,
    )
