"""Every mistake in a set of policies, down to column names where the data is at hand."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from retention_agent.errors import RetentionError
from retention_agent.planner.validation import named_columns, read_policy, unknown_columns
from retention_agent.policy.mistakes import Mistake, PolicyError
from retention_agent.policy.model import Policy
from retention_agent.report.wording import printable


@dataclass(frozen=True)
class Validation:
    status: str
    policies: tuple[str, ...]
    notes: tuple[str, ...]

    exit_code = 0

    def lines(self) -> list[tuple[str, str | None]]:
        """With their colours. Loading what draws the other results would add a fifth to the command."""
        valid = [(f"{printable(file)}: valid", "green") for file in self.policies]
        return [*valid, *((printable(note), None) for note in self.notes)]


def validate_policies(files: Sequence[Path]) -> Validation:
    """Raises `PolicyError` if any has a mistake."""
    mistakes: list[Mistake] = []
    notes = []
    for file in files:
        try:
            policy, found = read_policy(file)
        except PolicyError as error:
            mistakes += error.mistakes
            continue
        mistakes += found
        if any(named_columns(policy)):
            columns = _columns(policy, sound=not found)
            mistakes += unknown_columns(policy, columns) if columns else []
            notes += (
                []
                if columns
                else [f"{file}: column names were not checked against the data; `plan` does that"]
            )
    if mistakes:
        raise PolicyError(mistakes)
    return Validation("valid", tuple(map(str, files)), tuple(notes))


def _columns(policy: Policy, sound: bool) -> set[str]:
    if policy.source.is_s3:
        return set()
    from retention_agent.catalog.column_names import read_column_names

    with suppress(RetentionError):
        columns = read_column_names(policy, {name.lower() for _, name in named_columns(policy)})
        if columns and sound and unknown_columns(policy, columns):
            from retention_agent.ledger.journal import Journal

            files = Journal(policy).replay().files.values()
            columns |= {name for file in files for take in file.takes for name in take.columns}
        return columns
    return set()
