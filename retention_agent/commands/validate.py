"""Every mistake in a set of policies, down to column names where the data is at hand."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from retention_agent.errors import RetentionError
from retention_agent.planner.validation import named_columns, read_policy, unknown_columns
from retention_agent.policy.mistakes import Mistake, PolicyError
from retention_agent.policy.model import Policy


@dataclass(frozen=True)
class Validation:
    status: str
    policies: tuple[str, ...]
    notes: tuple[str, ...]

    exit_code = 0


def validate_policies(files: Sequence[Path]) -> Validation:
    """Check each policy. Raises one `PolicyError` with the mistakes of all."""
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
            if columns := _source_columns(policy, valid=not found):
                mistakes += unknown_columns(policy, columns)
            else:
                notes.append(f"{file}: column names were not checked against the data; `plan` does that")
    if mistakes:
        raise PolicyError(mistakes)
    return Validation("valid", tuple(map(str, files)), tuple(notes))


def _source_columns(policy: Policy, valid: bool) -> set[str]:
    """The column names of a local source, with those that runs removed. Empty if they can't be read."""
    if policy.source.is_s3:
        return set()
    from retention_agent.catalog.column_names import read_column_names

    with suppress(RetentionError):
        columns = read_column_names(policy, {name.lower() for _, name in named_columns(policy)})
        if columns and valid and unknown_columns(policy, columns):
            from retention_agent.ledger.journal import Journal

            files = Journal(policy).replay().files.values()
            columns |= {name for file in files for take in file.takes for name in take.columns}
        return columns
    return set()
