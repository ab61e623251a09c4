"""From drafts to the plan's entries, with their estimated bytes and the limits on them."""

from dataclasses import replace

from pyroaring import BitMap

from retention_agent.ledger.plan import FilePlan
from retention_agent.ledger.results import Skip
from retention_agent.planner.draft import Draft
from retention_agent.policy.model import Policy

DEFERRED = "left for a later run by `limits.max_bytes`"


def _cells(policy: Policy, draft: Draft) -> BitMap:
    """The staying rows whose values of the draft's columns go."""
    if not draft.columns:
        return BitMap()
    rows = draft.staying - draft.protected
    if policy.action == "delete" and not any(policy.forget[i].is_rule for i in draft.columns.values()):
        rows -= draft.reserve
    blanks = draft.file.lineage.blanks
    if policy.forgotten_columns == "drop" and len(rows) == len(draft.staying):
        return rows
    return rows - BitMap.intersection(*(blanks.get(name.lower(), BitMap()) for name in draft.columns))


def settle_columns(policy: Policy, draft: Draft) -> tuple[BitMap, bool, list[str]]:
    """The cells to take, whether the columns are dropped, and why some of them stay."""
    cells, layout = _cells(policy, draft), draft.file.layout
    if not cells or layout is None:
        draft.columns = {}
        return BitMap(), False, []
    if policy.action == "delete" and draft.file.lineage.archived:
        draft.columns = {}
        return (
            BitMap(),
            False,
            ["No column is deleted from a file of which earlier runs hold parts; restore it first."],
        )
    drop = policy.forgotten_columns == "drop" and len(cells) == len(draft.staying)
    notes = []
    if policy.forgotten_columns == "drop" and not drop:
        notes.append(
            "In files with protected or reserved rows, columns are blanked in the other rows, not dropped."
        )
    for column in layout.columns:
        if column.name in draft.columns and not drop and not column.blankable:
            del draft.columns[column.name]
            notes.append(
                f"`{column.name}` can't hold NULL, so it stays; `forgotten_columns: drop` would take it."
            )
    if len(draft.columns) == len(layout.columns):
        draft.columns = {}
        notes.append("No file loses all its columns; a `files` rule takes whole files.")
    return (cells, drop, notes) if draft.columns else (BitMap(), False, notes)


def estimate(policy: Policy, draft: Draft, *, orders_only: bool = False) -> int:
    """About how many bytes the draft frees, taking all rows and all columns to be the same size."""
    file = draft.file
    if draft.whole is not None:
        return file.entry.size
    if not draft.takes or not file.rows or not file.layout:
        return 0
    counts = [policy.forget[i].is_rule or not orders_only for i in range(len(policy.forget))]
    rows = sum(len(ids) for i, ids in draft.taken.items() if counts[i])
    columns = sum(counts[i] for i in draft.columns.values()) / len(file.layout.columns)
    return round(file.entry.size * (rows + columns * len(_cells(policy, draft))) / file.rows)


def defer_beyond_limit(policy: Policy, drafts: list[Draft]) -> list[Skip]:
    """Close the newest files until the rest fit `limits.max_bytes`. The oldest always goes ahead."""
    room, skips, started = policy.limits.max_bytes, [], False
    if room is None:
        return []
    for draft in sorted(drafts, key=lambda draft: -draft.age):
        # Selectors have not had their say yet, so a file that they will judge counts in full.
        cost = draft.file.entry.size if draft.eligible else estimate(policy, draft)
        if not cost and not draft.takes:
            continue
        room -= cost
        if room < 0 and started:
            draft.close()
            skips.append(Skip(draft.file.path, DEFERRED))
        started = True
    return skips


def file_plan(
    policy: Policy, draft: Draft, old_reserve: BitMap, settles: bool, vouched: bool
) -> tuple[FilePlan | None, list[str]]:
    """None where the ledger has nothing to learn about the file."""
    file = draft.file
    cells, drop, notes = settle_columns(policy, draft)
    newly_seen = draft.sampled and policy.target is not None and file.lineage.seen < file.lineage.rows
    renamed = file.matched is not None and file.matched.path != file.path
    new_holder = draft.holds_copies and file.matched is None
    if not (draft.takes or draft.judged or newly_seen or renamed or new_holder):
        return None, notes
    rows = {i: ids for i, ids in sorted(draft.taken.items()) if ids}
    freed = estimate(policy, draft)
    plan = FilePlan(
        entry=file.entry,
        file=replace(file.lineage.bare(), seen=file.lineage.rows if newly_seen else file.lineage.seen),
        layout=file.layout,
        hot_rows=file.rows,
        whole=None if draft.whole is None else policy.label(draft.whole),
        rows={policy.label(i): ids for i, ids in rows.items()},
        columns={name: policy.label(i) for name, i in draft.columns.items()},
        cells=cells,
        drop=drop,
        ordered=any(policy.forget[i].is_rule for i in (*rows, *draft.columns.values())),
        judged=draft.judged,
        reserve=draft.reserve - old_reserve,
        settles=settles,
        estimate=freed,
        limited_share=estimate(policy, draft, orders_only=True) / freed if vouched and freed else 1.0,
        relies_on=tuple(sorted(draft.relies_on, key=lambda entry: entry.key)),
        holders=tuple(sorted(draft.holders)),
    )
    return plan, notes
