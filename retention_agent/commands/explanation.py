"""What `explain` found, and how it reads in a terminal."""

from dataclasses import dataclass

from retention_agent.ledger.results import Skip
from retention_agent.report.layout import (
    RecordList,
    Screen,
    facts,
    heading,
    indented,
    sentence,
    skipped,
    text,
)
from retention_agent.report.terminal import render
from retention_agent.report.wording import plural, some

_COLUMNS_SHOWN = 12
_LONGEST_VALUE = 60


@dataclass(frozen=True)
class Example:
    file: str
    row: int
    """Its position in the original file, from 0."""
    values: dict[str, str | None]


@dataclass(frozen=True)
class ForgottenRows:
    step: str
    why: str
    options: dict[str, str]
    fate: str
    """`archived` or `deleted`; for a plan, `to archive` or `to delete`."""
    rows: int
    columns: tuple[str, ...]
    whole_files: int
    files: int
    paths: tuple[str, ...]
    """The first of those files."""
    runs: tuple[str, ...]
    examples: tuple[Example, ...]


@dataclass(frozen=True)
class KeptRows:
    why: str
    rows: int
    files: int
    examples: tuple[Example, ...]


@dataclass(frozen=True)
class Explanation:
    policy: str
    plan: str | None
    """The saved plan that is included, and is not yet applied."""
    refusal: str | None
    """Why the latest plan was refused."""
    forgotten: tuple[ForgottenRows, ...]
    kept: tuple[KeptRows, ...]
    columns_kept: dict[str, str]
    """The columns that no selector may forget, each with the key that names it."""
    skipped: tuple[Skip, ...]

    exit_code = 0


def _short(value: str | None) -> str | None:
    return value[: _LONGEST_VALUE - 1] + "…" if value and len(value) > _LONGEST_VALUE else value


def _examples(examples: tuple[Example, ...]) -> Screen:
    names = list(dict.fromkeys(name for example in examples for name in example.values))
    shown = names[:_COLUMNS_SHOWN]
    if shown:
        cut = f" ({len(shown)} of {len(names)} columns)" if shown != names else ""
        yield indented(f"For example{cut}:", "dim")
        yield RecordList(shown, [[_short(e.values.get(name)) for name in shown] for e in examples], turn=True)


def _forgotten(story: ForgottenRows) -> Screen:
    taken = [plural(story.rows, "row")] if story.rows else []
    taken += [plural(len(story.columns), "column")] if story.columns else []
    what = f"{' and '.join(taken)} from {plural(story.files, 'file')}"
    if story.whole_files:
        what = plural(story.whole_files, "whole file") + (f" with {taken[0]}" if taken else "")
    yield from heading(f"Step {story.step}, {story.fate}: {what}")
    yield indented(story.why)
    paths = ", ".join(story.paths[:3]) + (f" and {story.files - 3:,} more" if story.files > 3 else "")
    runs = ("Plan" if story.fate.startswith("to ") else "Runs", some(story.runs[::-1], 2))
    written = ", ".join(f"{key}: {value}" for key, value in story.options.items())
    yield facts([("Written", written), ("Columns", some(story.columns, 40)), ("Files", paths), runs])
    if story.fate == "deleted":
        yield indented("No copy is left, so there are no examples.", "dim")
    yield from _examples(story.examples)


@render.register
def _show(found: Explanation) -> Screen:
    if found.plan:
        yield text(f"{found.policy}: This includes the plan {found.plan}, which is not yet applied.", "bold")
    else:
        said = "What was forgotten and kept, and why." if found.forgotten else "Nothing is forgotten."
        yield text(f"{found.policy}: {said}", "bold")
    if found.refusal:
        yield text(sentence(f"The latest plan was refused: {found.refusal}"))
    for story in found.forgotten:
        yield from _forgotten(story)
    for kept in found.kept:
        yield from heading(f"Kept: {plural(kept.rows, 'row')} in {plural(kept.files, 'file')}")
        yield indented(kept.why)
        yield from _examples(kept.examples)
    if found.columns_kept:
        yield from heading("Columns that no selector may forget")
        yield facts((name, f"named by `{key}`") for name, key in found.columns_kept.items())
    yield from skipped(found.skipped, title="Files left alone")
