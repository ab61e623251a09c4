"""The building blocks of terminal output. All text passes through `text`, which escapes it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from retention_agent.ledger.results import Skip
from retention_agent.report.wording import abridged, plural, printable

Screen = Iterator[RenderableType]
_SKIPS_SHOWN = 12


def text(value: object, style: str = "", keep: str = "") -> Text:
    return Text(printable(value, keep), style=style, overflow="fold")


def facts(rows: Iterable[tuple[str, object]], keep: str = "") -> RenderableType:
    """Labels beside values. A row whose value is None or empty is left out."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        if value not in (None, ""):
            grid.add_row(text(label), text(value, keep=keep))
    return Padding.indent(grid, 2)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[int] = ()
) -> RenderableType:
    grid = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    for i, name in enumerate(headers):
        grid.add_column(text(name), justify="right" if i in numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(text("" if value is None else value) for value in row))
    return Padding.indent(grid, 2)


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class RecordList:
    """Users' rows as a table. If that is too wide, each row is a block, or with `transpose` a column."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    transpose: bool = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        cells = [[_cell_text(value) for value in row] for row in self.rows]
        columns = list(zip(self.headers, *cells, strict=True))
        if not cells or sum(2 + max(text(c).cell_len for c in col) for col in columns) <= options.max_width:
            numeric = {i for row in self.rows for i, value in enumerate(row) if type(value) in (int, float)}
            yield table(self.headers, cells, tuple(numeric))
        elif self.transpose:
            yield table(("", *(f"Row {i + 1}" for i in range(len(cells)))), columns)
        else:
            for row in cells:
                yield from (facts(zip(self.headers, row, strict=True), keep="\n"), "")


def verbatim(value: object) -> Text:
    """Lines that are never wrapped, since they will be pasted or saved."""
    return Text(printable(value, keep="\n"), no_wrap=True)


def heading(title: str) -> Screen:
    yield ""
    yield text(title, "bold")


def indented(value: object, style: str = "") -> RenderableType:
    """Text whose every line is indented, including wrapped ones."""
    return Padding.indent(text(value, style), 2)


def group_by_reason(skips: Sequence[Skip], named: int = 3) -> list[Skip]:
    """One skip for each reason, whose path names the first few files."""
    groups: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for skip in skips:
        groups[skip.failed, skip.reason].append(skip.path)
    return [Skip(abridged(paths, named), reason, failed) for (failed, reason), paths in groups.items()]


def headline(policy: str, message: str, style: str = "") -> Text:
    return text(f"{policy}: {message}", f"bold {style}")


def notes(messages: Iterable[str]) -> Screen:
    return (text(f"Note: {message}", "dim") for message in messages)


def skipped(skips: Sequence[Skip], total: int = 0, title: str = "Skipped") -> Screen:
    """A heading and a line for each reason, or nothing if there are no skips."""
    if not skips:
        return
    groups = group_by_reason(skips)
    yield from heading(f"{title} ({max(total, len(skips)):,})")
    for group in groups[:_SKIPS_SHOWN]:
        yield indented(f"{group.path}: {group.reason}", "yellow" if group.failed else "")
    if len(groups) > _SKIPS_SHOWN:
        yield text(f"  and {plural(len(groups) - _SKIPS_SHOWN, 'other reason')}; --json lists them", "dim")
