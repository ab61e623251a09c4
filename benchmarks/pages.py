"""A page of the docs that a benchmark writes, one section at a time."""

import argparse
import os
import platform
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.tables import TABLES, add_tables_option

DOCS = Path(__file__).parent.parent / "docs"


def table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    cells = ([f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def page(*parts: str) -> str:
    """Paragraphs are wrapped; tables are left as they are."""
    return "\n\n".join(
        part if part.startswith("|") else textwrap.fill(part, 100, break_on_hyphens=False) for part in parts
    )


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}"


@dataclass(frozen=True)
class Page:
    command: str
    introduction: str
    titles: dict[str, str]
    """By the section's name on the command line."""
    other_credits: str = ""

    def parse(self, parser: argparse.ArgumentParser, default: Path) -> argparse.Namespace:
        parser.add_argument(
            "sections", nargs="*", metavar="SECTION", help=f"default: {' '.join(self.titles)}"
        )
        parser.add_argument(
            "--page", type=Path, default=default, help="the Markdown file to bring up to date"
        )
        add_tables_option(parser)
        arguments = parser.parse_args()
        if unknown := set(arguments.sections) - set(self.titles):
            parser.error(f"there is no section {min(unknown)}: choose from {', '.join(self.titles)}")
        arguments.sections = arguments.sections or list(self.titles)
        return arguments

    def write(self, path: Path, name: str, text: str, options: str = "") -> None:
        """Replace one section, and keep the others as they were last measured."""
        old = path.read_text("utf-8") if path.exists() else ""
        bodies = dict(re.findall(r"^## ([^\n]+)\n\n(.*?)\s*(?=^## |\Z)", old, re.M | re.S))
        bodies[self.titles[name]] = f"{text}\n\n`{self.command} {name}{options}`, on {_hardware()}."
        sections = [f"## {title}\n\n{bodies[title]}" for title in self.titles.values() if title in bodies]
        used = (each for each in TABLES if any(re.search(rf"\b{each}\b", section) for section in sections))
        credits = "".join(f"- {each}: {TABLES[each].credit}\n" for each in used) + self.other_credits
        data = f"## Data\n\nCredit for the data and its labels belongs to the sources.\n\n{credits}"
        path.write_text("\n\n".join([self.introduction, *sections, data]), "utf-8")
