"""Reads some files of a source that has no policy yet, for `init` and `compare`. It leaves nothing behind."""

import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.file_record import KnownContents, inspect_file
from retention_agent.catalog.indexing import listing_entries, listing_problems
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.listing import list_source
from retention_agent.catalog.partitions import partitions_of
from retention_agent.errors import FileError, UsageError
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.results import Skip
from retention_agent.planner.draft import Draft
from retention_agent.planner.sample.read import SampledRows, read_sample
from retention_agent.planner.validation import load_policy, unknown_columns
from retention_agent.policy.mistakes import PolicyError
from retention_agent.policy.model import Policy
from retention_agent.runtime.pool import Pool
from retention_agent.runtime.progress import Progress
from retention_agent.workspace import Workspace

SourceKeys = Mapping[str, object]
"""The `source` section of a policy."""
_MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class Preview:
    listing: pa.Table
    """Every file that a policy would look at."""
    drafts: list[Draft]
    """The tables that were opened and have rows. None counts as too young."""
    skips: list[Skip]

    @property
    def tables(self) -> pa.Table:
        return self.listing.filter(self.listing["tabular"])

    @property
    def readable(self) -> pa.Table:
        skipped = pa.array([skip.path for skip in self.skips], pa.string())
        return self.tables.filter(pc.invert(pc.is_in(self.tables["key"], skipped)))


def total_size(listing: pa.Table) -> int:
    return int(pc.sum(listing["size"]).as_py() or 0)


def _usage_error(error: PolicyError) -> UsageError:
    """The mistakes without their file and lines, since the user wrote no policy."""
    keys = ((m.key.split(".", 2)[-1] if m.key.startswith("forget") else m.key, m) for m in error.mistakes)
    return UsageError("\n".join(f"{key}: {m.cause}" if key[:1].isalpha() else m.cause for key, m in keys))


def temporary_policy(folder: Path, source: SourceKeys, **keys: object) -> Policy:
    """Write a policy with these keys into `folder`, and load it. Keys of `source` may be None."""
    path = str(source["path"])
    path = path if "://" in path else os.path.abspath(os.path.expanduser(path))
    source = {key: value for key, value in source.items() if value} | {"path": path}
    # It is never applied. Its tier only has to lie outside the source, which may hold `folder`.
    values = {"version": 1, "name": "preview", "source": source, "tiers": [os.devnull]}
    (folder / "policy.yaml").write_text(json.dumps(values | keys, ensure_ascii=False), encoding="utf-8")
    try:
        return load_policy(folder / "policy.yaml")
    except PolicyError as error:
        raise _usage_error(error) from None


@contextmanager
def temporary_workspace(source: SourceKeys, progress: Progress, **keys: object) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix=".retention-agent-") as name:
        policy = temporary_policy(Path(name), source, **keys, forget=["duplicates"])
        with Workspace(policy, name, progress) as workspace:
            yield workspace


def preview_source(context: TaskContext, pool: Pool, max_files: int) -> Preview:
    """List the source, and open a random sample of its tables."""
    listing = list_source(context.source, context.policy)
    listing = listing.filter(listing["selected"]).sort_by("key")
    if not len(listing):
        raise UsageError(f"there are no files in {context.policy.source.path}")
    tables = listing.filter(listing["tabular"])
    blocked = tables.filter(pc.is_valid(tables["problem"]))
    skips = list(map(Skip, blocked["key"].to_pylist(), map(str, listing_problems(blocked))))
    tables = tables.filter(pc.and_(pc.is_null(tables["problem"]), pc.greater(tables["size"], 0)))
    order = np.random.default_rng(0).permutation(len(tables))[:max_files]
    within_size = np.searchsorted(tables["size"].to_numpy()[order].cumsum(), _MAX_BYTES) + 1
    tasks = [(entry, KnownContents()) for entry in listing_entries(tables.take(np.sort(order[:within_size])))]
    partitions, drafts = partitions_of(tables["key"].to_pylist()), []
    for (entry, _), record in pool.map("Reading files", partial(inspect_file, context, 0, ""), tasks):
        if isinstance(record, FileError) or record.survey is None:
            skips.append(Skip(entry.key, str(getattr(record, "error", record)), failed=True))
        elif record.survey.rows:
            lineage = Lineage(entry.key, entry.key, record.content, entry.mtime_ns, record.survey.rows)
            file = SourceFile(entry, lineage, record=record)
            file = replace(file, partitions=partitions[entry.key.rpartition("/")[0]])
            drafts.append(Draft(file, changeable=True, age=math.inf, eligible=lineage.ids))
    return Preview(listing, drafts, skips)


def sample_rows(context: TaskContext, pool: Pool, preview: Preview, max_rows: int) -> SampledRows:
    """A uniform sample of the opened files, treated as the whole source. Checks the policy's columns."""
    if not preview.drafts:
        causes = "".join(f"; {skip.path}: {skip.reason}" for skip in preview.skips[:3])
        raise UsageError(f"{context.policy.source.path} has no rows of Parquet, CSV or JSON Lines{causes}")
    sampled = read_sample(context, pool, preview.drafts, {}, max_rows)
    skips = [skip for draft in sampled.drafts for skip in draft.skips]
    preview.skips.extend(skips)
    if not sampled.segments:
        raise UsageError("; ".join(f"{skip.path}: {skip.reason}" for skip in skips[:3]) or "too few rows")
    names = dict.fromkeys(name for table in sampled.tables for name in table.column_names)
    if mistakes := unknown_columns(context.policy, names):
        raise _usage_error(PolicyError(mistakes))
    return replace(sampled, share=1.0)
