"""What the rules take, and which rows are left for the selectors to judge."""

from collections.abc import Mapping
from functools import partial

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.workspace import Workspace
from retention_agent.errors import FileError
from retention_agent.ledger.results import Skip
from retention_agent.planner.draft import Draft
from retention_agent.planner.standing import whole_file_step
from retention_agent.planner.validation import conditions
from retention_agent.policy.mistakes import PolicyError
from retention_agent.policy.model import Policy, Step
from retention_agent.rules.condition import MisfitError
from retention_agent.rules.repeats import Repeats, find_repeats
from retention_agent.rules.scanning import PROTECT, Conditions, scan
from retention_agent.rules.steps import Columns


def finds_repeats(step: Step) -> bool:
    """This selector compares rows across all files, so it runs on the files and not on a sample."""
    return step.selector == "duplicates" and getattr(step, "axis", None) == "rows"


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


def follow_rules(workspace: Workspace, drafts: list[Draft], types: Mapping[str, pa.DataType]) -> list[Skip]:
    """Fill in the open drafts. A file that can't be evaluated is closed and returned as skipped."""
    policy = workspace.policy
    sql = Conditions(conditions(policy), {name.lower(): kind for name, kind in types.items()})
    could_match = [condition.time_filter() for key, condition in sql.by_key.items() if key != PROTECT]
    selects = not all(step.is_order for step in policy.forget)
    columns, to_scan = ordered_columns(policy), []
    for draft in drafts:
        file = draft.file
        draft.whole = whole_file_step(policy, file, draft.age)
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
    answers = workspace.pool.map(
        "Evaluating rules", partial(scan, workspace.job, sql), [d.file for d in to_scan]
    )
    for draft, (_, found) in zip(to_scan, answers, strict=True):
        if isinstance(found, FileError):
            misfits += [found] if isinstance(found, MisfitError) else []
            skips.append(Skip(draft.file.path, str(found), failed=True))
            draft.close()
        elif skip := _take_matches(policy, draft, found, columns):
            skips.append(skip)
    if misfits and len(misfits) == sum(bool(draft.file.rows) for draft in drafts):
        key, _, cause = str(misfits[0]).partition(": ")
        raise PolicyError([policy.mistake(key, cause)])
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
        if not all(step.is_order for step in policy.forget):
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


def take_repeats(workspace: Workspace, drafts: list[Draft]) -> list[Skip]:
    skips = []
    for i, step in enumerate(workspace.policy.forget):
        if not finds_repeats(step) or not any(draft.eligible for draft in drafts):
            continue
        # A file that may still be being written is no safe home for the one copy that stays.
        settled_age = workspace.policy.source.min_age.total_seconds()
        readable = [d for d in drafts if d.file.rows and d.whole is None and d.age >= settled_age]
        entries = {draft.file.path: draft.file.entry for draft in readable}
        staying = {draft.file.path: draft.staying for draft in readable}
        found = find_repeats(workspace, [draft.file for draft in readable], staying, step.named_columns())
        for draft in readable:
            repeats = found.get(draft.file.path, Repeats())
            if isinstance(repeats, FileError):
                skips += [Skip(draft.file.path, str(repeats), failed=True)] if draft.open else []
                draft.close()
            else:
                spared = draft.reserve if workspace.policy.action == "delete" else BitMap()
                draft.taken[i] = (repeats.rows & draft.eligible) - spared
                draft.relies_on |= {entries[path] for path in repeats.firsts - {draft.file.path}}
    return skips
