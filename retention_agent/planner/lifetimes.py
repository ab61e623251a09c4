"""How long rules let files and rows live, so that a repeat's kept copy lasts as long as any would have."""

import math
from collections import defaultdict

from retention_agent.planner.draft import Draft
from retention_agent.policy.globs import protects
from retention_agent.policy.model import Policy, Step
from retention_agent.rules.steps import Files, Where

HOLDS_COPIES = "has the only copies of rows that `duplicates` took from {}, so it stays as long as that file"


def seconds_left(policy: Policy, draft: Draft) -> float:
    """The time until a `files` rule takes the file, which is infinite if none will."""
    path, size = draft.file.path, draft.file.entry.size
    if draft.protected or protects(policy, path):
        return math.inf
    rules = (step for step in policy.forget if isinstance(step, Files) and step.matches(path, size, math.inf))
    limits = (rule.older_than.total_seconds() if rule.older_than else 0.0 for rule in rules)
    return min(limits, default=math.inf) - draft.age


def compared_columns(policy: Policy, step: Step) -> tuple[str, ...]:
    """The `keys` of a `duplicates` step, with the columns by which rules age rows. Empty means all.

    Copies that differ in those would leave at different times, so neither can stand in for the other.
    """
    conditions = (rule.condition for rule in policy.forget if isinstance(rule, Where))
    ageing = (name for condition in conditions if condition.uses_clock for name in condition.columns)
    return (*keys, *ageing) if (keys := step.named_columns()) else ()


def needed_holders(drafts: list[Draft]) -> list[tuple[Draft, Draft]]:
    """Each file that is to be taken whole but holds the kept copies for a file that stays, with that file."""
    # A file with no rows left counts too, since it passes the reliance on to its own holders.
    going = {draft.file.path: draft for draft in drafts if draft.whole is not None and draft.file.survey}
    by_id: dict[str, list[Draft]] = defaultdict(list)
    for draft in going.values():
        for lineage in (draft.file.lineage.id, *draft.file.lineage.formerly):
            by_id[lineage].append(draft)
    needed, staying = [], [draft for draft in drafts if draft.whole is None] if going else []
    while staying:
        dependant = staying.pop()
        for take in dependant.file.lineage.takes:
            holders = [holder for lineage in take.relies_on for holder in by_id.get(lineage, ())]
            if take.kind == "rows" and not take.relies_on and take.repeats:
                # Release 1 did not record them, so any table that was there then may be one.
                holders = [
                    d for d in going.values() if d.file.lineage.mtime_ns <= take.time.timestamp() * 1e9
                ]
            for holder in holders:
                if going.pop(holder.file.path, None):
                    needed.append((holder, dependant))
                    staying.append(holder)
    return needed
