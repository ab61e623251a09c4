"""Prints any command's result as terminal text."""

import os
import sys
from functools import singledispatch

from rich.console import Console
from rich.text import Text

from retention_agent.report import analysis, archiving, maintenance, overview
from retention_agent.report.layout import Screen


@singledispatch
def _render(result: object) -> Screen:
    raise NotImplementedError(type(result).__name__)


# Each function renders the class that its argument is annotated with.
for _show in (
    *(analysis.show_starter, analysis.show_comparison, analysis.show_explanation, analysis.show_query),
    *(archiving.show_index, archiving.show_run, archiving.show_restore, archiving.show_verify),
    *(maintenance.show_erase, maintenance.show_repair, maintenance.show_dismiss, maintenance.show_adopt),
    *(overview.show_status, overview.show_statuses, overview.show_file_status, overview.show_report),
    archiving.show_demo,
):
    _render.register(_show)


def print_result(result: object) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() or "COLUMNS" in os.environ else 200)
    for piece in _render(result):
        # A line that is piped stays whole, so that it can be searched for and pasted.
        whole = isinstance(piece, Text) and (piece.no_wrap or not sys.stdout.isatty())
        with console.capture() as drawn:
            console.print(piece, soft_wrap=whole)
        sys.stdout.writelines(f"{line.rstrip(' ')}\n" for line in drawn.get().splitlines())
