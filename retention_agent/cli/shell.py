"""What every command shares: its options, its progress bars, and how results and errors are printed."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from shutil import get_terminal_size
from textwrap import TextWrapper
from typing import TYPE_CHECKING, Any

import click

from retention_agent.errors import RetentionError
from retention_agent.runtime.progress import Progress, silent

if TYPE_CHECKING:
    from rich.console import RenderableType

PATH = click.Path(path_type=Path)
policy_argument = click.argument("policy", type=PATH)
state_option = click.option(
    "--state", type=PATH, metavar="DIR", help="The folder for the catalog and saved plans."
)


@dataclass(frozen=True)
class Shell:
    """What a command's function is given first."""

    state: Path | None
    progress: Progress


@contextmanager
def _progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        current: dict[str, bars.TaskID] = {}

        def show(activity: str, done: int, total: int) -> None:
            if activity not in current:
                while current:
                    display.remove_task(current.popitem()[1])
                current[activity] = display.add_task(activity, total=total if total > 1 else None)
            display.update(current[activity], completed=done)

        yield show


def print_screen(screen: Iterator[RenderableType]) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, width=None if sys.stdout.isatty() or "COLUMNS" in os.environ else 200)
    for piece in screen:
        # A line that is piped stays whole, so that it can be searched for and pasted.
        whole = isinstance(piece, Text) and (piece.no_wrap or not sys.stdout.isatty())
        with console.capture() as drawn:
            console.print(piece, soft_wrap=whole)
        sys.stdout.writelines(f"{line.rstrip(' ')}\n" for line in drawn.get().splitlines())


def _print_result(result: Any, as_json: bool) -> None:
    if as_json:
        from retention_agent.ledger.codec import plain

        click.echo(json.dumps(plain(result), indent=2))
    elif callable(getattr(result, "lines", None)):
        for line, colour in result.lines():
            click.secho(line, fg=None if "NO_COLOR" in os.environ else colour)
    else:
        from retention_agent.report.terminal import render

        print_screen(render(result))


def _print_error(error: RetentionError, as_json: bool) -> None:
    from retention_agent.report.wording import printable

    mistakes = getattr(error, "mistakes", None)
    lines = map(printable, mistakes) if mistakes else [f"Error: {printable(error, keep=chr(10))}"]
    if sys.stderr.isatty():
        fill = TextWrapper(get_terminal_size().columns, subsequent_indent="  ", break_on_hyphens=False).fill
        lines = [fill(line) for block in lines for line in block.split("\n")]
    click.echo("\n".join(lines), err=True)
    if as_json:
        details = {"mistakes": [vars(mistake) for mistake in mistakes]} if mistakes else {}
        click.echo(json.dumps({"status": "failed", "error": str(error), **details}, indent=2))


def reporting(function: Callable[..., Any]) -> Callable[..., None]:
    """Give a command `--json` and `--state`, print the result that it returns, and exit with its code."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @state_option
    @wraps(function)
    def command(as_json: bool, state: Path | None, **arguments: Any) -> None:
        state = state or click.get_current_context().find_root().params.get("state")
        try:
            with _progress_bars() as progress:
                result = function(Shell(state, progress), **arguments)
        except (RetentionError, OSError) as error:
            failure = error if isinstance(error, RetentionError) else RetentionError(str(error))
            _print_error(failure, as_json)
            sys.exit(failure.exit_code)
        except KeyboardInterrupt:
            click.echo("Interrupted. No data is lost; the next run or restore tidies up.", err=True)
            # Worker threads can't be stopped, and every instant is a safe one to die at.
            os._exit(130)
        _print_result(result, as_json)
        sys.exit(result.exit_code)

    return command
