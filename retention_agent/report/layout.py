"""The few shapes that terminal output is made of. All text passes through `text`, and so stays text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from retention_agent.ledger.results import Skip
from retention_agent.report.wording import plural, printable, some

Screen = Iterator[RenderableType]
_SKIPS_SHOWN = 12


def text(value: object, style: str = "", keep: str = "") -> Text:
    return Text(printable(value, keep), style=style, overflow="fold")


def sentence(value: str) -> str:
    return value[:1].upper() + value[1:] + ("" if value.endswith((".", "?")) else ".")


def facts(rows: Iterable[tuple[str, object]], keep: str = "") -> RenderableType:
    """Labels beside values. A row whose value is None or empty is left out."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        if value not in (None, ""):
            grid.add_row(text(label), text(value, keep=keep))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[int] = ()
) -> RenderableType:
    grid = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    for i, name in enumerate(headers):
        grid.add_column(text(name), justify="right" if i in numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(text("" if value is None else value) for value in row))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class RecordList:
    """Users' rows as a table. Where that is too wide, each row is a block, or with `turn` a column."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    turn: bool = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        cells = [[_cell(value) for value in row] for row in self.rows]
        columns = list(zip(self.headers, *cells, strict=True))
        if not cells or sum(2 + max(text(c).cell_len for c in col) for col in columns) <= options.max_width:
            numeric = {i for row in self.rows for i, value in enumerate(row) if type(value) in (int, float)}
            yield table(self.headers, cells, tuple(numeric))
        elif self.turn:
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
    """Unlike leading spaces, this indents the wrapped lines too."""
    return Padding(text(value, style), (0, 0, 0, 2), expand=False)


def by_reason(skips: Sequence[Skip], named: int = 3) -> list[Skip]:
    """One skip for each reason, whose path names the first few files."""
    groups: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for skip in skips:
        groups[skip.failed, skip.reason].append(skip.path)
    return [Skip(some(paths, named), reason, failed) for (failed, reason), paths in groups.items()]


def skipped(skips: Sequence[Skip], total: int = 0, title: str = "Skipped") -> Screen:
    """Files that share a reason share a line."""
    if not skips:
        return
    groups = by_reason(skips)
    yield from heading(f"{title} ({max(total, len(skips)):,})")
    for group in groups[:_SKIPS_SHOWN]:
        yield indented(f"{group.path}: {group.reason}", "yellow" if group.failed else "")
    if len(groups) > _SKIPS_SHOWN:
        yield text(f"  and {plural(len(groups) - _SKIPS_SHOWN, 'other reason')}; --json lists them", "dim")
