"""Takes duplicate rows across files, and keeps each original for as long as any of its copies would live."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.errors import FileError
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.draft import Draft, updated
from retention_agent.planner.eligibility import skip_foreign_files, type_defining_rows
from retention_agent.planner.validation import protection
from retention_agent.policy.globs import is_protected
from retention_agent.policy.model import Policy, Step
from retention_agent.rules.duplicates import DuplicateInput, DuplicateRows, find_duplicates
from retention_agent.rules.evaluation import PROTECT, Conditions, scan_file
from retention_agent.rules.steps import Files, Where
from retention_agent.runtime.pool import Pool


def take_duplicates(context: TaskContext, pool: Pool, state: LedgerState, drafts: list[Draft]) -> list[Draft]:
    """Runs each `duplicates` step. Of a row's copies, the one in the file that lives longest stays."""
    policy = context.policy
    for position, step in enumerate(policy.forget):
        if not step.removes_duplicate_rows or not any(draft.eligible for draft in drafts):
            continue
        # A file that may still be being written is no safe place for the one copy that stays.
        old_enough = (d for d in drafts if d.age >= policy.source.min_age.total_seconds())
        readable = {d.path: d for d in old_enough if d.file.rows and d.whole is None and not d.foreign}
        files = [DuplicateInput(d.file, d.staying, _seconds_left(policy, d)) for d in readable.values()]
        found = find_duplicates(context, pool, files, _compared_columns(policy, step))
        changed = [
            readable[path].skipped_for_error(rows)
            if isinstance(rows, FileError)
            else _take(context, state, readable[path], position, rows, readable)
            for path, rows in found.items()
        ]
        drafts = updated(drafts, changed)
    return drafts


def needed_originals(drafts: list[Draft]) -> Iterator[tuple[Draft, Skip]]:
    """The files that are to be taken whole but hold originals for a file that stays, with that reason."""
    # A file with no rows left counts too, since it passes the reliance on to its own originals.
    leaving = {draft.path: draft for draft in drafts if draft.whole is not None and draft.file.survey}
    by_id: dict[str, list[Draft]] = defaultdict(list)
    for draft in leaving.values():
        for lineage in (draft.file.lineage.id, *draft.file.lineage.formerly):
            by_id[lineage].append(draft)
    staying = [draft for draft in drafts if draft.whole is None] if leaving else []
    while staying:
        dependant = staying.pop()
        reason = (
            f"has the only copies of rows that `duplicates` took from {dependant.path}, "
            "so it stays as long as that file"
        )
        for take in dependant.file.lineage.takes:
            originals = [draft for lineage in take.relies_on for draft in by_id.get(lineage, ())]
            if take.kind == "rows" and not take.relies_on and take.has_duplicates:
                # Format 1 did not record them, so any table that was there then may be one.
                originals = [
                    d for d in leaving.values() if d.file.lineage.mtime_ns <= take.time.timestamp() * 1e9
                ]
            for draft in originals:
                if leaving.pop(draft.path, None):
                    yield draft, Skip(draft.path, reason)
                    staying.append(draft)


def _take(
    context: TaskContext,
    state: LedgerState,
    draft: Draft,
    step: int,
    found: DuplicateRows,
    by_path: Mapping[str, Draft],
) -> Draft:
    spared = draft.reserve if context.policy.action == "delete" else BitMap()
    draft = _make_eligible_again(
        context, state, draft, (found.with_longer_lived_copy & draft.file.lineage.judged) - spared
    )
    rows = (found.rows & draft.eligible) - spared
    originals = {
        by_path[path].file.lineage.id: by_path[path].file.entry for path in found.original_paths if rows
    }
    return replace(draft, taken={**draft.taken, step: rows}, originals={**draft.originals, **originals})


def _make_eligible_again(context: TaskContext, state: LedgerState, draft: Draft, rows: BitMap) -> Draft:
    """Lets the step take rows that were judged earlier, but now have a copy that will outlive them."""
    info, protected = draft.file.survey, draft.protected
    if not (rows and draft.changeable and info) or info.unwritable:
        return draft
    if condition := protection(context.policy):
        try:
            protected = scan_file(context, Conditions({PROTECT: condition}, {}), draft.file)[PROTECT]
        except FileError:
            return draft
    eligible = draft.eligible | (rows - protected - draft.evaluation - type_defining_rows(draft.file))
    return skip_foreign_files(context, state, [replace(draft, protected=protected, eligible=eligible)])[0]


def _seconds_left(policy: Policy, draft: Draft) -> float:
    """The time until a `files` rule takes the file, which is infinite if none will."""
    path, size = draft.path, draft.file.entry.size
    if draft.protected or is_protected(policy, path):
        return math.inf
    rules = (step for step in policy.forget if isinstance(step, Files) and step.matches(path, size, math.inf))
    limits = (rule.older_than.total_seconds() if rule.older_than else 0.0 for rule in rules)
    return min(limits, default=math.inf) - draft.age


def _compared_columns(policy: Policy, step: Step) -> tuple[str, ...]:
    """The step's `keys`, with the columns by which rules age rows. Empty means all columns.

    Copies that differ in those would leave at different times, so neither can stand in for the other.
    """
    conditions = (rule.condition for rule in policy.forget if isinstance(rule, Where))
    ageing = (name for condition in conditions if condition.uses_clock for name in condition.columns)
    return (*keys, *ageing) if (keys := step.named_columns()) else ()
