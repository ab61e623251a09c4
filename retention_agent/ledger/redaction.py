"""Rewriting old manifests without the traces that deleted rows have left in them."""

import re
from collections.abc import Collection
from dataclasses import replace

from retention_agent.errors import FileError
from retention_agent.ledger.journal import Journal, manifest_key
from retention_agent.ledger.manifest import VERSION, seal
from retention_agent.ledger.results import RunResult

ERASED = "<erased>"


def redact(journal: Journal, values: Collection[str] | None = None, columns: Collection[str] = ()) -> bool:
    """Rewrite every manifest without the keys of JSON Lines. Returns whether storage allowed it.

    After an erasure, `values` are those that its condition named, and `columns` are those that remain.
    Then policy texts and results lose those values, the names of classes, and the other columns.
    """
    done = True
    for manifest in journal.manifests():
        edited = replace(
            manifest, changes=tuple(replace(c, file=c.file.without_takes()) for c in manifest.changes)
        )
        if values is not None:
            result = edited.result and _redacted_result(
                edited.result, values, {name.lower() for name in columns}
            )
            edited = replace(
                edited, policy=edited.policy and redact_text(edited.policy, values), result=result
            )
        if edited != manifest:
            try:
                journal.store.overwrite(manifest_key(manifest.number), seal(replace(edited, version=VERSION)))
            except FileError:
                done = False
    return done


def redact_text(text: str, values: Collection[str]) -> str:
    """The text without these values. Only SQL's spelling is replaced, so that the YAML stays valid."""
    for value in values:
        quoted = re.escape("'" + value.replace("'", "''") + "'")
        as_number = rf"|\b{value}\b" if value.isdecimal() and len(value) > 4 else ""
        text = re.sub(quoted + as_number, f"'{ERASED}'", text)
    return text


def _redacted_result(result: RunResult, values: Collection[str], columns: set[str]) -> RunResult:
    impact, findings = result.impact, result.findings
    if impact:
        classes = (replace(score, label=f"class {i + 1}") for i, score in enumerate(impact.classes))
        values = {*values, *(score.label for score in impact.classes)}
        impact = replace(impact, classes=tuple(classes))
    if findings:
        kept = {name.lower() for name in result.columns_forgotten} | columns
        scores, shifts = (
            {k: v for k, v in named.items() if k.lower() in kept}
            for named in (findings.column_scores, findings.shifts)
        )
        findings = replace(findings, column_scores=scores, shifts=shifts)
    notes = tuple(redact_text(note, values) for note in result.notes)
    reason = result.reason and redact_text(result.reason, values)
    return replace(result, impact=impact, findings=findings, notes=notes, reason=reason)
