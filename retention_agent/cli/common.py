"""What every command shares: its options, its progress bars, and how results and errors are printed."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from shutil import get_terminal_size
from textwrap import TextWrapper
from typing import Any

import click

from retention_agent.errors import RetentionError
from retention_agent.report.wording import printable
from retention_agent.runtime.progress import Progress, no_progress

PATH = click.Path(path_type=Path)
file_option = click.option("--file", metavar="GLOB", multiple=True, help="Only these files of the source.")
state_option = click.option(
    "--state", type=PATH, metavar="DIR", help="The folder for the file index and saved plans."
)


def parsed_by(parse: Callable[[Any], Any], hint: str = "") -> Callable[..., Any]:
    """An option's callback that parses its value, and reports a `ValueError` as a usage error."""

    def callback(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        try:
            return parse(value)
        except ValueError as error:
            raise click.BadParameter(f"{error}{hint}") from None

    return callback


@contextmanager
def _progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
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


def _print_result(result: object, as_json: bool) -> None:
    from retention_agent.commands.validate import Validation

    if as_json:
        from retention_agent.ledger.codec import to_json_values

        click.echo(json.dumps(to_json_values(result), indent=2))
    elif isinstance(result, Validation):
        # Printed here, since loading the renderer of the other results would add a fifth to the command.
        for file in result.policies:
            click.secho(f"{printable(file)}: valid", fg=None if "NO_COLOR" in os.environ else "green")
        for note in result.notes:
            click.echo(printable(note))
    else:
        from retention_agent.report.terminal import print_result

        print_result(result)


def print_error(error: RetentionError, as_json: bool) -> None:
    mistakes = getattr(error, "mistakes", None)
    lines = map(printable, mistakes) if mistakes else [f"Error: {printable(error, keep=chr(10))}"]
    if sys.stderr.isatty():
        fill = TextWrapper(get_terminal_size().columns, subsequent_indent="  ", break_on_hyphens=False).fill
        lines = [fill(line) for block in lines for line in block.split("\n")]
    click.echo("\n".join(lines), err=True)
    if as_json:
        details = {"mistakes": [vars(mistake) for mistake in mistakes]} if mistakes else {}
        click.echo(json.dumps({"status": "failed", "error": str(error), **details}, indent=2))


def result_command(function: Callable[..., Any]) -> click.Command:
    """A command with `--json` and `--state`, which prints the function's result and exits with its code.

    The function gets `state`, `progress` and its own options as keywords, named as in `api`.
    """

    @click.command()
    @wraps(function)
    def command(as_json: bool, state: Path | None, **arguments: Any) -> None:
        state = state or click.get_current_context().find_root().params.get("state")
        try:
            with _progress_bars() as progress:
                result = function(state=state, progress=progress, **arguments)
        except (RetentionError, OSError) as error:
            failure = error if isinstance(error, RetentionError) else RetentionError(str(error))
            print_error(failure, as_json)
            sys.exit(failure.exit_code)
        except KeyboardInterrupt:
            click.echo("Interrupted. No data is lost; the next run or restore cleans up.", err=True)
            # Worker threads can't be stopped, and it is safe to exit at any instant.
            os._exit(130)
        _print_result(result, as_json)
        sys.exit(result.exit_code)

    json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    return state_option(json_option(command))


def policy_command(function: Callable[..., Any]) -> click.Command:
    """A `result_command` whose first argument is a policy."""
    return result_command(click.argument("policy", type=PATH)(function))
