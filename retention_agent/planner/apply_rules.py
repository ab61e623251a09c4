"""What the rules take, and which rows are left for the selectors to judge."""

from collections.abc import Mapping
from functools import partial

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.marks import foreign_marks
from retention_agent.errors import FileError
from retention_agent.ledger.identity import adopt_command
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.draft import Draft
from retention_agent.planner.eligibility import whole_file_step
from retention_agent.planner.lifetimes import HOLDS_COPIES, compared_columns, needed_holders, seconds_left
from retention_agent.planner.validation import conditions, protection
from retention_agent.policy.mistakes import PolicyError
from retention_agent.policy.model import Policy, Step
from retention_agent.rules.condition import ConditionTypeError
from retention_agent.rules.duplicates import DuplicateInput, find_duplicates
from retention_agent.rules.scanning import PROTECT, Conditions, scan
from retention_agent.rules.steps import Columns
from retention_agent.runtime.pool import Pool


def finds_repeats(step: Step) -> bool:
    return step.removes_duplicate_rows


def ordered_columns(policy: Policy) -> dict[str, int]:
    """By lower-case name, the step of the first `columns` rule that takes it."""
    protected = {name.lower() for name in policy.protect.columns}
    rules = [(i, step) for i, step in enumerate(policy.forget) if isinstance(step, Columns)]
    return {
        name.lower(): i for i, rule in reversed(rules) for name in rule.names if name.lower() not in protected
    }


def offer_columns(draft: Draft, columns: Mapping[str, int]) -> None:
    """Add those that the file has and that the agent has not yet taken from every unprotected row."""
    exposed = draft.file.lineage.ids - draft.protected
    for name in draft.file.layout.names if draft.file.layout and columns else ():
        if name.lower() in columns and exposed - draft.file.lineage.blanks.get(name.lower(), BitMap()):
            draft.columns.setdefault(name, columns[name.lower()])


def follow_rules(
    context: TaskContext,
    pool: Pool,
    state: LedgerState,
    drafts: list[Draft],
    types: Mapping[str, pa.DataType],
) -> list[Skip]:
    """Fill in the open drafts. A file that must be left alone is closed and returned as skipped."""
    opened, skips = [draft for draft in drafts if draft.open], []
    for draft in opened:
        draft.whole = whole_file_step(context.policy, draft.file, draft.age)
    for holder, dependant in needed_holders(drafts):
        holder.whole = None
        skips.append(Skip(holder.file.path, HOLDS_COPIES.format(dependant.file.path)))
    skips += _evaluate(context, pool, opened, types)
    skips += _leave_foreign(context, state, opened)
    # A file that was to go may turn out to stay, and then so must its holders.
    for holder, dependant in needed_holders(drafts):
        holder.close()
        skips.append(Skip(holder.file.path, HOLDS_COPIES.format(dependant.file.path)))
    return skips


def _leave_foreign(context: TaskContext, state: LedgerState, drafts: list[Draft]) -> list[Skip]:
    """Close the drafts that would change a file which only another ledger has thinned."""
    at_stake = {d.file.path: d for d in drafts if (d.takes or d.eligible) and not d.file.lineage.takes}
    skips = []
    for path, mark in foreign_marks(context.source, context.policy, state, list(at_stake)).items():
        at_stake[path].close()
        at_stake[path].foreign = True
        reason = (
            f"thinned by the policy `{mark.policy}`, whose ledger is in {mark.ledger}; leave it out with "
            "`source.exclude`, or restore it with that policy. If that archive is gone for good, run "
            f"{adopt_command(context.policy, mark.policy)}"
        )
        skips.append(Skip(path, reason, failed=True))
    return skips


def _evaluate(
    context: TaskContext, pool: Pool, drafts: list[Draft], types: Mapping[str, pa.DataType]
) -> list[Skip]:
    policy = context.policy
    sql = Conditions(conditions(policy), {name.lower(): kind for name, kind in types.items()})
    could_match = [condition.time_filter() for key, condition in sql.by_key.items() if key != PROTECT]
    selects = not all(step.is_rule for step in policy.forget)
    columns, to_scan = ordered_columns(policy), []
    for draft in drafts:
        file = draft.file
        if not file.survey or not file.record or not file.rows:
            continue
        if draft.whole is None and not file.record.settled:
            draft.eligible = file.lineage.ids - file.lineage.judged if selects else BitMap()
            offer_columns(draft, columns)
            if any(test(file.survey.times) for test in could_match):
                to_scan.append(draft)
                continue
        if PROTECT in sql.by_key and (draft.takes or draft.eligible):
            to_scan.append(draft)

    skips, misfits = [], []
    answers = pool.map("Evaluating rules", partial(scan, context, sql), [d.file for d in to_scan])
    for draft, (_, found) in zip(to_scan, answers, strict=True):
        if isinstance(found, FileError):
            misfits += [found] if isinstance(found, ConditionTypeError) else []
            skips.append(Skip(draft.file.path, str(found), failed=True))
            draft.close()
        elif skip := _take_matches(policy, draft, found, columns):
            skips.append(skip)
    if misfits and len(misfits) == sum(bool(draft.file.rows) for draft in drafts):
        raise PolicyError([policy.mistake(misfits[0].key, misfits[0].cause)])
    return skips + [skip for draft in drafts if (skip := _finish(draft))]


def _take_matches(
    policy: Policy, draft: Draft, found: dict[str, BitMap], columns: dict[str, int]
) -> Skip | None:
    draft.protected = found.pop(PROTECT, BitMap())
    skip = None
    if draft.whole is not None:
        if not draft.protected:
            return None
        skip = Skip(draft.file.path, "has rows that `protect.rows` keeps, so it is not taken whole")
        draft.whole = None
        if not all(step.is_rule for step in policy.forget):
            draft.eligible = draft.file.lineage.ids - draft.file.lineage.judged
    for key, rows in found.items():
        draft.taken[int(key.split(".")[1])] = rows - draft.protected - draft.gone
    draft.eligible -= draft.protected
    draft.columns = {}
    offer_columns(draft, columns)
    return skip


def _finish(draft: Draft) -> Skip | None:
    survey = draft.file.survey
    if survey is None or draft.whole is not None:
        return None
    if survey.unwritable and (draft.takes or draft.eligible):
        draft.close()
        return Skip(draft.file.path, survey.unwritable, failed=True)
    if draft.eligible:
        # Without its witnesses a reader would infer other types. They are judged by being kept.
        draft.judged = draft.eligible & BitMap(draft.file.lineage.ids[at] for at in survey.witnesses)
        draft.eligible -= draft.judged
    return None


def take_repeats(context: TaskContext, pool: Pool, state: LedgerState, drafts: list[Draft]) -> list[Skip]:
    """Fill in the repeats. Of a row's copies, the one in the file that lives longest stays."""
    policy, skips = context.policy, []
    for i, step in enumerate(policy.forget):
        if not step.removes_duplicate_rows or not any(draft.eligible for draft in drafts):
            continue
        # A file that may still be being written is no safe home for the one copy that stays.
        settled = (d for d in drafts if d.age >= policy.source.min_age.total_seconds())
        readable = {d.file.path: d for d in settled if d.file.rows and d.whole is None and not d.foreign}
        files = [DuplicateInput(d.file, d.staying, seconds_left(policy, d)) for d in readable.values()]
        found = find_duplicates(context, pool, files, compared_columns(policy, step))
        for path, repeats in found.items():
            draft = readable[path]
            if isinstance(repeats, FileError):
                skips += [Skip(path, str(repeats), failed=True)] if draft.open else []
                draft.close()
                continue
            spared = draft.reserve if policy.action == "delete" else BitMap()
            skips += _reopen(context, state, draft, (repeats.outlived & draft.file.lineage.judged) - spared)
            draft.taken[i] = (repeats.rows & draft.eligible) - spared
            for holder in (readable[first] for first in repeats.firsts if draft.taken[i]):
                holder.holds_copies = True
                draft.holders.add(holder.file.lineage.id)
                draft.relies_on |= {holder.file.entry} - {draft.file.entry}
    return skips


def _reopen(context: TaskContext, state: LedgerState, draft: Draft, rows: BitMap) -> list[Skip]:
    """Make judged rows eligible again, as repeats of copies that will outlive them."""
    survey, ids = draft.file.survey, draft.file.lineage.ids
    if not (rows and draft.open and survey) or survey.unwritable:
        return []
    if condition := protection(context.policy):
        try:
            draft.protected = scan(context, Conditions({PROTECT: condition}, {}), draft.file)[PROTECT]
        except FileError:
            return []
    draft.eligible |= rows - draft.protected - BitMap(ids[at] for at in survey.witnesses)
    return _leave_foreign(context, state, [draft])
