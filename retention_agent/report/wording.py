"""Numbers and verdicts in words, shared by the terminal and the HTML report."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retention_agent.ledger.results import RunResult
    from retention_agent.report.status import Saving

_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(text: object, keep: str = "") -> str:
    """Escape control characters, except those in `keep`, so that a file or column name stays text."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE and char not in keep else char
        for char in str(text)
    )


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if abs(count) < 999.95:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} PB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abridged(names: Sequence[str], limit: int) -> str:
    """The first names, and how many more there are."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def sentence(value: str) -> str:
    return value[:1].upper() + value[1:] + ("" if value.endswith((".", "?")) else ".")


def metric_name(metric: str) -> str:
    return {"auc": "AUC"}.get(metric, metric.replace("_", " ").capitalize())


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M %Z}"


def points(share: float) -> str:
    """A share in percentage points."""
    return f"{100 * share:.2f}"


def dollars(amount: float) -> str:
    cents = round(amount, 2)
    return f"{'-' if cents < 0 else ''}${abs(cents):,.2f}"


def describe_saving(saving: Saving) -> str:
    costs = saving.storage + saving.minimums + saving.requests
    if max(saving.source, costs) < 0.005:
        return "under a cent a month"
    basis = "; at list prices where the policy has no `price`" if saving.assumed else ""
    return (
        f"about {dollars(saving.net)} a month: {dollars(saving.source)} in the source, "
        f"less {dollars(costs)} for the archive, its minimum charges and requests{basis}"
    )


def verdict(result: RunResult) -> str:
    """One sentence that says what happened."""
    if result.status == "refused":
        done = f"Stopped after {plural(result.files_changed, 'file')}."
        return f"Refused. {done if result.files_changed else 'Nothing was changed.'}"
    if result.status == "nothing_to_do":
        return "Nothing to do."
    planned, changes = result.status == "planned", result.upkeep
    if not result.files_changed:
        parts = plural(changes.moved_parts + changes.expired_parts, "archive file")
        return f"Planned: move or expire {parts}." if planned else f"Moved or expired {parts}."
    amount = f"{size(result.bytes.reclaimed)} of {size(result.bytes.before)}"
    share = f"{result.bytes.reclaimed / max(result.bytes.before, 1):.0%}"
    return f"Planned: reclaim about {amount} ({share})." if planned else f"Reclaimed {amount} ({share})."


def bounded_loss(loss: float, kind: str | None) -> str:
    """A loss in points. Only a certified one is worded as a bound."""
    if kind == "certified":
        return f"at most {points(loss)} points"
    return f"about {points(loss)} points, {'extrapolated' if kind == 'extrapolated' else 'an estimate'}"
