"""Sums up a plan as a result: its figures, and whether it is refused or has nothing to do."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.ledger.impact import Impact
from retention_agent.ledger.plan import FilePlan, step_totals
from retention_agent.ledger.results import Bytes, Rows, RunResult, Skip, TierChanges, skips_to_list
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.draft import Draft
from retention_agent.planner.expiry import Expiry
from retention_agent.policy.model import Policy

if TYPE_CHECKING:
    from retention_agent.guard.decision import Decision

DEFAULT_MAX_FRACTION = 0.5


@dataclass(frozen=True)
class Proposal:
    """The output of all planning stages."""

    drafts: list[Draft]
    files: list[FilePlan]
    decision: Decision | None
    expiry: Expiry
    moves: dict[str, int]
    skips: list[Skip]
    notes: list[str]
    passed_over: pa.Table
    """The listing of further files that are skipped: no tables, and not for a `files` rule."""


def summarise(policy: Policy, state: LedgerState, run: str, proposal: Proposal) -> RunResult:
    decision, changing = proposal.decision, [file for file in proposal.files if file.takes]
    rows = sum(draft.file.rows for draft in proposal.drafts)
    size = sum(draft.file.entry.size for draft in proposal.drafts)
    size += pc.sum(proposal.passed_over["size"]).as_py() or 0
    freed = sum(file.estimate for file in changing)
    moving = [part for _, take, part in state.archived() if take.id in proposal.moves]
    expiring = [part for take in proposal.expiry.takes if (part := take.part or take.lost)]
    result = RunResult(
        policy=policy.name,
        run=run,
        status="planned",
        rows=Rows(rows, rows - sum(len(draft.leaving) for draft in proposal.drafts if draft.takes)),
        bytes=Bytes(size, size - freed, freed, archived=freed if policy.action == "archive" else 0),
        columns_forgotten=tuple(dict.fromkeys(name for file in changing for name in file.columns)),
        impact=_with_bytes(decision.impact, size) if decision and decision.impact else None,
        skipped=skips_to_list(proposal.skips),
        skipped_total=len(proposal.skips) + len(proposal.passed_over),
        notes=(*(decision.notes if decision else ()), *proposal.notes),
        action=policy.action,
        files_changed=len(changing),
        steps=step_totals(changing),
        upkeep=TierChanges(
            len(moving),
            sum(p.content.size for p in moving),
            len(expiring),
            sum(p.content.size for p in expiring),
        ),
        findings=decision.findings if decision else None,
    )
    if refusal := (decision and decision.refusal) or _over_limit(policy, proposal, size):
        return result.refused(refusal)
    if not (changing or moving or expiring):
        return replace(result, status="nothing_to_do", reason=_why_nothing(policy, proposal))
    return result


def _with_bytes(impact: Impact, size: int) -> Impact:
    labelled = size * (1 - impact.unlabelled)
    curve = (replace(point, bytes=round(size - labelled * (1 - point.kept))) for point in impact.curve)
    return replace(
        impact, curve=tuple(curve), targets=tuple(_with_bytes(one, size) for one in impact.targets)
    )


def max_fraction(policy: Policy) -> float:
    return DEFAULT_MAX_FRACTION if policy.limits.max_fraction is None else policy.limits.max_fraction


def _over_limit(policy: Policy, proposal: Proposal, size: int) -> str | None:
    explicit, limit = policy.limits.max_fraction is not None, max_fraction(policy)
    taken = sum(file.estimate * file.limited_share for file in proposal.files)
    early = proposal.expiry.early_bytes
    share = min(1.0, (taken + early) / size) if size else float(early > 0)
    # Files are estimated one by one, so half of the rows is not quite half of the bytes.
    if share <= limit * 1.02:
        return None
    what = "with the archive that the edited `delete_after` expires early, " if early else ""
    whose = "" if explicit else ", the default unless the guard certifies the loss"
    return (
        f"{what}this run would take {100 * share:.3g}% of the source's bytes, "
        f"over the limit of {100 * limit:.3g}%{whose}. "
        "If that is meant, raise `limits.max_fraction`; or work it off in instalments with `limits.max_bytes`"
    )


def _why_nothing(policy: Policy, proposal: Proposal) -> str:
    drafts = proposal.drafts
    if not drafts:
        return "no file matches; see `source.path`, `source.include` and `source.exclude`"
    if not any(draft.changeable for draft in drafts):
        reasons = Counter(skip.reason for skip in proposal.skips).most_common(3)
        if more := len(proposal.passed_over):
            reasons.append(("more that are no tables and match no `files` rule", more))
        return "every file is skipped: " + "; ".join(f"{count} {reason}" for reason, count in reasons)
    if proposal.decision and proposal.decision.notes:
        return " ".join(proposal.decision.notes)
    if all(step.is_rule for step in policy.forget):
        return "nothing that is left meets a rule; see `forget` and `protect`"
    if all(len(draft.evaluation) == draft.file.rows for draft in drafts) and any(
        d.evaluation for d in drafts
    ):
        return "all rows are test or validation data, which selectors leave whole; see `protect.evaluation`"
    if not any(draft.eligible or draft.judged for draft in drafts):
        return (
            "every row is protected or was kept by an earlier run, and such a row is not considered again; "
            "new data, a rule in `forget` or `restore --hold 0s` would change that"
        )
    if not policy.target and all(step.removes_duplicate_rows for step in policy.forget):
        return "no row repeats another; with a `target`, `forget: auto` finds rows that teach a model nothing"
    return "the selectors found nothing to forget; a `fraction` in `forget` asks for a fixed share"
