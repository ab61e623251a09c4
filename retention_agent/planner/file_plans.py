"""Turns finished drafts into the plan's entries, with estimates of the bytes that they free."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from pyroaring import BitMap

from retention_agent.catalog.file_record import FileRecord
from retention_agent.ledger.plan import FilePlan, policy_digest
from retention_agent.planner.draft import Draft, updated
from retention_agent.planner.validation import uses_clock
from retention_agent.policy.model import Policy
from retention_agent.stores.base import Entry


def keep_untakeable_columns(policy: Policy, drafts: list[Draft]) -> tuple[list[Draft], dict[str, list[str]]]:
    """The drafts without the columns that can't be taken, and by path the notes that say why."""
    checked = [_possible_columns(policy, draft) for draft in drafts if draft.columns]
    return updated(drafts, (draft for draft, _ in checked)), {d.path: notes for d, notes in checked if notes}


def estimate_bytes(policy: Policy, draft: Draft, *, rules_only: bool = False) -> int:
    """About how many bytes the draft frees, taking all rows and all columns to be the same size."""
    file = draft.file
    if draft.whole is not None:
        return file.entry.size
    if not draft.takes or not file.rows or not file.layout:
        return 0
    counted = [step.is_rule or not rules_only for step in policy.forget]
    rows = sum(len(ids) for i, ids in draft.taken.items() if counted[i])
    columns = sum(counted[i] for i in draft.columns.values()) / len(file.layout.columns)
    return round(file.entry.size * (rows + columns * len(_cell_rows(policy, draft))) / file.rows)


def file_plans(
    policy: Policy, drafts: list[Draft], old_reserve: Mapping[str, BitMap], certified: bool
) -> list[FilePlan]:
    """An entry for each file that changes, or about which the ledger has something to learn.

    If the loss is `certified`, what selectors take does not count against the default `limits.max_fraction`.
    """
    originals = {lineage for draft in drafts for lineage in draft.originals}
    exempt, timeless = certified and policy.limits.max_fraction is None, not uses_clock(policy)
    plans = []
    for draft in drafts:
        file, lineage = draft.file, draft.file.lineage
        newly_seen = draft.sampled and bool(policy.target) and lineage.seen < lineage.rows
        unrecorded = lineage.id in originals if file.matched is None else file.matched.path != file.path
        if not (draft.takes or draft.judged or newly_seen or unrecorded):
            continue
        rows = {i: ids for i, ids in sorted(draft.taken.items()) if ids}
        cells, freed = _cell_rows(policy, draft), estimate_bytes(policy, draft)
        plan = FilePlan(
            entry=file.entry,
            file=replace(lineage.without_takes(), seen=lineage.rows if newly_seen else lineage.seen),
            layout=file.layout,
            hot_rows=file.rows,
            whole=None if draft.whole is None else policy.label(draft.whole),
            rows={policy.label(i): ids for i, ids in rows.items()},
            columns={name: policy.label(i) for name, i in draft.columns.items()},
            cells=cells,
            drop=_drops_columns(policy, draft, cells),
            ordered=any(policy.forget[i].is_rule for i in (*rows, *draft.columns.values())),
            judged=draft.judged,
            pool=_pool(policy, draft),
            reserve=draft.reserve - old_reserve.get(lineage.id, BitMap()),
            settles=timeless and _is_finished(draft),
            estimate=freed,
            limited_share=estimate_bytes(policy, draft, rules_only=True) / freed if exempt and freed else 1.0,
            relies_on=tuple(
                sorted(set(draft.originals.values()) - {file.entry}, key=lambda entry: entry.key)
            ),
            holders=tuple(sorted(draft.originals)),
        )
        plans.append(plan)
    return plans


def settled_records(
    policy: Policy, drafts: list[Draft], with_notes: Collection[str]
) -> dict[Entry, FileRecord]:
    """Catalog records that mark the files in which this policy has nothing to find, so no run opens them."""
    digest = policy_digest(policy)
    return {
        draft.file.entry: replace(record, settled=digest)
        for draft in ([] if uses_clock(policy) else drafts)
        if (record := draft.file.record) and not record.settled
        if _is_finished(draft) and not (draft.takes or draft.judged or draft.path in with_notes)
    }


def _pool(policy: Policy, draft: Draft) -> BitMap:
    """The rows that selectors chose from, if they take any. With all leaving rows, it is mostly one range."""
    steps = (policy.forget[i] for i, ids in draft.taken.items() if ids)
    if draft.whole is not None or all(step.is_rule or step.removes_duplicate_rows for step in steps):
        return BitMap()
    return (draft.judged & draft.eligible) | draft.leaving


def _is_finished(draft: Draft) -> bool:
    """Whether the file stays, and has no row left that waits to be judged."""
    return draft.changeable and draft.whole is None and draft.eligible <= draft.judged | draft.leaving


def _cell_rows(policy: Policy, draft: Draft) -> BitMap:
    """The staying rows from which the draft's columns are taken."""
    if not draft.columns:
        return BitMap()
    rows = draft.staying - draft.protected
    if not any(policy.forget[i].is_rule for i in draft.columns.values()):
        rows -= draft.evaluation | draft.reserve if policy.action == "delete" else draft.evaluation
    if _drops_columns(policy, draft, rows):
        return rows
    blanks = draft.file.lineage.taken_cells
    return rows - BitMap.intersection(*(blanks.get(name.lower(), BitMap()) for name in draft.columns))


def _drops_columns(policy: Policy, draft: Draft, cells: BitMap) -> bool:
    """Whether the columns are removed from the file, which needs all their values to go."""
    return policy.forgotten_columns == "drop" and bool(cells) and len(cells) == len(draft.staying)


def _possible_columns(policy: Policy, draft: Draft) -> tuple[Draft, list[str]]:
    cells, layout, without = _cell_rows(policy, draft), draft.file.layout, replace(draft, columns={})
    if not cells or layout is None:
        return without, []
    if policy.action == "delete" and draft.file.lineage.archived:
        return without, ["No column is deleted from a file that has data in the archive; restore it first."]
    notes, required = [], []
    if not _drops_columns(policy, draft, cells):
        required = [c.name for c in layout.columns if c.name in draft.columns and not c.blankable]
        if policy.forgotten_columns == "drop":
            notes.append(
                "In files with protected rows or the guard's test rows, columns are blanked in the other "
                "rows, not dropped."
            )
    notes += [
        f"`{name}` can't hold NULL, so it stays; `forgotten_columns: drop` would take it."
        for name in required
    ]
    columns = {name: step for name, step in draft.columns.items() if name not in required}
    if len(columns) == len(layout.columns):
        return without, [*notes, "No file loses all its columns; a `files` rule takes whole files."]
    draft = replace(draft, columns=columns)
    return draft if _cell_rows(policy, draft) else without, notes
