"""Why rows, columns and files were kept or forgotten."""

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
from retention_agent.catalog.sql import sandbox
from retention_agent.commands.explanation import Example, Explanation, ForgottenRows, KeptRows
from retention_agent.commands.step_descriptions import Reason, reason, written_steps
from retention_agent.commands.stored_data import StoredData, ledger_gaps
from retention_agent.errors import FileError, UsageError
from retention_agent.formats import rowset
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.plan import Plan
from retention_agent.ledger.results import Skip, listed
from retention_agent.ledger.state_folder import StateFolder
from retention_agent.planner.eligibility import reason_to_skip
from retention_agent.planner.validation import named_columns, protection
from retention_agent.policy.globs import matcher
from retention_agent.policy.model import Policy
from retention_agent.rules.scanning import PROTECT, Conditions, scan
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import StoreError
from retention_agent.workspace import Workspace

_EXAMPLES = 3
_FILES_TRIED = 5
_FILES_NAMED = 100


@dataclass(frozen=True)
class _Portion:
    """Some of one file."""

    path: str
    rows: BitMap
    shard: RowSource | None
    """Where examples can be read. None for what is deleted."""
    columns: tuple[str, ...] = ()
    whole: bool = False
    run: str = ""


def _examples(context: TaskContext, portions: list[_Portion], unread: list[Skip]) -> tuple[Example, ...]:
    found: list[Example] = []
    for portion in [portion for portion in portions if portion.shard and portion.rows][:_FILES_TRIED]:
        assert portion.shard
        ids, wanted = portion.rows[: _EXAMPLES - len(found)], set(map(str.lower, portion.columns)) or None
        try:
            for present, table in portion.shard.read(context, wanted) if ids else ():
                chosen = rowset.isin(present, ids)
                values = _as_text(table.filter(chosen))
                found += map(partial(Example, portion.path), present[chosen].tolist(), values)
                if present[-1] >= ids.max():
                    break
        except (FileError, StoreError, OSError) as error:
            unread.append(Skip(portion.path, f"no examples could be read: {error}"))
    return tuple(found)


def _as_text(table: pa.Table) -> list[dict[str, str | None]]:
    sandbox().register("examples", table)
    try:
        rows = sandbox().sql("SELECT COLUMNS(*)::VARCHAR FROM examples").fetchall()
    finally:
        sandbox().unregister("examples")
    return [dict(zip(table.column_names, row, strict=True)) for row in rows]


def _waiting_plan(policy: Policy, folder: StateFolder, holdings: StoredData) -> Plan | None:
    """The latest plan, if `apply` would still take it."""
    with suppress(UsageError):
        plan = folder.load_plan()
        if not plan.why_stale(policy, holdings.state):
            return plan
    return None


def _taken(
    context: TaskContext, journal: Journal, holdings: StoredData
) -> Iterator[tuple[Reason, str, _Portion]]:
    texts = {m.run: m.policy for m in journal.manifests() if m.policy}
    steps = {text: written_steps(text, context.local_scratch) for text in set(texts.values())}
    for file in holdings.lineages.values():
        for take in file.takes:
            shard = holdings.shard(file, take) if take.part else None
            for label, rows in take.steps.items():
                alive = rows - file.deleted if take.kind == "cells" else rows
                portion = _Portion(file.path, alive, shard, take.columns, take.kind == "file", take.run)
                yield (
                    reason(label, steps.get(texts.get(take.run, ""), [])),
                    "archived" if shard else "deleted",
                    portion,
                )


def _planned(
    context: TaskContext, holdings: StoredData, plan: Plan
) -> Iterator[tuple[Reason, str, _Portion]]:
    steps, fate = written_steps(context.policy.text, context.local_scratch), f"to {context.policy.action}"
    for item in plan.files:
        hot = holdings.hot.get(item.file.id)
        same = hot is not None and hot.entry.token == item.entry.token
        shard = holdings.shard(hot.lineage) if hot and same else None
        portion = partial(_Portion, item.file.path, shard=shard, run=plan.id)
        if item.whole:
            yield (
                reason(item.whole, steps),
                fate,
                portion((hot.lineage if hot else item.file).ids, whole=True),
            )
        for label, rows in item.rows.items():
            yield reason(label, steps), fate, portion(rows)
        for label in dict.fromkeys(item.columns.values()):
            columns = tuple(name for name, step in item.columns.items() if step == label)
            yield reason(label, steps), fate, portion(item.cells, columns=columns)


def _staying(
    context: TaskContext,
    pool: Pool,
    holdings: StoredData,
    files: list[SourceFile],
    plan: Plan | None,
    skips: list[Skip],
) -> dict[str, list[_Portion]]:
    """The hot rows that no plan is about to take, by the reason that they stay."""
    policy, now = context.policy, datetime.now(UTC)
    items = {item.file.id: item for item in (plan.files if plan else ())}
    protected: dict[str, BitMap] = defaultdict(BitMap)
    if condition := protection(policy):
        sql = Conditions({PROTECT: condition}, {n.lower(): kind for n, kind in column_types(files).items()})
        for file, found in pool.map("Evaluating rules", partial(scan, context, sql), files):
            if isinstance(found, FileError):
                skips.append(Skip(file.path, str(found)))
            else:
                protected[file.path] = found[PROTECT]
    unjudged = (
        "No rule has taken them. Rules are evaluated afresh in every run."
        if all(step.is_rule for step in policy.forget)
        else "They have not been judged: they are new or restored, or no run could go ahead with them."
    )
    portions = defaultdict(list)
    for file in files:
        item, skip = items.get(file.lineage.id), reason_to_skip(policy, file, now)
        skips += [replace(skip, failed=False)] if skip else []
        rest = BitMap() if item and item.whole else file.lineage.ids
        rest = rest.difference(*item.rows.values()) if item else rest
        judged = file.lineage.judged | (item.judged if item else BitMap())
        for why, rows in (
            (f"`protect.rows` keeps them: {policy.protect.rows}", protected[file.path]),
            ("The selectors judged them and kept them. A row is judged only once.", judged),
            ("Their files are left alone, for the reasons below." if skip else unjudged, rest),
        ):
            if rows := rows & rest:
                as_it_is = replace(holdings.shard(file.lineage), mended=False)
                portions[why].append(_Portion(file.path, rows, as_it_is))
                rest = rest - rows
    return portions


def _forgotten(
    why: Reason, fate: str, portions: list[_Portion], examples: tuple[Example, ...]
) -> ForgottenRows:
    paths = sorted({portion.path for portion in portions})
    return ForgottenRows(
        step=why.step,
        why=why.why,
        options=dict(why.options),
        fate=fate,
        rows=sum(len(portion.rows) for portion in portions if not portion.columns),
        columns=tuple(dict.fromkeys(name for portion in portions for name in portion.columns)),
        whole_files=sum(portion.whole for portion in portions),
        files=len(paths),
        paths=tuple(paths[:_FILES_NAMED]),
        runs=tuple(sorted({portion.run for portion in portions})),
        examples=examples,
    )


def explain(workspace: Workspace, patterns: Sequence[str]) -> Explanation:
    policy, holdings = workspace.policy, StoredData(workspace)
    paths = set(filter(matcher(tuple(patterns) or ("**",)), (f.path for f in holdings.lineages.values())))
    if patterns and not paths:
        raise UsageError(f"no file matches {', '.join(patterns)}; patterns are relative to the source")
    plan = _waiting_plan(workspace.policy, workspace.folder, holdings)
    skips = [] if plan else ledger_gaps(policy)
    groups: dict[tuple[Reason, str], list[_Portion]] = defaultdict(list)
    for why, fate, portion in (
        *_taken(workspace.context, workspace.ledger.journal, holdings),
        *(_planned(workspace.context, holdings, plan) if plan else ()),
    ):
        if portion.path in paths:
            groups[why, fate].append(portion)
    files = [file for file in holdings.inventory.files if file.path in paths and file.selected]
    staying = _staying(workspace.context, workspace.pool, holdings, files, plan, skips)
    examples = partial(_examples, workspace.context, unread=skips)
    forgotten = [_forgotten(why, fate, some, examples(some)) for (why, fate), some in groups.items()]
    kept = [
        KeptRows(why, sum(len(p.rows) for p in some), len(some), examples(some))
        for why, some in staying.items()
    ]
    gone = {name.lower() for story in forgotten for name in story.columns}
    fixed = {name: key for key, name in named_columns(policy) if name.lower() not in gone}
    result = plan.result if plan else workspace.folder.last_result()
    return Explanation(
        policy=policy.name,
        plan=plan.id if plan and plan.result.status == "planned" else None,
        refusal=result.reason if result and result.status == "refused" else None,
        forgotten=tuple(sorted(forgotten, key=lambda story: (story.runs[0], story.step))),
        kept=tuple(kept),
        columns_kept={name: key.rstrip(".0123456789") for name, key in fixed.items() if "ignore" not in key},
        skipped=listed(list(dict.fromkeys(skips))),
    )
