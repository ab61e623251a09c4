"""Mistakes in a policy, worded for its author."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from retention_agent.errors import UsageError


@dataclass(frozen=True)
class Mistake:
    file: str
    line: int
    key: str
    cause: str

    @property
    def without_file(self) -> str:
        return f"{self.line}: {self.key + ': ' if self.key else ''}{self.cause}"

    def __str__(self) -> str:
        return f"{self.file}:{self.without_file}"


class PolicyKeyError(UsageError):
    """A key of a valid policy does not fit the data, the storage or the ledger."""

    def __init__(self, mistake: Mistake) -> None:
        super().__init__(mistake)
        self.mistake = mistake


class PolicyError(UsageError):
    """Every mistake that was found, in the order of the file."""

    def __init__(self, mistakes: Sequence[Mistake]) -> None:
        super().__init__(mistakes)
        self.mistakes = sorted(mistakes, key=lambda mistake: (mistake.file, mistake.line))

    def __str__(self) -> str:
        return "\n".join(map(str, self.mistakes))


def line_of(key: str, lines: dict[str, int]) -> int:
    """The line of a dotted key, or of the nearest section around it that the file has."""
    while key and key not in lines:
        key = key.rpartition(".")[0]
    return lines.get(key, 1)


def suggest_name(name: object, valid: Iterable[str]) -> str:
    """The end of a message: the nearest valid name, or some of the names if none is near."""
    by_lower = {option.lower(): option for option in valid}
    near = get_close_matches(str(name).lower(), by_lower, n=1)
    if near:
        return f"did you mean `{by_lower[near[0]]}`?"
    names = list(by_lower.values())
    return f"choose from {', '.join(names[:25])}{', ...' if len(names) > 25 else ''}"
