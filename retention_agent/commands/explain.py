"""Why rows, columns and files were kept, archived or deleted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.column_types import column_types
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.row_sources import RowSource
from retention_agent.catalog.sql import sandboxed_connection
from retention_agent.commands.step_descriptions import StepDescription, describe_step, parse_steps
from retention_agent.commands.stored_data import StoredData, ledger_gaps
from retention_agent.errors import FileError, UsageError
from retention_agent.formats import rowset
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.plan import Plan
from retention_agent.ledger.results import Skip, skips_to_list
from retention_agent.ledger.state_folder import StateFolder
from retention_agent.planner.draft import Draft
from retention_agent.planner.eligibility import reason_to_skip
from retention_agent.planner.evaluation_data import mark_evaluation_data
from retention_agent.planner.validation import named_columns, protection
from retention_agent.policy.globs import glob_matcher
from retention_agent.policy.model import Policy
from retention_agent.report.impact import selectors_among
from retention_agent.report.results import Example, Explanation, ForgottenRows, KeptRows
from retention_agent.rules.evaluation import PROTECT, Conditions, scan_file
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import StoreError
from retention_agent.workspace import Workspace

_EXAMPLES = 3
_FILES_TRIED = 5
_FILES_NAMED = 100
_EVALUATION = (
    "They are test or validation data by their path or a split column, which selectors leave whole. "
    "`protect.evaluation: false` lets selectors in."
)
_DRAWN = "They were drawn for a fair sample: any row had the same chance. A row is drawn only once."
_ASSESSED = "They were assessed and found worth keeping. A row is assessed only once."


@dataclass(frozen=True)
class _FileRows:
    """Some rows, or some columns of those rows, of one file."""

    path: str
    rows: BitMap
    source: RowSource | None
    """Where examples can be read. None for what is deleted."""
    columns: tuple[str, ...] = ()
    whole: bool = False
    run: str = ""


_Removals = Iterator[tuple[StepDescription, str, _FileRows]]
"""The step that removes some data, the `fate` of that data, and the data."""


def _examples(context: TaskContext, subsets: list[_FileRows], unread: list[Skip]) -> tuple[Example, ...]:
    found: list[Example] = []
    for subset in [subset for subset in subsets if subset.source and subset.rows][:_FILES_TRIED]:
        assert subset.source
        ids, wanted = subset.rows[: _EXAMPLES - len(found)], set(map(str.lower, subset.columns)) or None
        try:
            for present, table in subset.source.read(context, wanted) if ids else ():
                chosen = rowset.isin(present, ids)
                values = _as_text(table.filter(chosen))
                found += map(partial(Example, subset.path), present[chosen].tolist(), values)
                if present[-1] >= ids.max():
                    break
        except (FileError, StoreError, OSError) as error:
            unread.append(Skip(subset.path, f"no examples could be read: {error}"))
    return tuple(found)


def _as_text(table: pa.Table) -> list[dict[str, str | None]]:
    sandboxed_connection().register("examples", table)
    try:
        rows = sandboxed_connection().sql("SELECT COLUMNS(*)::VARCHAR FROM examples").fetchall()
    finally:
        sandboxed_connection().unregister("examples")
    return [dict(zip(table.column_names, row, strict=True)) for row in rows]


def _pending_plan(policy: Policy, folder: StateFolder, stored: StoredData) -> Plan | None:
    """The latest plan, if `apply` would still take it."""
    with suppress(UsageError):
        plan = folder.load_plan()
        if not plan.why_stale(policy, stored.state):
            return plan
    return None


def _removed(context: TaskContext, journal: Journal, stored: StoredData) -> _Removals:
    texts = {m.run: m.policy for m in journal.manifests() if m.policy}
    steps = {text: parse_steps(text, context.local_scratch) for text in set(texts.values())}
    for file in stored.lineages.values():
        for take in file.takes:
            source = stored.row_source(file, take) if take.part else None
            for label, rows in take.steps.items():
                alive = rows - file.deleted if take.kind == "cells" else rows
                subset = _FileRows(file.path, alive, source, take.columns, take.kind == "file", take.run)
                step = describe_step(label, steps.get(texts.get(take.run, ""), []))
                yield step, "archived" if source else "deleted", subset


def _planned(context: TaskContext, stored: StoredData, plan: Plan) -> _Removals:
    steps, fate = parse_steps(context.policy.text, context.local_scratch), f"to {context.policy.action}"
    for item in plan.files:
        hot = stored.hot.get(item.file.id)
        same = hot is not None and hot.entry.token == item.entry.token
        source = stored.row_source(hot.lineage) if hot and same else None
        subset = partial(_FileRows, item.file.path, source=source, run=plan.id)
        if item.whole:
            ids = (hot.lineage if hot else item.file).ids
            yield describe_step(item.whole, steps), fate, subset(ids, whole=True)
        for label, rows in item.rows.items():
            yield describe_step(label, steps), fate, subset(rows)
        for label in dict.fromkeys(item.columns.values()):
            columns = tuple(name for name, step in item.columns.items() if step == label)
            yield describe_step(label, steps), fate, subset(item.cells, columns=columns)


def _kept_by_reason(
    context: TaskContext,
    pool: Pool,
    stored: StoredData,
    files: list[SourceFile],
    plan: Plan | None,
    skips: list[Skip],
) -> dict[str, list[_FileRows]]:
    """The hot rows that no plan is about to take, by the reason that they stay."""
    policy, now = context.policy, datetime.now(UTC)
    items = {item.file.id: item for item in (plan.files if plan else ())}
    protected: dict[str, BitMap] = defaultdict(BitMap)
    if condition := protection(policy):
        sql = Conditions({PROTECT: condition}, {n.lower(): kind for n, kind in column_types(files).items()})
        for file, found in pool.map("Evaluating rules", partial(scan_file, context, sql), files):
            if isinstance(found, FileError):
                skips.append(Skip(file.path, str(found)))
            else:
                protected[file.path] = found[PROTECT]
    default_reason = (
        "No rule has removed them. Every run checks the rules again."
        if all(step.is_rule for step in policy.forget)
        else "They are the guard's test rows, or have not been assessed yet."
        if policy.action == "delete" and policy.target
        else "They have not been assessed: they are new or restored, or no run could go ahead with them."
    )
    drafts = [Draft(file, changeable=True, eligible=file.lineage.ids) for file in files]
    subsets = defaultdict(list)
    for draft in mark_evaluation_data(context, pool, drafts):
        file = draft.file
        skips += [skip for skip in draft.skips if skip.failed]
        item, skip = items.get(file.lineage.id), reason_to_skip(policy, file, now)
        skips += [replace(skip, failed=False)] if skip else []
        rest = BitMap() if item and item.whole else file.lineage.ids
        rest = rest.difference(*item.rows.values()) if item else rest
        judged = file.lineage.judged | (item.judged if item else BitMap())
        labels = [
            *(label for take in file.lineage.takes for label in take.steps if take.kind != "cells"),
            *(item.rows if item else ()),
        ]
        for why, rows in (
            (f"`protect.rows` keeps them: {policy.protect.rows}", protected[file.path]),
            (_EVALUATION, draft.evaluation),
            (_DRAWN if selectors_among(labels) == {"balanced"} else _ASSESSED, judged),
            ("Their files are left alone, for the reasons below." if skip else default_reason, rest),
        ):
            if rows := rows & rest:
                unrestored = replace(stored.row_source(file.lineage), with_archived_cells=False)
                subsets[why].append(_FileRows(file.path, rows, unrestored))
                rest = rest - rows
    return subsets


def _summarise_removed(
    why: StepDescription, fate: str, subsets: list[_FileRows], examples: tuple[Example, ...]
) -> ForgottenRows:
    paths = sorted({subset.path for subset in subsets})
    return ForgottenRows(
        step=why.step,
        why=why.why,
        options=dict(why.options),
        fate=fate,
        rows=sum(len(subset.rows) for subset in subsets if not subset.columns),
        columns=tuple(dict.fromkeys(name for subset in subsets for name in subset.columns)),
        whole_files=sum(subset.whole for subset in subsets),
        files=len(paths),
        paths=tuple(paths[:_FILES_NAMED]),
        runs=tuple(sorted({subset.run for subset in subsets})),
        examples=examples,
    )


def explain(workspace: Workspace, patterns: Sequence[str]) -> Explanation:
    policy, stored = workspace.policy, StoredData(workspace)
    paths = set(filter(glob_matcher(tuple(patterns) or ("**",)), (f.path for f in stored.lineages.values())))
    if patterns and not paths:
        raise UsageError(f"no file matches {', '.join(patterns)}; patterns are relative to the source")
    plan = _pending_plan(workspace.policy, workspace.folder, stored)
    skips = [] if plan else ledger_gaps(policy)
    groups: dict[tuple[StepDescription, str], list[_FileRows]] = defaultdict(list)
    for why, fate, subset in (
        *_removed(workspace.context, workspace.ledger.journal, stored),
        *(_planned(workspace.context, stored, plan) if plan else ()),
    ):
        if subset.path in paths:
            groups[why, fate].append(subset)
    files = [file for file in stored.inventory.files if file.path in paths and file.selected]
    kept_by_reason = _kept_by_reason(workspace.context, workspace.pool, stored, files, plan, skips)
    examples = partial(_examples, workspace.context, unread=skips)
    forgotten = [_summarise_removed(*key, subsets, examples(subsets)) for key, subsets in groups.items()]
    kept = [
        KeptRows(why, sum(len(p.rows) for p in subsets), len(subsets), examples(subsets))
        for why, subsets in kept_by_reason.items()
    ]
    removed_columns = {name.lower() for group in forgotten for name in group.columns}
    named = {name: key for key, name in named_columns(policy) if name.lower() not in removed_columns}
    result = plan.result if plan else workspace.folder.last_result()
    return Explanation(
        policy=policy.name,
        plan=plan.id if plan and plan.result.status == "planned" else None,
        refusal=result.reason if result and result.status == "refused" else None,
        forgotten=tuple(sorted(forgotten, key=lambda group: (group.runs[0], group.step))),
        kept=tuple(kept),
        columns_kept={name: key.rstrip(".0123456789") for name, key in named.items() if "ignore" not in key},
        skipped=skips_to_list(list(dict.fromkeys(skips))),
    )
