"""What a starter policy needs to know about a dataset."""

import re
import time
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.partitions import to_epoch_seconds
from retention_agent.commands.preview import Preview, sample_rows, total_size
from retention_agent.errors import UsageError
from retention_agent.features.encoder import Encoder
from retention_agent.features.labels import LabelEncoder
from retention_agent.features.sparse import is_prose
from retention_agent.formats.doubt import Doubt
from retention_agent.guard.row_hashes import content_hashes
from retention_agent.guard.sample import Sample
from retention_agent.guard.unread_columns import UnreadColumns
from retention_agent.ledger.reserve_file import UNREAD
from retention_agent.planner.evaluation_data import mark_evaluation_data
from retention_agent.planner.sample.build import build_sample
from retention_agent.policy.globs import glob_matcher
from retention_agent.runtime.pool import Pool

LOG_DAYS = 30
_LOG_PATTERNS = ("*.log", "*.log.*", "*.log-*", "*.out", "syslog*")
_TARGET_NAME = re.compile(r"(?i)(^|[\W_])(target|label|class|y|outcome|species|churn(ed)?|fraud)$")
_SAMPLED_ROWS = 50_000
_MAX_SUGGESTED_CLASSES = 30


@dataclass(frozen=True)
class DatasetProfile:
    young: bool = False
    """Most of the bytes are under the default `min_age`."""
    logs: tuple[str, ...] = ()
    """The log patterns that match some file other than a table."""
    others: int = 0
    """The number of files that are neither tables nor logs."""
    old_share: float = 0.0
    """The share of bytes that an age rule takes now: on `logs`, or on all files if all are `others`."""
    duplicate_share: float = 0.0
    """The estimated share of the bytes in duplicate rows."""
    columns: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    """For each target, what kind of value it is, in words."""
    candidates: tuple[str, ...] = ()
    """Columns that could be the target, likeliest first."""
    row_keys: tuple[str, ...] = ()
    """Columns with a different value in every row, and no words."""
    unread: UnreadColumns | None = None
    evaluation: tuple[str, ...] = ()
    """The opened files that hold test or validation rows."""
    time: str | None = None
    """A partition or column to age files by."""
    doubts: tuple[tuple[str, Doubt], ...] = ()


def profile_dataset(context: TaskContext, pool: Pool, preview: Preview) -> DatasetProfile:
    listing, source = preview.listing, context.policy.source
    sizes, ages = listing["size"].to_numpy(), time.time() - listing["mtime_ns"].to_numpy() / 1e9
    tabular, keys = listing["tabular"].to_numpy(), listing["key"].to_pylist()
    non_tables = [key for key, table in zip(keys, tabular, strict=True) if not table]
    logs = tuple(pattern for pattern in _LOG_PATTERNS if any(map(glob_matcher((pattern,)), non_tables)))
    is_log = np.array(list(map(glob_matcher(logs), keys)), bool)
    under_age_rule = is_log if logs or tabular.any() else ~is_log
    aged = tabular if tabular.any() else ~tabular
    profile = DatasetProfile(
        young=2 * sizes[aged & (ages < source.min_age.total_seconds())].sum() >= sizes[aged].sum(),
        logs=logs,
        others=int((~tabular & ~is_log).sum()),
        old_share=sizes[under_age_rule & (ages > LOG_DAYS * 86_400)].sum() / max(sizes.sum(), 1),
    )
    return (
        _with_column_profile(context, pool, preview, profile)
        if preview.drafts or context.policy.target
        else profile
    )


def _with_column_profile(
    context: TaskContext, pool: Pool, preview: Preview, profile: DatasetProfile
) -> DatasetProfile:
    policy, files = context.policy, [draft.file for draft in preview.drafts]
    sampled = sample_rows(context, pool, preview, _SAMPLED_ROWS)
    sample = build_sample(policy.model_copy(update={"target": ()}), sampled)
    table = sample.table
    spelling = {name.lower(): name for name in table.column_names}
    targets = tuple(spelling[target.column.lower()] for target in policy.target)
    for target in targets:
        if table[target].null_count == len(table):
            raise UsageError(f"target: `{target}` has no values that a model could predict")
    inputs = {feature.name: feature for feature in Encoder.fit(table, targets).features}
    stored = [name for name in table.column_names if name not in sample.partitions]
    columns = {column.name: column for file in files if file.layout for column in file.layout.columns}
    doubts = {name: column.doubt for name, column in columns.items() if column.doubt}
    labels = [n for n in reversed(stored) if n in inputs and n not in doubts and inputs[n].kind != "time"]
    labels = [name for name in labels if _TARGET_NAME.search(name) or _has_few_values(table[name])]
    dated = [
        name for name, value in files[0].partitions.items() if to_epoch_seconds(value.as_py()) is not None
    ]
    dated += [name for name, feature in inputs.items() if feature.kind == "time"]
    duplicate_share = 1 - len(np.unique(content_hashes(table, table.column_names))) / len(table)
    return replace(
        profile,
        duplicate_share=duplicate_share * total_size(preview.tables) / total_size(preview.listing),
        columns=tuple(stored),
        targets=targets,
        tasks=tuple(_describe_task(table[target]) for target in targets),
        candidates=tuple(sorted(labels, key=lambda name: not _TARGET_NAME.search(name))),
        row_keys=tuple(n for n in stored if n not in {*inputs, *doubts, *targets} and _is_row_key(table[n])),
        unread=_unread_columns(sample),
        evaluation=tuple(d.path for d in mark_evaluation_data(context, pool, preview.drafts) if d.evaluation),
        time=next(iter(dated), None),
        doubts=tuple(doubts.items()),
    )


def _is_row_key(column: pa.ChunkedArray) -> bool:
    if column.null_count or pa.types.is_list(column.type) or is_prose(column):
        return False
    return bool(pc.count_distinct(column).as_py() == len(column))


def _unread_columns(sample: Sample) -> UnreadColumns | None:
    names = tuple(field.name for field in sample.table.schema if field.type == UNREAD)
    size = sum(sample.column_bytes.get(name.lower(), 0) for name in names)
    return UnreadColumns(names, size / max(sum(sample.column_bytes.values()), 1)) if names else None


def _has_few_values(column: pa.ChunkedArray) -> bool:
    if column.null_count == len(column) or pa.types.is_floating(column.type):
        return False
    return bool(2 <= pc.count_distinct(column).as_py() <= min(_MAX_SUGGESTED_CLASSES, len(column) / 2))


def _describe_task(column: pa.ChunkedArray) -> str:
    labels = LabelEncoder.fit(column)
    return f"one of {len(labels.names)} values" if labels.task == "classification" else "a number"
