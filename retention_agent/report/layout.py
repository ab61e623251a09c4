"""The few shapes that terminal output is made of. All text passes through `text`, and so stays text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from retention_agent.ledger.results import Skip
from retention_agent.report.wording import plural, printable

Screen = Iterator[RenderableType]
_SKIPS_SHOWN = 12


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style=style, overflow="fold")


def sentence(value: str) -> str:
    return value[:1].upper() + value[1:] + ("" if value.endswith((".", "?")) else ".")


def facts(rows: Iterable[tuple[str, object]]) -> RenderableType:
    """Labels beside values. A row whose value is None or empty is left out."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        if value not in (None, ""):
            grid.add_row(text(label), text(value))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[int] = ()
) -> RenderableType:
    grid = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    for i, header in enumerate(headers):
        grid.add_column(text(header), justify="right" if i in numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(text("" if value is None else value) for value in row))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def heading(title: str) -> Screen:
    yield ""
    yield text(title, "bold")


def skipped(skips: Sequence[Skip], total: int = 0, title: str = "Skipped") -> Screen:
    """Files that share a reason share a line."""
    if not skips:
        return
    groups: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for skip in skips:
        groups[skip.failed, skip.reason].append(skip.path)
    yield from heading(f"{title} ({max(total, len(skips)):,})")
    for (failed, reason), paths in list(groups.items())[:_SKIPS_SHOWN]:
        names = ", ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if len(paths) > 3 else "")
        yield Padding(text(f"{names}: {reason}", "yellow" if failed else ""), (0, 0, 0, 2), expand=False)
    if len(groups) > _SKIPS_SHOWN:
        yield text(f"  and {plural(len(groups) - _SKIPS_SHOWN, 'other reason')}; --json lists them", "dim")
