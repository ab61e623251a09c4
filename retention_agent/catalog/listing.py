"""Lists a source, and flags the files that a policy selects and those that must be left alone."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.catalog.paths import AGENT_PATH, HIDDEN_PATH
from retention_agent.datasets.base import Dataset
from retention_agent.datasets.tables import LOG_FILES
from retention_agent.formats.registry import SUFFIXES
from retention_agent.ledger.places import canonical
from retention_agent.policy.globs import is_included
from retention_agent.policy.model import Policy
from retention_agent.stores.problems import FileProblem


def list_source(source: Dataset, policy: Policy, own: tuple[Path, ...] = ()) -> pa.Table:
    """The listing, with `selected` and `tabular`. `own` are the agent's paths, which are never selected."""
    source.check()
    listing = source.list()
    keys = listing["key"]
    hidden = pc.match_substring_regex(keys, HIDDEN_PATH)
    selected = pc.and_not(pc.invert(hidden), _in_an_archive(source, keys))
    for path in own:
        relative = os.path.relpath(path, policy.source.path)
        if not policy.source.is_s3 and not relative.startswith(".."):
            is_own = pc.or_(pc.equal(keys, relative), pc.starts_with(keys, f"{relative}/"))
            selected = pc.and_not(selected, is_own)
    if policy.source.include or policy.source.exclude:
        wanted = [is_included(policy.source.include, policy.source.exclude, key) for key in keys.to_pylist()]
        selected = pc.and_(selected, pa.array(np.array(wanted, bool)))
    suffixes = "|".join(map(re.escape, SUFFIXES))
    tabular = pc.match_substring_regex(keys, f"({suffixes})$", ignore_case=True)
    problem = _problems(source, policy, listing)
    listing = listing.set_column(listing.schema.get_field_index("problem"), "problem", problem)
    return listing.append_column("selected", selected).append_column("tabular", tabular)


def _in_an_archive(source: Dataset, keys: pa.ChunkedArray) -> pa.ChunkedArray | bool:
    """Which keys are files of some policy's tier, ledger or state folder. The source may lie inside one."""
    root = os.fsencode(canonical(source.url)).decode(errors="replace") + "/"
    if re.search(AGENT_PATH, root):
        return True
    # The pattern spans at most two folders above a key.
    above = "/".join(root.split("/")[-3:])
    paths = (pc.binary_join_element_wise(f"/{above}", chunk, "") for chunk in keys.chunks)
    return pa.chunked_array([pc.match_substring_regex(chunk, AGENT_PATH) for chunk in paths], pa.bool_())


def _problems(source: Dataset, policy: Policy, listing: pa.Table) -> pa.ChunkedArray:
    """The listing's `problem` column, with tables that have a log and Parquet summaries added."""
    keys, problem = listing["key"], listing["problem"].cast(pa.string())
    if table := source.enclosing_table():
        return pc.fill_null(problem, table.name)
    summaries = {"_metadata": FileProblem.METADATA_SUMMARY}
    if policy.forgotten_columns == "drop":
        summaries["_common_metadata"] = FileProblem.COMMON_METADATA_SUMMARY
    markers = {
        f"{re.escape(log)}/(?:{names})": table for table, (log, names) in LOG_FILES.items()
    } | summaries
    any_marker = f"(^|/)({'|'.join(markers)})$"
    found = keys.filter(pc.match_substring_regex(keys, any_marker)).to_pylist()
    for pattern, reason in markers.items():
        marker = re.compile(f"((?:.*?/)??)(?:{pattern})", re.DOTALL)
        for root in {match[1] for key in found if (match := marker.fullmatch(key))}:
            inside = pc.and_(pc.starts_with(keys, root), pc.is_null(problem))
            if pattern in summaries:
                parquet = pc.match_substring_regex(keys, r"\.(parquet|parq|pq)$", ignore_case=True)
                inside = pc.and_(inside, parquet)
            problem = pc.if_else(inside, reason.name, problem)
    return problem
