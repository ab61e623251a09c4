"""Decides whether a file may be changed in this run, and if not, says why."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import Inventory, SourceFile
from retention_agent.catalog.partitions import to_epoch_seconds
from retention_agent.errors import FileError
from retention_agent.formats.unify import require_distinct_names
from retention_agent.ledger.identity import adopt_command
from retention_agent.ledger.marks import foreign_marks
from retention_agent.ledger.results import MAX_SKIPS_LISTED, DeferredSkip, Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.draft import Draft, updated
from retention_agent.planner.file_plans import estimate_bytes
from retention_agent.policy.globs import is_protected
from retention_agent.policy.model import Policy
from retention_agent.rules.steps import Columns, Files
from retention_agent.stores.problems import LINK_PROBLEMS, UNLISTED_PROBLEMS

NOT_TABULAR = "not tabular; a `files` rule can take it whole"


def first_drafts(policy: Policy, inventory: Inventory, now: datetime) -> list[Draft]:
    """A draft for each file that the policy selects, which takes nothing yet."""
    files = ((file, reason_to_skip(policy, file, now)) for file in inventory.files if file.selected)
    return [
        Draft(file, skip is None, age_seconds(policy, file, now) or 0.0, (skip,) if skip else ())
        for file, skip in files
    ]


def age_seconds(policy: Policy, file: SourceFile, now: datetime) -> float | None:
    """The file's age by `source.time`, or else by its last write. None for a table without that value."""
    newest: float | None = file.lineage.mtime_ns / 1e9
    if time := policy.source.time:
        partition = next((v for name, v in file.partitions.items() if name.lower() == time.lower()), None)
        if file.record and file.record.newest is not None:
            newest = file.record.newest
        elif partition is not None:
            newest = to_epoch_seconds(partition.as_py())
        elif file.tabular and (file.rows or not file.survey):
            newest = None
    return None if newest is None else max(now.timestamp() - newest, 0.0)


def whole_file_step(policy: Policy, file: SourceFile, age: float) -> int | None:
    rules = ((i, step) for i, step in enumerate(policy.forget) if isinstance(step, Files))
    return next((i for i, rule in rules if rule.matches(file.path, file.entry.size, age)), None)


def relevant_plain_files(policy: Policy, now: datetime, plain: pa.Table) -> pa.Array:
    """Of files that are no tables: those that a `files` rule may take, and as many more as a result names."""
    keys, wanted = plain["key"], np.zeros(len(plain), bool)
    sizes, ages = plain["size"].to_numpy(), now.timestamp() - plain["mtime_ns"].to_numpy() / 1e9
    if policy.source.time:
        # A partition may make such a file older than it looks.
        ages[pc.match_substring(keys, "=").to_numpy()] = np.inf
    for rule in (step for step in policy.forget if isinstance(step, Files)):
        fitting = np.flatnonzero(rule.matches_size_and_age(sizes, ages) & ~wanted)
        wanted[fitting] = list(map(rule.matches_path, keys.take(fitting).to_pylist()))
    if len(plain):
        wanted[pc.bottom_k_unstable(keys, MAX_SKIPS_LISTED).to_numpy()] = True
    return pa.array(wanted)


def _ambiguity(policy: Policy, file: SourceFile) -> str | None:
    """The error for columns that differ only in case, among those that are used without reading rows."""
    taken = (name for step in policy.forget if isinstance(step, Columns) for name in step.names)
    used = {name.lower() for name in (*taken, policy.source.time) if name}
    if not used:
        return None
    columns = file.layout.names if file.layout else ()
    try:
        # Apart, since a column in the file may share its name with a partition, which it beats.
        require_distinct_names(name for name in columns if name.lower() in used)
        require_distinct_names(name for name in file.partitions if name.lower() in used)
    except FileError as error:
        return str(error)
    return None


def reason_to_skip(policy: Policy, file: SourceFile, now: datetime) -> Skip | None:
    """Why the file is ineligible, whatever its rows hold. None if steps may change it."""
    rules = [step for step in policy.forget if isinstance(step, Files)]
    covered = any(rule.matches_path(file.path) for rule in rules)
    reads_tables = len(rules) < len(policy.forget)
    hold, age = file.lineage.hold_until, age_seconds(policy, file, now)
    error = file.record.error if file.record else None
    if is_protected(policy, file.path):
        return Skip(file.path, "protected by `protect.files`")
    if hold and hold > now:
        until = "for good" if hold.year == datetime.max.year else f"until {hold:%Y-%m-%d %H:%M} UTC"
        return Skip(file.path, f"on hold {until} after a restore; `restore --hold 0s` lifts it")
    if file.problem in UNLISTED_PROBLEMS:
        return Skip(file.path, str(file.problem), failed=True)
    if not file.tabular and not covered:
        return Skip(file.path, NOT_TABULAR if reads_tables else "matches no `files` rule")
    if ambiguity := _ambiguity(policy, file):
        return Skip(file.path, ambiguity, failed=True)
    if age is not None and age < policy.source.min_age.total_seconds():
        return Skip(file.path, "younger than `source.min_age`")
    if file.problem:
        # A link has no bytes of its own to reclaim, so leaving it is no failure.
        failed = (reads_tables or covered) and file.problem not in LINK_PROBLEMS
        return Skip(file.path, str(file.problem), failed=failed)
    if age is None:
        return Skip(file.path, error or "has no date or time in `source.time`", failed=bool(error))
    whole = whole_file_step(policy, file, age) is not None
    if error and ((whole and policy.protect.rows) or (not whole and reads_tables)):
        return Skip(file.path, error, failed=file.entry.size > 0)
    if not whole and not (file.tabular and reads_tables):
        return Skip(file.path, "matches no `files` rule")
    return None


def skip_foreign_files(context: TaskContext, state: LedgerState, drafts: list[Draft]) -> list[Draft]:
    """Skips the files that would be changed, and that only another policy's ledger has thinned."""
    changing = {d.path: d for d in drafts if (d.takes or d.eligible) and not d.file.lineage.takes}
    skipped = []
    for path, mark in foreign_marks(context.source, context.policy, state, list(changing)).items():
        reason = (
            f"thinned by the policy `{mark.policy}`, whose ledger is in {mark.ledger}; leave it out with "
            "`source.exclude`, or restore it with that policy. If that archive is gone for good, run "
            f"{adopt_command(context.policy, mark.policy)}"
        )
        skipped.append(replace(changing[path].skipped_for_error(reason), foreign=True))
    return updated(drafts, skipped)


def defer_over_byte_limit(policy: Policy, drafts: list[Draft]) -> list[Draft]:
    """Skips the newest files until the rest fit `limits.max_bytes`. The oldest always goes ahead."""
    room, deferred, started = policy.limits.max_bytes, [], False
    if room is None:
        return drafts
    for draft in sorted(drafts, key=lambda draft: -draft.age):
        # Selectors have not run yet, so a file that they will judge counts in full.
        cost = draft.file.entry.size if draft.eligible else estimate_bytes(policy, draft)
        if cost or draft.takes:
            room -= cost
            if room < 0 and started:
                deferred.append(
                    draft.left_unchanged(
                        DeferredSkip(draft.path, "left for a later run by `limits.max_bytes`")
                    )
                )
            started = True
    return updated(drafts, deferred)


def type_defining_rows(file: SourceFile) -> BitMap:
    """The rows without which a reader would infer other column types. No selector takes them."""
    return BitMap(file.lineage.ids[position] for position in (file.survey.witnesses if file.survey else ()))
