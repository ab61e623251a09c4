"""Notes on where a plan may not do what the policy's author expects."""

from collections.abc import Iterator, Mapping

from retention_agent.planner.draft import Draft
from retention_agent.policy.globs import is_protected
from retention_agent.policy.model import Policy
from retention_agent.reconcile.reconciliation import Reconciliation
from retention_agent.rules.steps import Where


def _takes_by_rule(policy: Policy, draft: Draft) -> bool:
    steps = (draft.whole, *(step for step, rows in draft.taken.items() if rows), *draft.columns.values())
    return bool(draft.file.rows) and any(step is not None and policy.forget[step].is_rule for step in steps)


def policy_warnings(
    policy: Policy, found: Reconciliation, drafts: list[Draft], column_notes: Mapping[str, list[str]]
) -> list[str]:
    def paths() -> Iterator[str]:
        yield from (draft.file.path for draft in drafts)
        yield from (key for keys in found.inventory.passed_over["key"].chunks for key in keys.to_pylist())

    notes = list(dict.fromkeys(note for notes in column_notes.values() for note in notes))
    notes += [
        f"`protect.files` has the pattern {pattern}, which matches no file in the source."
        for pattern in policy.protect.files
        if not any(is_protected(policy, path, (pattern,)) for path in paths())
    ]
    blanked = {name for draft in drafts for name in draft.file.lineage.taken_cells}
    rules = (step for step in policy.forget if isinstance(step, Where))
    notes += [
        f"Earlier runs took values of `{name}`, and a rule can't match a row by a value that is gone."
        for name in sorted({name.lower() for rule in rules for name in rule.named_columns()} & blanked)
    ]
    if policy.target and any(_takes_by_rule(policy, draft) for draft in drafts):
        notes.append("What rules take shows in the scores before and after, but not in the loss bound.")
    if policy.when and policy.source.is_s3:
        notes.append("`when` has no effect here: a bucket never fills.")
    if count := sum(bool(change.file.content) for change in found.changes):
        notes.append(
            f"Owners have rewritten or put back {count:,} of the files. "
            "They were recognised by their content."
        )
    return notes
