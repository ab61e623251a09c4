"""Whether a file may be changed in this run, and if not, why."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.partitions import as_time
from retention_agent.errors import FileError
from retention_agent.formats.unify import require_distinct
from retention_agent.ledger.results import MAX_SKIPS_LISTED, Skip
from retention_agent.policy.globs import protects
from retention_agent.policy.model import Policy
from retention_agent.rules.steps import Columns, Files
from retention_agent.stores.problems import HIDING_FILES, LINKS

NOT_TABULAR = "not tabular; a `files` rule can take it whole"


def age_seconds(policy: Policy, file: SourceFile, now: datetime) -> float | None:
    """None for a table that has no value of `source.time`."""
    newest: float | None = file.lineage.mtime_ns / 1e9
    if time := policy.source.time:
        partition = next((v for name, v in file.partitions.items() if name.lower() == time.lower()), None)
        if file.record and file.record.newest is not None:
            newest = file.record.newest
        elif partition is not None:
            newest = as_time(partition.as_py())
        elif file.tabular and (file.rows or not file.survey):
            newest = None
    return None if newest is None else max(now.timestamp() - newest, 0.0)


def whole_file_step(policy: Policy, file: SourceFile, age: float) -> int | None:
    rules = ((i, step) for i, step in enumerate(policy.forget) if isinstance(step, Files))
    return next((i for i, rule in rules if rule.matches(file.path, file.entry.size, age)), None)


def worth_a_look(policy: Policy, now: datetime, plain: pa.Table) -> pa.Array:
    """Of files that are no tables: those that a `files` rule may take, and as many more as a result names."""
    keys, wanted = plain["key"], np.zeros(len(plain), bool)
    sizes, ages = plain["size"].to_numpy(), now.timestamp() - plain["mtime_ns"].to_numpy() / 1e9
    if policy.source.time:
        # A partition may make such a file older than it looks.
        ages[pc.match_substring(keys, "=").to_numpy()] = np.inf
    for rule in (step for step in policy.forget if isinstance(step, Files)):
        fitting = np.flatnonzero(rule.fits(sizes, ages) & ~wanted)
        wanted[fitting] = list(map(rule.covers, keys.take(fitting).to_pylist()))
    if len(plain):
        wanted[pc.bottom_k_unstable(keys, MAX_SKIPS_LISTED).to_numpy()] = True
    return pa.array(wanted)


def _ambiguity(policy: Policy, file: SourceFile) -> str | None:
    """These names are used without reading rows. All others are checked as the rows are read."""
    taken = (name for step in policy.forget if isinstance(step, Columns) for name in step.names)
    used = {name.lower() for name in (*taken, policy.source.time) if name}
    if not used:
        return None
    columns = file.layout.names if file.layout else ()
    try:
        # Apart, since a column in the file may share its name with a partition, which it beats.
        require_distinct(name for name in columns if name.lower() in used)
        require_distinct(name for name in file.partitions if name.lower() in used)
    except FileError as error:
        return str(error)
    return None


def reason_to_skip(policy: Policy, file: SourceFile, now: datetime) -> Skip | None:
    rules = [step for step in policy.forget if isinstance(step, Files)]
    covered = any(rule.covers(file.path) for rule in rules)
    reads_tables = len(rules) < len(policy.forget)
    hold, age = file.lineage.hold_until, age_seconds(policy, file, now)
    error = file.record.error if file.record else None
    if protects(policy, file.path):
        return Skip(file.path, "protected by `protect.files`")
    if hold and hold > now:
        until = "for good" if hold.year == datetime.max.year else f"until {hold:%Y-%m-%d %H:%M} UTC"
        return Skip(file.path, f"on hold {until} after a restore; `restore --hold 0s` lifts it")
    if file.problem in HIDING_FILES:
        return Skip(file.path, str(file.problem), failed=True)
    if not file.tabular and not covered:
        return Skip(file.path, NOT_TABULAR if reads_tables else "matches no `files` rule")
    if ambiguity := _ambiguity(policy, file):
        return Skip(file.path, ambiguity, failed=True)
    if age is not None and age < policy.source.min_age.total_seconds():
        return Skip(file.path, "younger than `source.min_age`")
    if file.problem:
        # A link has no bytes of its own to reclaim, so leaving it is no failure.
        failed = (reads_tables or covered) and file.problem not in LINKS
        return Skip(file.path, str(file.problem), failed=failed)
    if age is None:
        return Skip(file.path, error or "has no date or time in `source.time`", failed=bool(error))
    whole = whole_file_step(policy, file, age) is not None
    if error and ((whole and policy.protect.rows) or (not whole and reads_tables)):
        return Skip(file.path, error, failed=file.entry.size > 0)
    if not whole and not (file.tabular and reads_tables):
        return Skip(file.path, "matches no `files` rule")
    return None
