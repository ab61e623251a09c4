"""Applies the `files`, `where` and `columns` rules and `protect`, and marks the rows left for selectors."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.errors import FileError
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.draft import Draft, updated
from retention_agent.planner.duplicates import needed_originals
from retention_agent.planner.eligibility import skip_foreign_files, type_defining_rows, whole_file_step
from retention_agent.planner.validation import conditions, where_keys
from retention_agent.policy.mistakes import PolicyError
from retention_agent.policy.model import Policy
from retention_agent.rules.condition import ConditionTypeError
from retention_agent.rules.evaluation import PROTECT, Conditions, scan_file
from retention_agent.rules.steps import Columns
from retention_agent.runtime.pool import Pool


def apply_rules(
    context: TaskContext,
    pool: Pool,
    state: LedgerState,
    drafts: list[Draft],
    types: Mapping[str, pa.DataType],
) -> list[Draft]:
    policy = context.policy
    drafts = [replace(d, whole=whole_file_step(policy, d.file, d.age)) if d.changeable else d for d in drafts]
    drafts = updated(
        drafts, (replace(d, whole=None).with_reason(skip) for d, skip in needed_originals(drafts))
    )
    drafts = updated(
        drafts, _apply_to_tables(context, pool, [d for d in drafts if d.changeable and d.file.rows], types)
    )
    drafts = skip_foreign_files(context, state, drafts)
    # A file that was to go may have turned out to stay, and then so must the originals of its duplicates.
    return updated(drafts, (draft.left_unchanged(skip) for draft, skip in needed_originals(drafts)))


def rule_columns(policy: Policy) -> dict[str, int]:
    """The columns that `columns` rules take, by lower-case name, each with the first such step."""
    protected = {name.lower() for name in policy.protect.columns}
    rules = [(i, step) for i, step in enumerate(policy.forget) if isinstance(step, Columns)]
    return {
        name.lower(): i for i, rule in reversed(rules) for name in rule.names if name.lower() not in protected
    }


def _apply_to_tables(
    context: TaskContext, pool: Pool, drafts: list[Draft], types: Mapping[str, pa.DataType]
) -> list[Draft]:
    """Evaluates the SQL conditions, on those files whose statistics don't rule out a match."""
    policy, columns = context.policy, rule_columns(context.policy)
    sql = Conditions(conditions(policy), {name.lower(): kind for name, kind in types.items()})
    time_filters = [condition.time_filter() for key, condition in sql.by_key.items() if key != PROTECT]

    def is_undecided(draft: Draft) -> bool:
        return draft.whole is None and not (draft.file.record and draft.file.record.settled)

    def needs_scan(draft: Draft) -> bool:
        times = draft.file.survey.times if draft.file.survey else {}
        may_match = is_undecided(draft) and any(may_hold(times) for may_hold in time_filters)
        return may_match or (PROTECT in sql.by_key and bool(draft.takes or draft.eligible))

    drafts = [_with_eligible_rows(policy, d).with_columns(columns) if is_undecided(d) else d for d in drafts]
    to_scan = list(filter(needs_scan, drafts))
    answers = pool.map(
        "Evaluating rules", partial(scan_file, context, sql), [draft.file for draft in to_scan]
    )
    scanned = [(draft, matches) for draft, (_, matches) in zip(to_scan, answers, strict=True)]
    type_errors = [matches for _, matches in scanned if isinstance(matches, ConditionTypeError)]
    if type_errors and len(type_errors) == len(drafts):
        raise PolicyError([policy.mistake(type_errors[0].key, type_errors[0].cause)])
    matched = (
        draft.skipped_for_error(matches)
        if isinstance(matches, FileError)
        else _with_matches(policy, draft, matches, columns)
        for draft, matches in scanned
    )
    return [_keep_file_readable(draft) for draft in updated(drafts, matched)]


def _with_eligible_rows(policy: Policy, draft: Draft) -> Draft:
    if all(step.is_rule for step in policy.forget):
        return draft
    return replace(draft, eligible=draft.file.lineage.ids - draft.file.lineage.judged)


def _with_matches(policy: Policy, draft: Draft, matches: dict[str, BitMap], columns: dict[str, int]) -> Draft:
    """Takes each unprotected row for the first `where` rule that matches it."""
    protected = matches.get(PROTECT, BitMap())
    if draft.whole is not None:
        if not protected:
            return draft
        skip = Skip(draft.path, "has rows that `protect.rows` keeps, so it is not taken whole")
        draft = _with_eligible_rows(policy, replace(draft, whole=None).with_reason(skip))
    taken: dict[int, BitMap] = {}
    for step, key in where_keys(policy).items():
        if key in matches:
            taken[step] = matches[key].difference(protected, *taken.values())
    draft = replace(draft, protected=protected, taken=taken, eligible=draft.eligible - protected, columns={})
    return draft.with_columns(columns)


def _keep_file_readable(draft: Draft) -> Draft:
    """Skips a file that can't be rewritten faithfully, and spares the rows that define its columns' types."""
    info = draft.file.survey
    if info is None or draft.whole is not None:
        return draft
    if info.unwritable and (draft.takes or draft.eligible):
        return draft.skipped_for_error(info.unwritable)
    if not draft.eligible:
        return draft
    spared = draft.eligible & type_defining_rows(draft.file)
    return replace(draft, judged=spared, eligible=draft.eligible - spared)
